/* Finds the segments that are still to be copied to the remote tier, and hands one of them, with
 * its indexes, leader epochs and producer snapshot, to the copy. */
#include <inttypes.h>

#include "partition/index_repair.h"
#include "partition/txn_index.h"

/* Hold the mutex. */
static struct kl_log_backlog backlog_from(const struct kl_log *log, int64_t offset)
{
    struct kl_log_backlog backlog = { 0 };
    offset = KL_MAX(offset, log->local_start);
    /* A truncation changes the sizes of the segments without the mutex. */
    if (offset >= log->end || log->state == KL_LOG_FROZEN) {
        return backlog;
    }
    const int64_t last_stable = kl_log_offsets_locked(log).last_stable;
    for (size_t i = kl_log_segment_index(log, offset); i < log->segments.count; i++) {
        const struct kl_segment *segment = log->segments.items[i];
        const bool is_active = i + 1 == log->segments.count;
        if (backlog.size_bytes == 0 && segment->size > 0) {
            backlog.first = (struct kl_segment_info){
                .base_offset = segment->base_offset,
                .end_offset = kl_log_segment_end(log, i),
                .size_bytes = segment->size,
                .max_timestamp = kl_segment_newest_ms(segment),
            };
            backlog.is_first_active = is_active;
            backlog.is_first_ready = !is_active && backlog.first.end_offset <= last_stable;
            backlog.first_appended_ms = segment->was_loaded && segment->first_timestamp > 0
                                            ? KL_MIN(segment->started_ms, segment->first_timestamp)
                                            : segment->started_ms;
        }
        backlog.size_bytes += segment->size;
        backlog.closed_bytes += is_active ? 0 : segment->size;
        backlog.closed_count += !is_active && segment->size > 0;
    }
    return backlog;
}

struct kl_log_backlog kl_log_backlog(struct kl_log *log, int64_t offset)
{
    pthread_mutex_lock(&log->mutex);
    const struct kl_log_backlog backlog = backlog_from(log, offset);
    pthread_mutex_unlock(&log->mutex);
    return backlog;
}

static enum kl_status fail_as_not_ready(const struct kl_log *log, struct kl_error *error)
{
    return kl_fail(error, KL_NOT_FOUND, "%s has no segment that is ready to be copied",
                   log->name.data);
}

/* A transaction index that lacks entries cannot be repaired once its batches are only remote. */
static enum kl_status check_txn_indexes(struct kl_log *log, struct kl_segment_info info,
                                        struct kl_error *error)
{
    for (;;) {
        pthread_mutex_lock(&log->mutex);
        const int64_t unchecked =
            kl_log_first_unchecked(log, KL_MAX(info.base_offset, log->local_start));
        const bool is_checked = unchecked >= KL_MIN(info.end_offset, log->end);
        pthread_mutex_unlock(&log->mutex);
        if (is_checked) {
            return kl_log_check_txns_begun_remotely(log, error);
        }
        KL_TRY(kl_log_check_txn_indexes(log, unchecked, error));
    }
}

/* Hold the mutex. */
static void export_epochs(const struct kl_log *log, struct kl_segment_export *exported)
{
    struct kl_epoch_cache epochs = { 0 };
    KL_EACH(start, log->epochs.starts) {
        kl_epoch_cache_assign(&epochs, start->epoch, start->offset);
    }
    kl_epoch_cache_truncate_from_end(&epochs, exported->info.end_offset);
    kl_epoch_cache_format(&epochs, &exported->epoch_checkpoint);
    kl_epoch_cache_truncate_from_start(&epochs, exported->info.base_offset);
    KL_EACH(start, epochs.starts) {
        KL_VEC_PUSH(&exported->epochs.starts, *start);
    }
    kl_epoch_cache_fini(&epochs);
}

static enum kl_status export_index(const struct kl_log *log, const struct kl_segment *segment,
                                   enum kl_file_type type, struct kl_buf *out,
                                   struct kl_error *error)
{
    const size_t size = (size_t)segment->indexes[type].stored * kl_file_formats[type].entry_bytes;
    if (size == 0) {
        return KL_OK;
    }
    const struct kl_path path = kl_segment_path(log->identity.path, segment->base_offset, type, "");
    struct kl_file file;
    KL_TRY(kl_file_open(&file, path.text, KL_FILE_READ, error));
    const enum kl_status status = kl_file_read(&file, 0, kl_buf_extend(out, size), size, error);
    kl_file_close(&file);
    return status;
}

/* Applies the segment's batches from offset on to producers. */
static enum kl_status replay(const struct kl_log *log, const struct kl_segment *segment,
                             int64_t offset, struct kl_producer_table *producers,
                             struct kl_error *error)
{
    struct kl_scanner scanner;
    KL_TRY(kl_segment_scan(log, segment, 0, &scanner, error));
    scanner.size = KL_MIN(scanner.size, segment->size);
    struct kl_stored_batch parsed;
    struct kl_index_entry already_indexed;
    enum kl_status status;
    while ((status = kl_scanner_next(&scanner, &parsed, error)) == KL_OK) {
        if (parsed.header.base_offset >= offset) {
            kl_producer_table_replay(producers, &parsed, segment->modified_ms, &already_indexed);
            kl_producer_table_set_high_watermark(producers, parsed.header.base_offset);
        }
    }
    kl_scanner_close(&scanner);
    return status == KL_NOT_FOUND ? KL_OK : status;
}

/* Every roll leaves a snapshot. If that one is lost or damaged, it is rebuilt from an earlier one,
 * and saved for the next segment's sake. */
static enum kl_status export_snapshot(struct kl_log *log, struct kl_segment_export *exported,
                                      struct kl_error *error)
{
    const int64_t end_offset = exported->info.end_offset;
    struct kl_producer_table *producers = NULL;
    int64_t offset = 0;
    /* layout_mutex keeps a concurrent roll from reallocating the list of segments. */
    pthread_mutex_lock(&log->layout_mutex);
    enum kl_status status = kl_log_restore_producers(log, end_offset, &producers, &offset, error);
    pthread_mutex_unlock(&log->layout_mutex);
    const bool must_save = offset < end_offset && end_offset <= log->recovery_point;
    while (status == KL_OK && offset < end_offset) {
        pthread_mutex_lock(&log->mutex);
        const size_t index = kl_log_segment_index(log, offset);
        const struct kl_segment *segment = log->segments.items[index];
        const int64_t segment_end = kl_log_segment_end(log, index);
        pthread_mutex_unlock(&log->mutex);
        status = replay(log, segment, offset, producers, error);
        offset = segment_end;
    }
    if (status == KL_OK) {
        kl_producer_table_encode(producers, &exported->producer_snapshot);
    }
    kl_producer_table_free(producers);
    return status == KL_OK && must_save
               ? kl_log_write_snapshot(log, end_offset, kl_buf_bytes(&exported->producer_snapshot),
                                       true, error)
               : status;
}

/* Hold sync_mutex, which keeps the segment from being deleted, truncated or moved. */
static enum kl_status export_files(struct kl_log *log, struct kl_segment *segment,
                                   struct kl_segment_export *exported, struct kl_error *error)
{
    /* A full disk must not stop the copy, which is what frees it. Whatever was not written is
     * exported from memory, or rebuilt. */
    const enum kl_status flushed = kl_log_advance_recovery_point(log, KL_FLUSH_ROLLED, error);
    KL_TRY(flushed == KL_NO_SPACE ? KL_OK : flushed);
    /* The records themselves must be on disk, or a power failure could leave the log shorter than
     * its copy. */
    KL_TRY(flushed == KL_OK ? KL_OK : kl_log_sync_segments(log, exported->info.end_offset, error));
    struct kl_buf *const indexes[KL_INDEX_COUNT] = {
        [KL_OFFSET_INDEX] = &exported->offset_index,
        [KL_TIME_INDEX] = &exported->time_index,
        [KL_TXN_INDEX] = &exported->txn_index,
    };
    for (enum kl_file_type type = 0; type < KL_INDEX_COUNT; type++) {
        KL_TRY(export_index(log, segment, type, indexes[type], error));
        kl_buf_append(indexes[type], segment->indexes[type].tail.data,
                      segment->indexes[type].tail.size);
    }
    const enum kl_status status = export_snapshot(log, exported, error);
    KL_TRY(status == KL_NO_SPACE ? KL_OK : status);
    const struct kl_path path =
        kl_segment_path(log->identity.path, segment->base_offset, KL_SEGMENT_LOG, "");
    return kl_file_open(&exported->file, path.text, KL_FILE_READ, error);
}

/* Hold sync_mutex. */
static enum kl_status export_segment(struct kl_log *log, int64_t offset,
                                     struct kl_segment_export *exported, struct kl_error *error)
{
    KL_TRY(kl_log_check_usable(log, error));
    pthread_mutex_lock(&log->mutex);
    const struct kl_log_backlog backlog = backlog_from(log, offset);
    const bool is_ready =
        backlog.is_first_ready && backlog.first.base_offset == exported->info.base_offset;
    struct kl_segment *segment = kl_log_find_segment(log, exported->info.base_offset);
    const bool is_damaged = is_ready && segment->has_damaged_batch;
    exported->info = backlog.first;
    exported->truncation_count = log->truncation_count;
    export_epochs(log, exported);
    pthread_mutex_unlock(&log->mutex);
    if (!is_ready) {
        return fail_as_not_ready(log, error);
    }
    if (is_damaged) {
        return kl_fail(error, KL_CORRUPT, "the segment of %s at offset %" PRId64 " is damaged",
                       log->name.data, segment->base_offset);
    }
    const enum kl_status status = export_files(log, segment, exported, error);
    /* KL_NOT_FOUND is for a segment that is not ready, and here a file of one is missing. */
    return status == KL_NOT_FOUND ? KL_CORRUPT : kl_log_dir_report(log->dir, status, error);
}

enum kl_status kl_log_export_segment(struct kl_log *log, int64_t offset,
                                     struct kl_segment_export *exported, struct kl_error *error)
{
    struct kl_error own_error;
    error = error ? error : &own_error;
    const struct kl_log_backlog backlog = kl_log_backlog(log, offset);
    *exported = (struct kl_segment_export){ .info = backlog.first };
    if (!backlog.is_first_ready) {
        return fail_as_not_ready(log, error);
    }
    KL_TRY(check_txn_indexes(log, backlog.first, error));
    pthread_mutex_lock(&log->sync_mutex);
    const enum kl_status status = export_segment(log, offset, exported, error);
    pthread_mutex_unlock(&log->sync_mutex);
    if (status != KL_OK) {
        kl_segment_export_fini(exported);
    }
    return status;
}

bool kl_log_export_is_intact(struct kl_log *log, const struct kl_segment_export *exported)
{
    pthread_mutex_lock(&log->mutex);
    const bool is_intact = log->truncation_count == exported->truncation_count;
    pthread_mutex_unlock(&log->mutex);
    return is_intact;
}

void kl_segment_export_fini(struct kl_segment_export *exported)
{
    kl_file_close(&exported->file);
    kl_buf_fini(&exported->offset_index);
    kl_buf_fini(&exported->time_index);
    kl_buf_fini(&exported->txn_index);
    kl_buf_fini(&exported->producer_snapshot);
    kl_buf_fini(&exported->epoch_checkpoint);
    kl_epoch_history_fini(&exported->epochs);
}
