/* Connects the replicas with the remote tier (KIP-405), which is in a higher area: the callbacks
 * through which they read it, and the changes that it makes to a partition.
 * Threads: as each function says. */
#pragma once

#include "klamm/log/tiered.h"
#include "klamm/protocol/errors.h"
#include "klamm/replica/time_search.h"

struct kl_replica_manager;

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

    /* Reads below the local start offset, as kl_log_read would, but never blocks. result arrives
     * empty, with its offsets set. KL_AGAIN means that the records are being loaded; the partition
     * reports KL_CHANGE_REMOTE_READ when the call is worth repeating, and the records are kept for
     * any reader. A load gives about max_load_bytes. KL_LIMIT means that none may start now,
     * because that is zero or because of a quota or the memory limit. Any other failure is
     * temporary. Threads: any, with or without the partition's mutex. */
    enum kl_status (*read)(void *arg, struct kl_partition *partition, struct kl_log *log,
                           const struct kl_read_request *request, size_t max_load_bytes,
                           struct kl_read_result *result, struct kl_error *error);

    /* The executors on which to call find_time and load_state, which block. */
    struct kl_executor *search_executor;
    struct kl_executor *follower_executor;

    /* Given in *found the result of searching the local log, which had these offsets, replaces it
     * if the records below the local start offset have a better one. Without may_use_store, it does
     * not block, and returns KL_AGAIN if the index of remote segments cannot tell. */
    enum kl_status (*find_time)(void *arg, struct kl_log *log, const struct kl_time_search *search,
                                struct kl_log_offsets offsets, bool may_use_store,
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

/* Notes that DeleteRecords, retention or turning tiering off has deleted the records below offset,
 * so that their remote segments may go. A log start offset alone does not show that, because it
 * also rises when the metadata is rolled back to before the topic was tiered. The note is not
 * saved. A rise is reported as KL_CHANGE_LOW_WATERMARK. Threads: any, here and in the next two. */
void kl_partition_allow_remote_deletion(struct kl_partition *partition, int64_t offset);

/* The highest such offset, or 0. */
int64_t kl_partition_remote_deletable_end(struct kl_partition *partition);

/* Notes that __remote_log_metadata records the deletion of each remote segment that lies wholly
 * below offset, so that any later leader will finish it. DeleteRecords waits for that. */
void kl_partition_on_remote_deletion_recorded(struct kl_partition *partition, int64_t offset);

/* Closes a leader's active segment, unless it is empty. KL_CANCELLED and threads as above. */
KL_MUST_USE enum kl_status kl_partition_roll(struct kl_partition *partition, int32_t leader_epoch,
                                             struct kl_error *error);

/* A replica that is to lead may lack committed records after a restart or an unclean election. It
 * stays in KL_ROLE_OPENING until its log has been compared with the remote segments. */
struct kl_remote_check {
    struct kl_log *log;
    int32_t leader_epoch;
    bool suggests_loss; /* The election was unclean, or the log is empty or was damaged. */
};

/* Whether the replica waits for that, which it also reports as KL_CHANGE_REMOTE_CHECK. This and the
 * next two run on any thread, and the next two do nothing once leader_epoch is over. */
bool kl_partition_awaits_remote_check(struct kl_partition *partition,
                                      struct kl_remote_check *check);

/* Lets the replica lead. While an earlier write is in progress, this does nothing, and
 * KL_CHANGE_REMOTE_CHECK follows. */
void kl_partition_pass_remote_check(struct kl_partition *partition, int32_t leader_epoch);

/* Refuses requests with KAFKA_STORAGE_ERROR until the check has passed. */
void kl_partition_refuse_during_remote_check(struct kl_partition *partition, int32_t leader_epoch);

/* Restarts the log of a replica that awaits the check with state. Its records from uncopied_offset
 * on are kept as by kl_log_truncate_and_keep. KL_CANCELLED if leader_epoch is over. Threads: any
 * but a loop, because it blocks. */
KL_MUST_USE enum kl_status
kl_partition_continue_after_remote(struct kl_partition *partition, int32_t leader_epoch,
                                   int64_t uncopied_offset, const struct kl_remote_log_state *state,
                                   struct kl_error *error);
