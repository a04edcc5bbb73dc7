/* Connects the replicas with the remote tier (KIP-405), which is in a higher area: the callbacks
 * through which they read it, and the changes that it makes to a partition.
 * Threads: as each function says. */
#pragma once

#include "klamm/log/tiered.h"
#include "klamm/protocol/errors.h"
#include "klamm/replica/partition.h"

struct kl_replica_manager;

/* A search for ListOffsets, among the records that are only in the remote tier and the local ones
 * alike. */
struct kl_time_search {
    struct kl_partition *partition;
    bool wants_max; /* Find the largest timestamp, and ignore the next field. */
    int64_t timestamp;
    enum kl_read_bound bound;
};

/* The record after which a follower wants to start, in its leader's log. */
struct kl_remote_state_query {
    struct kl_partition *partition;
    int64_t start_offset; /* The leader's log start offset. */
    int64_t offset;       /* Where the follower would like to start. */
    int32_t last_epoch;   /* The leader epoch of the record just below offset. */
    /* Start at exactly that offset, even if a remote segment must be replayed for it. Otherwise the
     * state is that at the end of the segment that holds the record, which may be later. */
    bool is_exact;
};

/* The callbacks get arg first. */
struct kl_remote_tier {
    void *arg;

    /* Reads below the local start offset, as kl_log_read would, but never blocks. Sets all of
     * result but its offsets. KL_AGAIN means that the records are being loaded; the partition
     * reports KL_CHANGE_REMOTE_READ when the call is worth repeating, and keeps the records for any
     * reader. The load is started only if max_load_bytes is above zero, and gives about that much.
     * KL_LIMIT means that a quota or the memory limit allows no load now. Any other failure is
     * temporary. Threads: any, with or without the partition's mutex. */
    enum kl_status (*read)(void *arg, struct kl_partition *partition, struct kl_log *log,
                           const struct kl_read_request *request, size_t max_load_bytes,
                           struct kl_read_result *result, struct kl_error *error);

    /* The executors on which to call find_time and load_state, which block. */
    struct kl_executor *search_executor;
    struct kl_executor *follower_executor;

    enum kl_status (*find_time)(void *arg, struct kl_log *log, const struct kl_time_search *search,
                                struct kl_timed_offset *found, struct kl_error *error);

    /* Fills in a zeroed state, which the caller frees whatever the result. */
    enum kl_status (*load_state)(void *arg, struct kl_log *log,
                                 const struct kl_remote_state_query *query,
                                 struct kl_remote_log_state *state, struct kl_error *error);
};

/* Retains tier until kl_replica_manager_free. Without it, records in the remote tier cannot be
 * read. Threads: any, before kl_replica_manager_start. */
void kl_replica_manager_set_remote_tier(struct kl_replica_manager *replicas,
                                        const struct kl_remote_tier *tier);

/* NULL if the broker has none. Threads: any. */
const struct kl_remote_tier *kl_partition_remote_tier(const struct kl_partition *partition);

/* Reports KL_CHANGE_REMOTE_READ. Threads: any, without the partition's mutex. */
void kl_partition_on_remote_read(struct kl_partition *partition);

/* Raises a leader's log start offset for retention, but not above the high watermark. On KL_OK the
 * change is durable here, and the followers adopt it with their next fetch. KL_CANCELLED unless
 * this broker leads in leader_epoch. Threads: any but a loop, because it blocks. */
KL_MUST_USE enum kl_status kl_partition_raise_start(struct kl_partition *partition,
                                                    int32_t leader_epoch, int64_t offset,
                                                    struct kl_error *error);

/* Closes a leader's active segment, unless it is empty. KL_CANCELLED and threads as above. */
KL_MUST_USE enum kl_status kl_partition_roll(struct kl_partition *partition, int32_t leader_epoch,
                                             struct kl_error *error);
