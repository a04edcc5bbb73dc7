/* The changes that a follower makes to its own log. Each operation names the leader epoch and the
 * log end offset that it was planned for, and does nothing if either has changed.
 * Threads: any, except that the blocking operations need an executor. */
#pragma once

#include "klamm/log/tiered.h"
#include "partition/partition.h"

/* A follower's state when it builds a Fetch request. Of the flags, only is_disk_full is sent. */
struct kl_follower_log_position {
    int32_t leader_epoch;
    int32_t last_epoch;
    int64_t start_offset;
    int64_t end_offset;
    bool is_throttled;
    bool is_move_throttled; /* The balancer's throttle counts the records, and may delay the fetch.
                             */
    bool is_in_isr;
    bool is_disk_full;
};

/* Returns false if the partition cannot fetch now: it is not a follower in that epoch, its log is
 * being written, or the log must be synced first. */
bool kl_follower_log_position(struct kl_partition *partition, int32_t leader_epoch,
                              struct kl_follower_log_position *position);

/* Records the leader's high watermark from a KL_FETCH_WATERMARKS_ONLY response. It takes effect
 * only once an ordinary fetch has confirmed that the logs match. */
void kl_follower_log_set_high_watermark(struct kl_partition *partition, int32_t leader_epoch,
                                        int64_t high_watermark);

/* Records whether the leader's last response for this partition was an error. Takes no lock. */
void kl_follower_log_set_fetch_failed(struct kl_partition *partition, bool has_fetch_failed);

/* One partition's part of a Fetch response. */
struct kl_follower_log_update {
    struct kl_bytes batches;
    int64_t high_watermark;
    int64_t start_offset;
};

/* Appends the leader's batches, syncs them if the topic requires it, and adopts the leader's high
 * watermark and log start offset. Returns KL_CANCELLED if from is out of date. Blocks. */
KL_MUST_USE enum kl_status kl_follower_log_append(struct kl_partition *partition,
                                                  const struct kl_follower_log_position *from,
                                                  const struct kl_follower_log_update *update,
                                                  struct kl_error *error);

/* kl_follower_log_append in steps that an event loop can take. KL_AGAIN means that it takes the
 * blocking function. If *is_reserved is set, kl_log_write_reserved and kl_follower_log_publish must
 * follow; otherwise the result is final. */
KL_MUST_USE enum kl_status kl_follower_log_reserve(struct kl_partition *partition,
                                                   const struct kl_follower_log_position *from,
                                                   const struct kl_follower_log_update *update,
                                                   bool *is_reserved, struct kl_error *error);
KL_MUST_USE enum kl_status kl_follower_log_publish(struct kl_partition *partition,
                                                   const struct kl_follower_log_position *from,
                                                   const struct kl_follower_log_update *update,
                                                   struct kl_error *error);

/* Truncates the log to where it last agrees with the leader, given the leader's diverging epoch and
 * its end offset. With an epoch of -1, truncates to that offset. Records that may have been
 * committed are kept in *.truncated files. Blocks. */
KL_MUST_USE enum kl_status kl_follower_log_truncate(struct kl_partition *partition,
                                                    const struct kl_follower_log_position *from,
                                                    struct kl_epoch_offset diverging,
                                                    struct kl_error *error);

/* Empties the log, which then starts at offset. Blocks. */
KL_MUST_USE enum kl_status
kl_follower_log_truncate_fully(struct kl_partition *partition,
                               const struct kl_follower_log_position *from, int64_t offset,
                               struct kl_error *error);

/* Empties the log, which then goes on after the remote tier with that state. Blocks. */
KL_MUST_USE enum kl_status
kl_follower_log_start_after_remote(struct kl_partition *partition,
                                   const struct kl_follower_log_position *from,
                                   const struct kl_remote_log_state *state, struct kl_error *error);

/* Sets the log aside from its first damaged segment on. KL_CANCELLED unless another broker leads,
 * and this one is out of the ISR. Blocks. */
KL_MUST_USE enum kl_status kl_follower_log_set_damaged_aside(struct kl_partition *partition,
                                                             struct kl_error *error);
