/* Syncs a log's batches to disk, with group commit: all callers that arrive during an fsync share
 * the next one. */
#include "klamm/base/clock.h"
#include "klamm/metrics/metrics.h"
#include "partition/internal.h"

KL_METRIC(sync_seconds, "klamm_log_sync_seconds", KL_HISTOGRAM, .per_unit = KL_FROM_NS,
          .buckets = &kl_latency_buckets, .help = "How long it took to sync a segment to disk.");

/* Consumes the reference to handle, which is NULL if the file is not open. */
static enum kl_status sync_segment(const struct kl_log *log, int64_t base_offset,
                                   struct kl_cached_file *handle, struct kl_error *error)
{
    const int64_t started_ns = kl_monotonic_ns();
    enum kl_status status;
    if (handle) {
        /* Linux reports a failed write-back only once, and drops the pages, so no fsync failure can
         * be retried. */
        status = kl_file_sync(&handle->file, error) == KL_OK ? KL_OK : KL_IO;
        kl_cached_file_release(handle);
    } else {
        const struct kl_path path =
            kl_segment_path(log->identity.path, base_offset, KL_SEGMENT_LOG, "");
        status = kl_path_sync(path.text, error);
    }
    kl_series_observe(kl_metric_series(&sync_seconds), kl_monotonic_ns() - started_ns);
    /* Report the failure before sync_mutex is released. Otherwise the next fsync could succeed
     * although the pages were dropped. */
    return kl_log_dir_report(log->dir, status, error);
}

enum kl_status kl_log_sync_dir(struct kl_log *log, struct kl_error *error)
{
    pthread_mutex_lock(&log->mutex);
    const bool is_new = log->is_new;
    const bool is_needed = is_new || log->has_unsynced_dir_entries;
    log->has_unsynced_dir_entries = false;
    pthread_mutex_unlock(&log->mutex);
    if (!is_needed) {
        return KL_OK;
    }

    enum kl_status status = KL_OK;
    if (is_new) {
        status = kl_path_sync(kl_path_of("%s/" KL_TOPIC_ID_FILE, log->identity.path).text, error);
        /* A loaded log may have no partition.metadata. */
        status = status == KL_NOT_FOUND ? KL_OK : status;
    }
    if (status == KL_OK) {
        status = kl_dir_sync(log->identity.path, error);
    }
    if (status == KL_OK && is_new) {
        status = kl_dir_sync(kl_log_dir_path(log->dir), error);
    }
    pthread_mutex_lock(&log->mutex);
    log->is_new = log->is_new && status != KL_OK;
    log->has_unsynced_dir_entries = log->has_unsynced_dir_entries || status != KL_OK;
    pthread_mutex_unlock(&log->mutex);
    return status;
}

enum kl_status kl_log_sync_segments(struct kl_log *log, int64_t offset, struct kl_error *error)
{
    const int64_t started_ms = kl_monotonic_ms();
    pthread_mutex_lock(&log->mutex);
    offset = KL_MIN(offset, log->end);
    int64_t reached = log->synced;
    enum kl_status status = KL_OK;
    while (status == KL_OK && reached < offset) {
        const size_t index = kl_log_segment_index(log, reached);
        struct kl_segment *segment = log->segments.items[index];
        struct kl_cached_file *handle = segment->handles[KL_SEGMENT_LOG];
        handle = handle ? kl_cached_file_retain(handle) : NULL;
        reached = kl_log_segment_end(log, index);
        pthread_mutex_unlock(&log->mutex);
        status = sync_segment(log, segment->base_offset, handle, error);
        pthread_mutex_lock(&log->mutex);
    }
    pthread_mutex_unlock(&log->mutex);
    KL_TRY(status);
    KL_TRY(kl_log_sync_dir(log, error));

    pthread_mutex_lock(&log->mutex);
    log->synced = reached;
    if (reached > kl_log_active_segment(log)->base_offset) {
        log->unsynced_since_ms = started_ms;
    }
    pthread_mutex_unlock(&log->mutex);
    return KL_OK;
}

enum kl_status kl_log_sync(struct kl_log *log, int64_t offset, struct kl_error *error)
{
    struct kl_error own_error;
    error = error ? error : &own_error;
    /* Read the target offset before waiting for the lock, so that a sync that is already running
     * can cover it. */
    const int64_t end = kl_log_offsets(log).end;
    pthread_mutex_lock(&log->sync_mutex);
    enum kl_status status = kl_log_check_usable(log, error);
    if (status == KL_OK) {
        status = kl_log_sync_segments(log, KL_MIN(offset, end), error);
    }
    pthread_mutex_unlock(&log->sync_mutex);
    return kl_log_dir_report(log->dir, status, error);
}

bool kl_log_needs_sync(struct kl_log *log)
{
    pthread_mutex_lock(&log->mutex);
    const bool needs_sync = kl_log_must_sync(log, log->end);
    pthread_mutex_unlock(&log->mutex);
    return needs_sync;
}

static void run_sync(struct kl_job *job)
{
    struct kl_log *log = KL_CONTAINER_OF(job, struct kl_log, sync_job);
    /* No caller waits for the result, and kl_log_sync has already reported any failure. */
    const enum kl_status status = kl_log_sync(log, INT64_MAX, NULL);
    (void)status;
    pthread_mutex_lock(&log->mutex);
    log->is_sync_running = false;
    pthread_mutex_unlock(&log->mutex);
    kl_log_release(log);
}

void kl_log_sync_soon(struct kl_log *log)
{
    pthread_mutex_lock(&log->mutex);
    const bool starts = !log->is_sync_running;
    log->is_sync_running = true;
    pthread_mutex_unlock(&log->mutex);
    if (starts) {
        kl_log_retain(log);
        log->sync_job.work = run_sync;
        kl_executor_submit(kl_log_executor(log, KL_DISK_SYNCS), &log->sync_job, NULL);
    }
}

void kl_log_sync_if_due(struct kl_log *log, int64_t monotonic_ms)
{
    pthread_mutex_lock(&log->mutex);
    const bool is_due =
        log->synced < log->end && monotonic_ms - log->unsynced_since_ms >= log->config.flush_ms;
    pthread_mutex_unlock(&log->mutex);
    if (is_due) {
        kl_log_sync_soon(log);
    }
}

bool kl_log_is_new(struct kl_log *log)
{
    pthread_mutex_lock(&log->mutex);
    const bool result = log->is_new;
    pthread_mutex_unlock(&log->mutex);
    return result;
}

void kl_log_clear_new(struct kl_log *log)
{
    pthread_mutex_lock(&log->mutex);
    log->is_new = false;
    pthread_mutex_unlock(&log->mutex);
}
