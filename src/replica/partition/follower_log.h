/* What a follower does to its own log. Each step names the leader epoch and the log end that it
 * was decided for, and does nothing if either has changed since.
 * Threads: any, except that the blocking steps need a worker. */
#pragma once

#include "partition/partition.h"

/* Where a follower is, as it tells its leader. */
struct kl_follower_log_position {
    int32_t leader_epoch;
    int32_t last_epoch;
    int64_t start_offset;
    int64_t end_offset;
    bool is_throttled;
    bool is_in_isr;
    bool is_disk_full;
};

/* False if the partition does not follow in that epoch just now. */
bool kl_follower_log_position(struct kl_partition *partition, int32_t leader_epoch,
                              struct kl_follower_log_position *position);

/* The leader's high watermark, from a response that says nothing of our log. It takes effect once
 * the leader has confirmed that the logs match. */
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

/* Appends the leader's batches and takes over its offsets. KL_CANCELLED if from is out of date.
 * Without may_block, KL_AGAIN asks for a worker to repeat it with may_block. */
KL_MUST_USE enum kl_status kl_follower_log_append(struct kl_partition *partition,
                                                  const struct kl_follower_log_position *from,
                                                  const struct kl_follower_log_update *update,
                                                  bool may_block, struct kl_error *error);

/* Cuts the log back to where it last agrees with a leader whose epoch ends at diverging. An epoch
 * of -1 cuts at the offset itself. Records that may have been committed are kept in *.truncated
 * files. Blocks. */
KL_MUST_USE enum kl_status kl_follower_log_truncate(struct kl_partition *partition,
                                                    const struct kl_follower_log_position *from,
                                                    struct kl_epoch_offset diverging,
                                                    struct kl_error *error);

/* Empties the log, which then starts at offset. Blocks. */
KL_MUST_USE enum kl_status
kl_follower_log_truncate_fully(struct kl_partition *partition,
                               const struct kl_follower_log_position *from, int64_t offset,
                               struct kl_error *error);

/* Sets the log aside from its first damaged segment on. KL_CANCELLED unless another broker leads,
 * and this one is out of the ISR. Blocks. */
KL_MUST_USE enum kl_status kl_follower_log_set_damaged_aside(struct kl_partition *partition,
                                                             struct kl_error *error);
