/* Rolls new segments, and does the other blocking work that an append may need first. */
#include <fcntl.h>

#include "klamm/base/clock.h"
#include "klamm/metrics/metrics.h"
#include "partition/access.h"

KL_METRIC(rolls, "klamm_log_segments_created_total", KL_COUNTER,
          .help = "Segments that were started.");

/* Creates the .log last, because loading treats a segment as existing once it has a .log. */
static enum kl_status create_files(const char *dir, int64_t base_offset, struct kl_file *file,
                                   struct kl_error *error)
{
    for (enum kl_file_type type = KL_OFFSET_INDEX; type <= KL_TIME_INDEX; type++) {
        KL_TRY(kl_path_write(kl_segment_path(dir, base_offset, type, "").text, KL_FILE_REPLACE, 0,
                             KL_BYTES_EMPTY, false, error));
    }
    return kl_file_open(file, kl_segment_path(dir, base_offset, KL_SEGMENT_LOG, "").text,
                        KL_FILE_REPLACE, error);
}

enum kl_status kl_log_add_segment(struct kl_log *log, int64_t base_offset, struct kl_error *error)
{
    kl_file_cache_make_room(kl_log_manager_file_cache(log->manager));
    struct kl_file file;
    KL_TRY(create_files(log->identity.path, base_offset, &file, error));
    struct kl_segment *segment = kl_segment_new(base_offset);
    segment->modified_ms = kl_wall_ms();
    kl_metric_add(&rolls, 1);

    pthread_mutex_lock(&log->mutex);
    const struct kl_log_config config = log->config;
    pthread_mutex_unlock(&log->mutex);
    /* FALLOC_FL_KEEP_SIZE reserves the blocks without changing the file size, so a crash leaves no
     * padding for recovery to scan. A failure is ignored, because this is only an optimisation, and
     * not every file system supports it. */
    segment->is_preallocated =
        config.preallocate && fallocate(file.fd, FALLOC_FL_KEEP_SIZE, 0, config.segment_bytes) == 0;

    pthread_mutex_lock(&log->mutex);
    if (log->segments.count > 0) {
        struct kl_segment *rolled = kl_log_active_segment(log);
        kl_segment_index_max_timestamp(rolled);
        KL_VEC_FINI(&rolled->recent);
        kl_producer_table_encode(log->producers, &segment->unwritten_snapshot);
    }
    KL_VEC_PUSH(&log->segments, segment);
    kl_file_cache_fill(kl_log_manager_file_cache(log->manager), &segment->handles[KL_SEGMENT_LOG],
                       &log->mutex, file, kl_log_executor(log, KL_DISK_SENDS));
    log->end = base_offset;
    log->has_unsynced_dir_entries = true;
    log->requested_roll_offset = -1;
    pthread_mutex_unlock(&log->mutex);
    return KL_OK;
}

/* Rolls if an append requested it, or if force is set. Sets *skipped_offsets if the new segment
 * starts above the log end offset. Hold layout_mutex. */
static enum kl_status roll(struct kl_log *log, bool force, bool *skipped_offsets,
                           struct kl_error *error)
{
    KL_TRY(kl_log_check_usable(log, error));
    pthread_mutex_lock(&log->mutex);
    kl_log_pause_appends(log);
    const int64_t base_offset = force ? log->end : KL_MAX(log->end, log->requested_roll_offset);
    const bool is_due = (force || log->requested_roll_offset >= 0) &&
                        base_offset > kl_log_active_segment(log)->base_offset;
    *skipped_offsets = base_offset > log->end;
    log->requested_roll_offset = -1;
    log->state = is_due ? KL_LOG_APPENDS_PAUSED : KL_LOG_SERVING;
    pthread_mutex_unlock(&log->mutex);
    if (!is_due) {
        return KL_OK;
    }

    const enum kl_status status = kl_log_add_segment(log, base_offset, error);
    pthread_mutex_lock(&log->mutex);
    log->state = KL_LOG_SERVING;
    pthread_mutex_unlock(&log->mutex);
    if (status == KL_OK) {
        kl_log_schedule_flush(log);
    }
    return status;
}

enum kl_status kl_log_roll(struct kl_log *log, struct kl_error *error)
{
    struct kl_error own_error;
    error = error ? error : &own_error;
    bool skipped_offsets;
    pthread_mutex_lock(&log->layout_mutex);
    const enum kl_status status = roll(log, true, &skipped_offsets, error);
    pthread_mutex_unlock(&log->layout_mutex);
    return kl_log_dir_report(log->dir, status, error);
}

static enum kl_status open_active_segment(struct kl_log *log, struct kl_error *error)
{
    pthread_mutex_lock(&log->mutex);
    const int64_t base_offset = kl_log_active_segment(log)->base_offset;
    pthread_mutex_unlock(&log->mutex);
    struct kl_cached_file *handle;
    KL_TRY(kl_log_open_file(log, base_offset, KL_SEGMENT_LOG, true, &handle, error));
    kl_cached_file_release(handle);
    return KL_OK;
}

static enum kl_status truncate_fully_if_requested(struct kl_log *log, struct kl_error *error)
{
    pthread_mutex_lock(&log->mutex);
    const bool is_wanted = log->requested_start_offset >= 0;
    pthread_mutex_unlock(&log->mutex);
    if (!is_wanted) {
        return KL_OK;
    }
    pthread_mutex_lock(&log->sync_mutex);
    kl_log_freeze(log);
    pthread_mutex_lock(&log->mutex);
    const int64_t offset = log->start == log->end ? log->requested_start_offset : -1;
    log->requested_start_offset = -1;
    pthread_mutex_unlock(&log->mutex);
    enum kl_status status = kl_log_check_usable(log, error);
    if (status == KL_OK && offset >= 0) {
        status = kl_log_truncate_fully_locked(log, offset, error);
    }
    kl_log_unfreeze(log);
    pthread_mutex_unlock(&log->sync_mutex);
    return status;
}

static enum kl_status prepare(struct kl_log *log, struct kl_error *error)
{
    if (!kl_log_dir_has_headroom(log->dir)) {
        kl_log_dir_measure_space(log->dir);
    }
    KL_TRY(truncate_fully_if_requested(log, error));

    bool skipped_offsets = false;
    pthread_mutex_lock(&log->layout_mutex);
    enum kl_status status = roll(log, false, &skipped_offsets, error);
    if (status == KL_OK) {
        status = open_active_segment(log, error);
    }
    pthread_mutex_unlock(&log->layout_mutex);
    if (status == KL_OK) {
        /* Appends are subtracted from the headroom, but the other files of a roll are not. */
        kl_log_dir_measure_space(log->dir);
    }
    /* Flush now, because recovery would take an offset gap between unflushed segments for lost
     * records. */
    return status == KL_OK && skipped_offsets ? kl_log_flush_rolled(log, error) : status;
}

enum kl_status kl_log_prepare_append(struct kl_log *log, struct kl_error *error)
{
    struct kl_error own_error;
    error = error ? error : &own_error;
    return kl_log_dir_report(log->dir, prepare(log, error), error);
}
