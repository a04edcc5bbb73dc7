/* Log recovery: validates the unflushed part of a log that is being loaded, truncates it at any
 * damage, and rebuilds its indexes, leader epochs and producer state.
 * Threads: the thread that is loading the log. All functions block. */
#pragma once

#include "partition/index_repair.h"

struct kl_recovery {
    struct kl_log *log;
    const enum kl_index_check *index_checks; /* One for each segment. */
    int64_t recovery_point; /* From the checkpoint, or INT64_MAX after a clean shutdown. */
    int64_t high_watermark;
    bool has_epochs;
    bool gaps_mean_loss;
};

/* Replays the log from the latest usable producer snapshot, and sets its log end offset, producer
 * state, leader epochs and recovery point. */
KL_MUST_USE enum kl_status kl_log_recover(const struct kl_recovery *recovery,
                                          struct kl_error *error);

/* damage.c */

/* Truncates a segment at the scanner's position, after the scan returned KL_CORRUPT and left its
 * message in error. The removed bytes are kept in a *.damaged file, unless they are an incomplete
 * write that was never synced. If this leaves a gap in the offsets, later segments are removed
 * too. */
KL_MUST_USE enum kl_status kl_log_truncate_damage(struct kl_log *log, size_t index,
                                                  struct kl_scanner *scanner, bool was_synced,
                                                  struct kl_error *error);

/* Removes the segments after that index from the log. Those that are not empty are kept as
 * *.damaged files. */
KL_MUST_USE enum kl_status kl_log_remove_later_segments(struct kl_log *log, size_t index,
                                                        struct kl_error *error);
