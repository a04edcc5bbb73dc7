/* Flushes a log and advances its recovery point: syncs the segments, and writes the indexes, the
 * leader epochs and a producer snapshot. The snapshot is written last, once everything below its
 * offset is on disk. */
#include "partition/internal.h"
#include "partition/txn_index.h"

/* If flush.messages or flush.ms keeps a log synced, the recovery point advances within the active
 * segment once this many synced bytes follow it. */
#define MAX_SYNCED_BYTES_TO_RESCAN ((int64_t)(32 * KL_MIB))

/* Detects that a .txnindex was deleted or shortened while the broker was running. Writing more
 * entries would hide the loss behind a hole of zeros. If entries were lost, marks the log's
 * transaction indexes as unchecked and returns true. */
static bool notice_lost_entries(struct kl_log *log, const char *path, int64_t stored_bytes)
{
    struct kl_path_info info;
    const enum kl_status status = kl_path_stat(path, &info, NULL);
    const bool has_lost = status == KL_NOT_FOUND || (status == KL_OK && info.size < stored_bytes);
    if (has_lost) {
        pthread_mutex_lock(&log->mutex);
        kl_log_mark_txn_indexes_unchecked(log, log->end);
        pthread_mutex_unlock(&log->mutex);
    }
    return has_lost;
}

static enum kl_status write_index(struct kl_log *log, struct kl_segment *segment,
                                  enum kl_file_type type, const char *stage, bool sync,
                                  struct kl_error *error)
{
    struct kl_index *index = &segment->indexes[type];
    struct kl_buf entries = { 0 };
    pthread_mutex_lock(&log->mutex);
    kl_buf_append(&entries, index->tail.data, index->tail.size);
    pthread_mutex_unlock(&log->mutex);
    if (entries.size == 0 && !index->is_missing && !(sync && index->is_unsynced)) {
        return KL_OK;
    }

    const size_t entry_bytes = kl_file_formats[type].entry_bytes;
    const struct kl_path path =
        kl_segment_path(log->identity.path, segment->base_offset, type, stage);
    const int64_t stored_bytes = index->stored * (int64_t)entry_bytes;
    const bool may_create =
        stored_bytes == 0 ||
        (type == KL_TXN_INDEX && notice_lost_entries(log, path.text, stored_bytes));
    const enum kl_status status =
        kl_path_write(path.text, may_create ? KL_FILE_CREATE : KL_FILE_WRITE, stored_bytes,
                      kl_buf_bytes(&entries), sync, error);
    if (status == KL_OK) {
        index->is_missing = false;
        index->is_unsynced = !sync;
        pthread_mutex_lock(&log->mutex);
        index->stored += (int64_t)(entries.size / entry_bytes);
        if (index->tail.size == entries.size) {
            kl_buf_fini(&index->tail);
        } else {
            kl_buf_consume(&index->tail, entries.size);
        }
        pthread_mutex_unlock(&log->mutex);
    }
    kl_buf_fini(&entries);
    return status;
}

enum kl_status kl_log_write_indexes(struct kl_log *log, struct kl_segment *segment,
                                    const char *stage, bool sync, struct kl_error *error)
{
    /* Write the .index last. Kafka and Klamm both rebuild all of a segment's indexes if its .index
     * is missing. */
    KL_TRY(write_index(log, segment, KL_TXN_INDEX, stage, sync, error));
    KL_TRY(write_index(log, segment, KL_TIME_INDEX, stage, sync, error));
    if (sync && stage[0] == '\0' && segment->indexes[KL_OFFSET_INDEX].is_missing) {
        KL_TRY(kl_dir_sync(log->identity.path, error));
    }
    return write_index(log, segment, KL_OFFSET_INDEX, stage, sync, error);
}

enum kl_status kl_log_write_epochs(struct kl_log *log, bool sync, struct kl_error *error)
{
    struct kl_buf text = { 0 };
    pthread_mutex_lock(&log->mutex);
    /* During loading the epoch cache is incomplete, and must not replace a file that may be
     * complete. */
    if (log->epochs.is_dirty && !log->is_loading) {
        kl_epoch_cache_format(&log->epochs, &text);
        log->epochs.is_dirty = false;
    }
    pthread_mutex_unlock(&log->mutex);
    if (text.size == 0) {
        return KL_OK;
    }
    const struct kl_path path = kl_path_of("%s/" KL_EPOCH_CHECKPOINT_FILE, log->identity.path);
    const enum kl_status status =
        sync ? kl_path_replace(path.text, kl_buf_bytes(&text), error)
             : kl_path_replace_unsynced(path.text, kl_buf_bytes(&text), error);
    kl_buf_fini(&text);
    if (status != KL_OK) {
        pthread_mutex_lock(&log->mutex);
        log->epochs.is_dirty = true;
        pthread_mutex_unlock(&log->mutex);
    }
    return status;
}

static bool is_boundary(struct kl_log *log, int64_t offset)
{
    pthread_mutex_lock(&log->mutex);
    const bool starts_segment = kl_log_find_segment(log, offset) != NULL;
    pthread_mutex_unlock(&log->mutex);
    return starts_segment;
}

enum kl_status kl_log_remove_snapshots(struct kl_log *log, int64_t above, int64_t up_to,
                                       bool keep_boundaries, struct kl_error *error)
{
    /* Delete the newest first, so that a crash leaves no gap in the snapshots. Recovery would
     * resume from a later snapshot and never recreate a missing earlier one, which may become the
     * only record of its producers once retention deletes their batches. */
    int64_t *offsets = log->snapshots.items;
    for (size_t i = log->snapshots.count; i-- > 0 && offsets[i] > above;) {
        if (offsets[i] > up_to || (keep_boundaries && is_boundary(log, offsets[i]))) {
            continue;
        }
        KL_TRY(kl_path_remove(
            kl_path_at_offset(log->identity.path, offsets[i], KL_SNAPSHOT_SUFFIX).text, error));
        log->snapshots.count--;
        memmove(offsets + i, offsets + i + 1, (log->snapshots.count - i) * sizeof(*offsets));
        if (up_to == INT64_MAX && !keep_boundaries) {
            KL_TRY(kl_dir_sync(log->identity.path, error));
        }
    }
    return KL_OK;
}

/* The number of snapshots below offset. */
static size_t snapshot_index(const struct kl_log *log, int64_t offset)
{
    size_t low = 0;
    for (size_t high = log->snapshots.count; low < high;) {
        const size_t middle = low + (high - low) / 2;
        if (log->snapshots.items[middle] < offset) {
            low = middle + 1;
        } else {
            high = middle;
        }
    }
    return low;
}

bool kl_log_has_snapshot(const struct kl_log *log, int64_t offset)
{
    const size_t at = snapshot_index(log, offset);
    return at < log->snapshots.count && log->snapshots.items[at] == offset;
}

static void note_snapshot(struct kl_log *log, int64_t offset)
{
    if (!kl_log_has_snapshot(log, offset)) {
        const size_t at = snapshot_index(log, offset);
        KL_VEC_PUSH(&log->snapshots, offset);
        int64_t *items = log->snapshots.items;
        memmove(items + at + 1, items + at, (log->snapshots.count - 1 - at) * sizeof(*items));
        items[at] = offset;
    }
}

enum kl_status kl_log_write_snapshot(struct kl_log *log, int64_t offset, struct kl_bytes snapshot,
                                     bool sync, struct kl_error *error)
{
    note_snapshot(log, offset);
    return kl_path_write(kl_path_at_offset(log->identity.path, offset, KL_SNAPSHOT_SUFFIX).text,
                         KL_FILE_REPLACE, 0, snapshot, sync, error);
}

/* The segment at that index if it starts below offset, or else NULL. Sets *is_rolled unless it is
 * the active segment. */
static struct kl_segment *segment_below(struct kl_log *log, size_t index, int64_t offset,
                                        bool *is_rolled)
{
    pthread_mutex_lock(&log->mutex);
    struct kl_segment *segment = index < log->segments.count ? log->segments.items[index] : NULL;
    *is_rolled = index + 1 < log->segments.count;
    pthread_mutex_unlock(&log->mutex);
    return segment && segment->base_offset < offset ? segment : NULL;
}

/* Writes the indexes of the segments from the one that holds from, up to offset. */
static enum kl_status write_segment_indexes(struct kl_log *log, int64_t from, int64_t offset,
                                            bool sync, struct kl_error *error)
{
    pthread_mutex_lock(&log->mutex);
    const size_t first = kl_log_segment_index(log, from);
    pthread_mutex_unlock(&log->mutex);
    bool is_rolled;
    struct kl_segment *segment;
    for (size_t i = first; (segment = segment_below(log, i, offset, &is_rolled)) != NULL; i++) {
        if (is_rolled && segment->is_preallocated) {
            const struct kl_path path =
                kl_segment_path(log->identity.path, segment->base_offset, KL_SEGMENT_LOG, "");
            KL_TRY(kl_path_truncate(path.text, segment->size, false, error));
            segment->is_preallocated = false;
        }
        KL_TRY(kl_log_write_indexes(log, segment, "", sync, error));
    }
    return KL_OK;
}

/* Advances the recovery point to offset. With revisits_flushed, it also writes the index entries
 * and deletes the snapshots that were left below the old recovery point. That takes time in
 * proportion to all the segments, so a series of calls sets it only in the last. */
static enum kl_status flush_up_to(struct kl_log *log, int64_t offset, struct kl_bytes snapshot,
                                  bool sync, bool revisits_flushed, struct kl_error *error)
{
    const int64_t previous = log->recovery_point;
    if (sync) {
        KL_TRY(kl_log_sync_segments(log, offset, error));
    }
    KL_TRY(write_segment_indexes(log, revisits_flushed ? 0 : previous, offset, sync, error));
    KL_TRY(kl_log_write_epochs(log, sync, error));
    /* Make the names of new index files durable before the snapshot exists. A recovery point that
     * was checkpointed before a crash may already cover this offset, so recovery may trust the
     * snapshot as soon as the file is there. */
    if (sync && snapshot.size > 0) {
        KL_TRY(kl_dir_sync(log->identity.path, error));
    }
    if (snapshot.size > 0) {
        KL_TRY(kl_log_write_snapshot(log, offset, snapshot, sync, error));
    }
    if (sync) {
        KL_TRY(kl_dir_sync(log->identity.path, error));
    }

    pthread_mutex_lock(&log->mutex);
    log->recovery_point = offset;
    if (!log->is_metadata) {
        kl_log_dir_mark_checkpoint_stale(log->dir, KL_CHECKPOINT_RECOVERY_POINT);
    }
    pthread_mutex_unlock(&log->mutex);
    /* Keep the previous snapshot, because the checkpoint file still has the previous recovery
     * point. */
    return revisits_flushed ? kl_log_remove_snapshots(log, -1, previous - 1, true, error) : KL_OK;
}

/* The first segment that starts after the recovery point and at or below end, or NULL. */
static struct kl_segment *next_boundary(struct kl_log *log, int64_t end)
{
    pthread_mutex_lock(&log->mutex);
    size_t index = kl_log_segment_index(log, log->recovery_point);
    index += log->segments.items[index]->base_offset <= log->recovery_point;
    struct kl_segment *segment = index < log->segments.count ? log->segments.items[index] : NULL;
    pthread_mutex_unlock(&log->mutex);
    return segment && segment->base_offset <= end ? segment : NULL;
}

enum kl_status kl_log_advance_recovery_point(struct kl_log *log, enum kl_flush_scope scope,
                                             struct kl_error *error)
{
    const bool sync = scope != KL_FLUSH_ALL_UNSYNCED;
    struct kl_buf snapshot = { 0 };
    pthread_mutex_lock(&log->mutex);
    const int64_t end = log->end;
    const int64_t active_base_offset = kl_log_active_segment(log)->base_offset;
    if (scope != KL_FLUSH_ROLLED && end > log->recovery_point) {
        kl_segment_index_max_timestamp(kl_log_active_segment(log));
        kl_producer_table_encode(log->producers, &snapshot);
    }
    pthread_mutex_unlock(&log->mutex);

    enum kl_status status = KL_OK;
    struct kl_segment *segment;
    while (status == KL_OK && (segment = next_boundary(log, end)) != NULL) {
        const bool is_last = segment->base_offset >= active_base_offset;
        /* Always sync here, because recovery takes a snapshot at a segment boundary as proof that
         * the previous segment is complete. */
        status = flush_up_to(log, segment->base_offset, kl_buf_bytes(&segment->unwritten_snapshot),
                             true, is_last, error);
        if (status == KL_OK) {
            kl_buf_fini(&segment->unwritten_snapshot);
        }
    }
    /* The recovery point can be read without the mutex, because only the holder of sync_mutex
     * changes it. */
    if (status == KL_OK && snapshot.size > 0 && end > log->recovery_point) {
        status = flush_up_to(log, end, kl_buf_bytes(&snapshot), sync, true, error);
    }
    kl_buf_fini(&snapshot);
    if (status == KL_OK && scope != KL_FLUSH_ROLLED) {
        /* Loading and index rebuilds may have left unwritten entries below the recovery point. */
        KL_TRY(write_segment_indexes(log, 0, INT64_MAX, sync, error));
        KL_TRY(kl_log_write_epochs(log, sync, error));
    }
    return status;
}

enum kl_status kl_log_flush_rolled(struct kl_log *log, struct kl_error *error)
{
    pthread_mutex_lock(&log->sync_mutex);
    enum kl_status status = kl_log_check_usable(log, error);
    if (status == KL_OK) {
        status = kl_log_dir_report(
            log->dir, kl_log_advance_recovery_point(log, KL_FLUSH_ROLLED, error), error);
    }
    pthread_mutex_unlock(&log->sync_mutex);
    return status;
}

/* Whether enough of the active segment is synced that the recovery point should advance into it.
 * That is cheap for a log that is synced anyway, and shortens recovery. */
static bool has_much_synced(struct kl_log *log)
{
    const struct kl_segment *segment = kl_log_active_segment(log);
    const int64_t from = KL_MAX(log->recovery_point, segment->base_offset);
    if (log->is_metadata || log->synced <= from) {
        return false;
    }
    const double share = (double)(log->synced - from) / (double)(log->end - segment->base_offset);
    return share * (double)segment->size >= (double)MAX_SYNCED_BYTES_TO_RESCAN;
}

static void run_flush(struct kl_job *job)
{
    struct kl_log *log = KL_CONTAINER_OF(job, struct kl_log, flush_job);
    pthread_mutex_lock(&log->sync_mutex);
    pthread_mutex_lock(&log->mutex);
    struct kl_segment *active = kl_log_active_segment(log);
    const enum kl_flush_scope scope = has_much_synced(log) ? KL_FLUSH_ALL : KL_FLUSH_ROLLED;
    pthread_mutex_unlock(&log->mutex);

    struct kl_error error;
    enum kl_status status = kl_log_check_usable(log, &error);
    if (status == KL_OK) {
        status = kl_log_write_indexes(log, active, "", false, &error);
    }
    /* From here on, a roll or more index entries must schedule a new flush. That is safe, because
     * this function no longer uses the job struct. */
    pthread_mutex_lock(&log->mutex);
    log->is_flush_queued = false;
    pthread_mutex_unlock(&log->mutex);
    if (status == KL_OK) {
        status = kl_log_advance_recovery_point(log, scope, &error);
    }
    kl_log_dir_report(log->dir, status, &error);
    pthread_mutex_unlock(&log->sync_mutex);
    kl_log_release(log);
}

void kl_log_schedule_flush(struct kl_log *log)
{
    pthread_mutex_lock(&log->mutex);
    const bool starts = !log->is_flush_queued;
    log->is_flush_queued = true;
    pthread_mutex_unlock(&log->mutex);
    if (starts) {
        kl_log_retain(log);
        log->flush_job.work = run_flush;
        kl_executor_submit(kl_log_executor(log, KL_DISK_FLUSHES), &log->flush_job, NULL);
    }
}

bool kl_log_needs_flush(struct kl_log *log)
{
    pthread_mutex_lock(&log->mutex);
    const bool has_any = log->is_new || log->has_unsynced_dir_entries ||
                         log->end > log->recovery_point || log->epochs.is_dirty;
    pthread_mutex_unlock(&log->mutex);
    return has_any;
}

/* A closed log needs no sync_mutex, because any other thread that takes it finds the log closed and
 * returns. */
enum kl_status kl_log_flush_closed(struct kl_log *log, bool sync, struct kl_error *error)
{
    const enum kl_flush_scope scope = sync ? KL_FLUSH_ALL : KL_FLUSH_ALL_UNSYNCED;
    const enum kl_status status = kl_log_advance_recovery_point(log, scope, error);
    if (!sync || (status != KL_OK && status != KL_NO_SPACE)) {
        return status;
    }
    /* An empty log has no recovery point to advance, but its directory may still need a sync. */
    const enum kl_status sync_status = kl_log_sync_segments(log, INT64_MAX, error);
    if (sync_status == KL_OK) {
        return status;
    }
    return sync_status == KL_NO_SPACE ? KL_IO : sync_status;
}
