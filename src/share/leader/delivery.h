/* Reads a share-partition's next records from the log, and acquires them for a member.
 * Threads: the group's loop. */
#pragma once

#include "leader/partition.h"

struct kl_delivery_request {
    uint64_t member;
    int32_t max_records;
    size_t max_bytes;
    bool at_least_one; /* Deliver the first batch even if it exceeds max_bytes. */
    bool is_record_limited;
    bool is_dry_run; /* Only find out how much there is. */
    int64_t arrived_ns;
    struct kl_arena *arena; /* Holds the result, and keeps its segment pinned. */
};

struct kl_delivery {
    enum kl_wire_error error;
    /* There may be records very soon: the state is being loaded, the records read from the disk, or
     * the leadership confirmed. The waiters are woken then. */
    bool is_pending;
    int32_t record_count;
    struct kl_extent extent; /* After a dry run, it has only a size. */
    struct kl_bytes copy;    /* The acquired batches, if the extent has no pin. */
    struct kl_share_fetch_response_acquired_array acquired;
};

void kl_leader_partition_init_delivery(struct kl_leader_partition *partition);
void kl_read_ahead_drop(struct kl_read_ahead *ahead);

/* Whether a fetch could acquire something now, going by the offsets alone. */
bool kl_leader_partition_has_records(struct kl_leader_partition *partition);

struct kl_delivery kl_leader_partition_deliver(struct kl_leader_partition *partition,
                                               const struct kl_delivery_request *request);
