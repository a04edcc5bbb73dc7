/* Resolves the partitions that a user names, and asks their leaders for offsets.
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

/* The distinct topics of sorted partitions. */
struct kl_str_array kl_partitions_topics(struct kl_arena *arena,
                                         struct kl_named_partition_array partitions);

/* The partition's place among sorted partitions, or -1. */
ptrdiff_t kl_partitions_index(struct kl_named_partition_array sorted,
                              struct kl_named_partition partition);

/* NULL if there is no such topic or partition. */
const struct kl_metadata_response_partition *
kl_partitions_find(const struct kl_metadata_response *metadata,
                   struct kl_named_partition partition);

/* Returns each partition's offset at timestamp, which may be KL_EARLIEST_OFFSET or
 * KL_LATEST_OFFSET. No partition may be listed twice. An offset is -1 if no record is that
 * recent, and KL_UNKNOWN_OFFSET if the partition has no leader or an error was reported. */
int64_t *kl_partitions_offsets(struct kl_cli *cli, struct kl_named_partition_array partitions,
                               int64_t timestamp);
#define KL_UNKNOWN_OFFSET (-2)

struct kl_offset_result {
    int16_t error_code; /* A retriable one if there is no leader, or it did not answer. */
    int64_t offset;
};

/* Like kl_partitions_offsets, but asks each leader in metadata once, and reports nothing. With
 * reads_committed, the latest offset is the last stable offset. */
struct kl_offset_result *kl_partitions_attempt_offsets(struct kl_cli *cli,
                                                       const struct kl_metadata_response *metadata,
                                                       struct kl_named_partition_array partitions,
                                                       int64_t timestamp, bool reads_committed);

/* A NUL-terminated name for a partition, such as "orders:3". */
struct kl_str kl_partition_label(struct kl_arena *arena, struct kl_str topic, int32_t index);

/* Returns the entry for a topic in a request that groups partitions by topic: the array's last
 * entry if its field equals name, or else a new one. So add the partitions in topic order. */
#define KL_TOPIC_ENTRY(arena, push, array, field, name)                                \
    ((array).count > 0 && kl_str_equal((array).items[(array).count - 1].field, (name)) \
         ? (void)0                                                                     \
         : (void)(push((arena), &(array))->field = (name)),                            \
     &(array).items[(array).count - 1])
