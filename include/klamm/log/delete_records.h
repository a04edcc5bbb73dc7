/* Deletes a log's records at a client's request.
 * Threads: any that may block. */
#pragma once

#include "klamm/log/log.h"

/* Like kl_log_delete_before, except that a log which is one nearly empty segment keeps that segment
 * until the next retention check. Replacing it takes several syncs, and would free little. */
KL_MUST_USE enum kl_status kl_log_delete_records(struct kl_log *log, int64_t offset,
                                                 struct kl_error *error);
