/* The operations that the scrubber performs on a log: verifying the batches of a segment, and
 * saving and restoring how far each segment has been verified.
 * Threads: any. Claim the log to verify it, so that compaction replaces no segment meanwhile. Hold
 * none of the log's locks. */
#pragma once

#include "klamm/log/log.h"

/* The offset that was last passed to kl_log_request_scrub, or -1. */
int64_t kl_log_suspect_offset(const struct kl_log *log);

/* Resets the suspect offset to -1, unless it has changed from offset meanwhile. */
void kl_log_clear_suspect_offset(struct kl_log *log, int64_t offset);

/* The base offset of the first segment, from the segment that holds offset on, that has been
 * neither written since written_ms nor verified since verified_ms, or -1. Skips damaged
 * segments. */
int64_t kl_log_next_unverified_segment(struct kl_log *log, int64_t offset, int64_t written_ms,
                                       int64_t verified_ms);

/* Verifies about max_bytes of the segment that holds offset, from its start or from where the last
 * call stopped. Damage is logged, and reported to the log manager's on_log_changed. Returns the
 * bytes read, or -1 if the segment cannot be opened or is already known to be damaged. Blocks. */
int64_t kl_log_verify_segment(struct kl_log *log, int64_t offset, bool from_start,
                              int64_t max_bytes);

/* How far one segment has been verified. */
struct kl_scrub_progress {
    struct kl_str name; /* "<topic>-<partition>". */
    struct kl_uuid topic_id;
    int64_t base_offset;
    int64_t size;
    int64_t position;    /* The file position at which verification resumes. */
    int64_t scrubbed_ms; /* When verification last reached the end of the segment, or 0. */
};

/* Runs under the log's mutex, so it must not block or call into the log. */
typedef void kl_scrub_progress_visitor(void *arg, const struct kl_scrub_progress *progress);

/* Visits each segment that is partly or wholly verified. Damaged segments are left out, so that the
 * scrubber finds their damage again after a restart. */
void kl_log_visit_scrub_progress(struct kl_log *log, kl_scrub_progress_visitor *visit, void *arg);

/* Restores saved progress, unless the segment has changed since it was saved. Blocks. */
void kl_log_restore_scrub_progress(struct kl_log *log, const struct kl_scrub_progress *progress);
