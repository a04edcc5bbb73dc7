/* Saves the records that a truncation is about to remove in *.truncated files beside the segments.
 * Threads: the holder of the log's sync_mutex, or the thread that is loading the log. Blocks. */
#pragma once

#include "partition/internal.h"

/* Durably saves everything from position, in the segment at index, to the end of the log. position
 * is negative if that whole segment will be removed. The log must be frozen, and is not changed. */
KL_MUST_USE enum kl_status kl_log_keep_truncated(struct kl_log *log, size_t index, int64_t position,
                                                 struct kl_error *error);

/* Records whether the directory of a log that is being loaded has any *.truncated files. */
void kl_log_find_truncated(struct kl_log *log, struct kl_dir_listing listing);

/* Deletes the *.truncated files that are older than the topic's retention time. */
KL_MUST_USE enum kl_status kl_log_expire_truncated(struct kl_log *log, int64_t now_ms,
                                                   struct kl_error *error);
