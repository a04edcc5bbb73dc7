/* Partitions that a user names, and what their leaders say about them.
 * Threads: the main thread. */
#pragma once

#include "client/admin_client.h"

#define KL_LATEST_OFFSET (-1)
#define KL_EARLIEST_OFFSET (-2)

struct kl_named_partition {
    struct kl_str topic; /* Terminated. */
    int32_t index;
};

KL_DEFINE_ARRAY(kl_named_partition, struct kl_named_partition, NULL)

/* Each text is TOPIC, for all of its partitions, or TOPIC:0,2. Ends the process unless all exist.
 * The result is sorted, and has no repeats. */
struct kl_named_partition_array kl_partitions_select(struct kl_cli *cli, struct kl_str_array texts);

/* NULL if there is no such topic or partition. */
const struct kl_metadata_response_partition *
kl_partitions_find(const struct kl_metadata_response *metadata,
                   struct kl_named_partition partition);

/* The offset of each partition, none of them repeated, at a timestamp, or at one of the two above.
 * It is -1 where no record is that late, and KL_UNKNOWN_OFFSET where the partition has no leader,
 * or a problem was reported. */
int64_t *kl_partitions_offsets(struct kl_cli *cli, struct kl_named_partition_array partitions,
                               int64_t timestamp);
#define KL_UNKNOWN_OFFSET (-2)

/* Terminated text that stands for a partition, as in "orders:3". */
struct kl_str kl_partition_label(struct kl_arena *arena, struct kl_str topic, int32_t index);

/* For requests that group partitions by topic, filled in topic order: the entry of array whose
 * field is name, which is the last one or else a new one. */
#define KL_TOPIC_ENTRY(arena, push, array, field, name)                                \
    ((array).count > 0 && kl_str_equal((array).items[(array).count - 1].field, (name)) \
         ? (void)0                                                                     \
         : (void)(push((arena), &(array))->field = (name)),                            \
     &(array).items[(array).count - 1])
