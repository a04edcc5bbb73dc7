/* Keeps the records that a truncation is about to remove, in *.truncated files beside the segments.
 * Threads: whoever holds the log's sync_mutex, or is loading it. Blocks. */
#pragma once

#include "partition/internal.h"

/* Durably keeps everything from position in the segment at index to the end of the log. position is
 * negative if that segment is to be removed whole. The log must be frozen, and is not changed. */
KL_MUST_USE enum kl_status kl_log_keep_truncated(struct kl_log *log, size_t index, int64_t position,
                                                 struct kl_error *error);

/* Notes whether the directory of a log that is being loaded has such files. */
void kl_log_find_truncated(struct kl_log *log, struct kl_dir_listing listing);

/* Deletes the files that have been kept for longer than the topic's retention time. */
KL_MUST_USE enum kl_status kl_log_expire_truncated(struct kl_log *log, int64_t now_ms,
                                                   struct kl_error *error);
