/* Brings a log that was found on disk to a state that can be trusted.
 * Threads: whoever is loading the log. Everything here blocks. */
#pragma once

#include "partition/index_repair.h"

struct kl_recovery {
    struct kl_log *log;
    const enum kl_index_check *index_checks; /* One for each segment. */
    int64_t recovery_point; /* As checkpointed; INT64_MAX after a clean shutdown. */
    int64_t high_watermark;
    bool has_epochs;
    bool gaps_mean_loss;
};

/* Reads the log from its newest trustworthy snapshot on, and sets its end, producers, epochs and
 * recovery point. */
KL_MUST_USE enum kl_status kl_log_recover(const struct kl_recovery *recovery,
                                          struct kl_error *error);

/* damage.c */

/* Deals with a segment's scan that gave KL_CORRUPT, whose message is in error. The file is cut at
 * the scanner's position. What is cut off is kept in a *.damaged file, unless it is a torn write
 * that was never synced. */
KL_MUST_USE enum kl_status kl_log_truncate_damage(struct kl_log *log, size_t index,
                                                  struct kl_scanner *scanner, bool was_synced,
                                                  struct kl_error *error);

/* Takes the segments after that index out of the log, keeping any records in *.damaged files. */
KL_MUST_USE enum kl_status kl_log_remove_later_segments(struct kl_log *log, size_t index,
                                                        struct kl_error *error);
