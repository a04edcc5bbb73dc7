/* Keeps the records that a truncation is about to remove, in *.truncated files beside the segments.
 * Threads: whoever has the log frozen. Blocks. */
#pragma once

#include "log_state.h"

/* Durably keeps everything from position in the segment at index to the end of the log. position is
 * negative if that segment is to be removed whole. The log itself is not changed. */
KL_MUST_USE enum kl_status kl_log_keep_truncated(struct kl_log *log, size_t index, int64_t position,
                                                 struct kl_error *error);
