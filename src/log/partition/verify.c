/* Verifies the checksums of a log's segments for the scrubber, and keeps the results. */
#include "partition/verify.h"

#include "klamm/base/clock.h"
#include "klamm/base/logging.h"
#include "klamm/metrics/metrics.h"
#include "partition/index_repair.h"

KL_METRIC(scrubbed_bytes, "klamm_log_scrubbed_bytes_total", KL_COUNTER,
          .help = "Bytes of stored records whose checksums were verified in the background.");
KL_METRIC(damaged_segments, "klamm_log_damaged_segments_total", KL_COUNTER,
          .help = "Segments that were found damaged while the broker ran.");

void kl_log_request_scrub(struct kl_log *log, int64_t offset)
{
    if (!log->is_metadata && atomic_exchange(&log->suspect_offset, offset) != offset) {
        kl_log_manager_schedule_scrub(log->manager);
    }
}

int64_t kl_log_first_damaged_offset(struct kl_log *log)
{
    int64_t base_offset = -1;
    pthread_mutex_lock(&log->mutex);
    for (size_t i = 0; log->had_damaged_segment && base_offset < 0 && i < log->segments.count;
         i++) {
        base_offset =
            log->segments.items[i]->has_damaged_batch ? log->segments.items[i]->base_offset : -1;
    }
    pthread_mutex_unlock(&log->mutex);
    return base_offset;
}

int64_t kl_log_suspect_offset(const struct kl_log *log)
{
    return atomic_load(&log->suspect_offset);
}

void kl_log_clear_suspect_offset(struct kl_log *log, int64_t offset)
{
    atomic_compare_exchange_strong(&log->suspect_offset, &offset, -1);
}

/* One scan of a segment, with the segment's state when the scan began. */
struct verification {
    struct kl_log *log;
    int64_t base_offset;
    int64_t size;
    uint64_t truncation_count;
    struct kl_scanner scanner;
};

static enum kl_status open_verification(struct verification *verification, int64_t offset,
                                        bool from_start, struct kl_error *error)
{
    struct kl_log *log = verification->log;
    pthread_mutex_lock(&log->layout_mutex);
    pthread_mutex_lock(&log->mutex);
    const struct kl_segment *segment = log->segments.items[kl_log_segment_index(log, offset)];
    const int64_t position = from_start ? 0 : segment->scrubbed_position;
    verification->base_offset = segment->base_offset;
    verification->size = segment->size;
    verification->truncation_count = log->truncation_count;
    enum kl_status status =
        segment->has_damaged_batch ? KL_CANCELLED : kl_log_check_usable(log, error);
    pthread_mutex_unlock(&log->mutex);
    if (status == KL_OK) {
        status = kl_segment_scan(log, segment, position, &verification->scanner, error);
    }
    pthread_mutex_unlock(&log->layout_mutex);
    return status;
}

/* Verifies about max_bytes of batches. KL_NOT_FOUND on reaching the end of the segment. */
static enum kl_status scan(struct verification *verification, int64_t max_bytes,
                           struct kl_error *error)
{
    struct kl_scanner *scanner = &verification->scanner;
    const int64_t from = scanner->position;
    scanner->size = KL_MIN(scanner->size, verification->size);
    struct kl_stored_batch parsed;
    enum kl_status status = KL_OK;
    while (status == KL_OK && scanner->position - from < max_bytes &&
           !kl_log_manager_is_stopping(verification->log->manager)) {
        status = kl_scanner_next(scanner, &parsed, error);
    }
    if (status == KL_NOT_FOUND && scanner->size < verification->size) {
        return kl_fail(error, KL_CORRUPT, "%s is damaged at position %lld: the file ends early",
                       scanner->file.path, (long long)scanner->position);
    }
    return status;
}

/* Stores the result of the scan in the segment. Returns KL_CANCELLED instead if the log was
 * truncated or the segment deleted meanwhile, because either can look like damage. */
static enum kl_status record_result(const struct verification *verification, enum kl_status status)
{
    struct kl_log *log = verification->log;
    pthread_mutex_lock(&log->mutex);
    struct kl_segment *segment = kl_log_find_segment(log, verification->base_offset);
    if (!segment || log->truncation_count != verification->truncation_count) {
        status = KL_CANCELLED;
    } else if (status == KL_CORRUPT) {
        segment->has_damaged_batch = log->had_damaged_segment = true;
    } else if (status == KL_NOT_FOUND) {
        segment->scrubbed_position = 0;
        segment->scrubbed_ms = kl_wall_ms();
    } else {
        segment->scrubbed_position = verification->scanner.position;
    }
    pthread_mutex_unlock(&log->mutex);
    return status;
}

int64_t kl_log_verify_segment(struct kl_log *log, int64_t offset, bool from_start,
                              int64_t max_bytes)
{
    struct verification verification = { .log = log };
    struct kl_error error;
    if (kl_log_dir_report(log->dir, open_verification(&verification, offset, from_start, &error),
                          &error) != KL_OK) {
        return -1;
    }
    const int64_t from = verification.scanner.position;
    const enum kl_status status =
        record_result(&verification, scan(&verification, max_bytes, &error));
    const int64_t bytes = verification.scanner.position - from;
    kl_scanner_close(&verification.scanner);
    kl_metric_add(&scrubbed_bytes, bytes);
    if (status == KL_CORRUPT) {
        KL_ERROR(STORAGE, "%s", error.message);
        kl_metric_add(&damaged_segments, 1);
        /* If the segment has a remote copy, retention deletes it, and no repair is needed. */
        if (kl_log_is_tiered(log)) {
            kl_log_apply_retention(log, kl_wall_ms(), &error);
        }
        kl_log_manager_notify_log_changed(log->manager, log);
    } else if (status != KL_NOT_FOUND) {
        kl_log_dir_report(log->dir, status, &error);
    }
    return bytes;
}

int64_t kl_log_next_unverified_segment(struct kl_log *log, int64_t offset, int64_t written_ms,
                                       int64_t verified_ms)
{
    int64_t base_offset = -1;
    pthread_mutex_lock(&log->mutex);
    for (size_t i = kl_log_segment_index(log, offset); base_offset < 0 && i < log->segments.count;
         i++) {
        const struct kl_segment *segment = log->segments.items[i];
        if (!segment->has_damaged_batch && segment->modified_ms < written_ms &&
            segment->scrubbed_ms < verified_ms) {
            base_offset = segment->base_offset;
        }
    }
    pthread_mutex_unlock(&log->mutex);
    return base_offset;
}

/* Checks a saved position, because a scan that resumed inside a batch would report false damage.
 * Hold layout_mutex. */
static bool is_batch_boundary(struct kl_log *log, const struct kl_segment *segment,
                              int64_t position)
{
    struct kl_scanner scanner;
    struct kl_stored_batch parsed;
    struct kl_error error;
    if (kl_segment_scan(log, segment, position, &scanner, &error) != KL_OK) {
        return false;
    }
    const enum kl_status status = kl_scanner_next(&scanner, &parsed, &error);
    kl_scanner_close(&scanner);
    return status == KL_OK || status == KL_NOT_FOUND;
}

void kl_log_restore_scrub_progress(struct kl_log *log, const struct kl_scrub_progress *progress)
{
    pthread_mutex_lock(&log->layout_mutex);
    pthread_mutex_lock(&log->mutex);
    struct kl_segment *segment = kl_log_find_segment(log, progress->base_offset);
    const bool is_unchanged = segment && segment->size == progress->size &&
                              kl_uuid_equal(log->identity.topic_id, progress->topic_id);
    pthread_mutex_unlock(&log->mutex);
    if (is_unchanged &&
        (progress->position == 0 || is_batch_boundary(log, segment, progress->position))) {
        pthread_mutex_lock(&log->mutex);
        segment->scrubbed_position = progress->position;
        segment->scrubbed_ms = progress->scrubbed_ms;
        pthread_mutex_unlock(&log->mutex);
    }
    pthread_mutex_unlock(&log->layout_mutex);
}

void kl_log_visit_scrub_progress(struct kl_log *log, kl_scrub_progress_visitor *visit, void *arg)
{
    pthread_mutex_lock(&log->mutex);
    KL_EACH(item, log->segments) {
        const struct kl_segment *segment = *item;
        if (!segment->has_damaged_batch &&
            (segment->scrubbed_ms > 0 || segment->scrubbed_position > 0)) {
            const struct kl_scrub_progress progress = {
                .name = log->name,
                .topic_id = log->identity.topic_id,
                .base_offset = segment->base_offset,
                .size = segment->size,
                .position = segment->scrubbed_position,
                .scrubbed_ms = segment->scrubbed_ms,
            };
            visit(arg, &progress);
        }
    }
    pthread_mutex_unlock(&log->mutex);
}
