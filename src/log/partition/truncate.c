/* Truncates a log.
 *
 * The steps are ordered so that a crash between any two leaves a prefix of the log that recovers
 * correctly. First the producer snapshots and checkpoints that cover the records are removed or
 * lowered. Then the records are removed, newest first. */
#include <inttypes.h>

#include "klamm/base/logging.h"
#include "partition/index_repair.h"
#include "partition/keep_truncated.h"
#include "partition/lookup.h"

#define BIT(checkpoint) (1U << KL_CHECKPOINT_##checkpoint)

/* Turns any failure into KL_IO, which takes the directory offline. Used once a truncation has begun
 * to change the log, because memory and the files then no longer agree. */
static enum kl_status fail_as_io_error(enum kl_status status)
{
    return status == KL_OK ? KL_OK : KL_IO;
}

static enum kl_status write_checkpoints(struct kl_log *log, unsigned checkpoints,
                                        struct kl_error *error)
{
    if (log->is_metadata || checkpoints == 0) {
        return KL_OK;
    }
    kl_log_dir_mark_checkpoints_stale(log->dir, checkpoints);
    return kl_log_dir_write_checkpoints(log->dir, checkpoints, error);
}

/* Lowers the log's offsets, leader epochs and checkpoints to at most offset. Lowers the recovery
 * point to at most recovery_point, and deletes the producer snapshots after that. */
static enum kl_status lower_offsets(struct kl_log *log, int64_t offset, int64_t recovery_point,
                                    struct kl_error *error)
{
    unsigned checkpoints = 0;
    pthread_mutex_lock(&log->mutex);
    checkpoints |= log->recovery_point > recovery_point ? BIT(RECOVERY_POINT) : 0;
    checkpoints |= log->high_watermark > offset ? BIT(HIGH_WATERMARK) : 0;
    checkpoints |= log->first_dirty_offset > offset ? BIT(CLEANER) : 0;
    log->recovery_point = KL_MIN(log->recovery_point, recovery_point);
    log->first_dirty_offset = KL_MIN(log->first_dirty_offset, offset);
    /* Lowering the log end offset now keeps the high watermark from being raised again
     * meanwhile. */
    log->end = KL_MIN(log->end, offset);
    log->synced = KL_MIN(log->synced, offset);
    log->high_watermark = KL_MIN(log->high_watermark, offset);
    log->start = KL_MIN(log->start, offset);
    log->local_start = KL_MIN(log->local_start, offset);
    if (log->copied_end.offset > offset) {
        log->copied_end = (struct kl_epoch_offset){ -1, -1 };
    }
    log->requested_roll_offset = log->requested_start_offset = -1;
    log->truncation_count++;
    log->suspect_offset = -1;
    kl_epoch_cache_truncate_from_end(&log->epochs, offset);
    pthread_mutex_unlock(&log->mutex);

    KL_TRY(kl_log_remove_snapshots(log, recovery_point, INT64_MAX, false, error));
    /* Tolerate a full disk. Klamm does not trust a checkpointed recovery point that has no
     * snapshot, so the stale value can mislead only Kafka, and only until there is room to rewrite
     * it. */
    const enum kl_status status = write_checkpoints(log, checkpoints, error);
    return status == KL_NO_SPACE ? KL_OK : status;
}

/* Deletes the files of the segments from that index on, but leaves the segments in the log's
 * list. */
static enum kl_status remove_files_from(struct kl_log *log, size_t index, struct kl_error *error)
{
    for (size_t i = log->segments.count; i-- > index;) {
        pthread_mutex_lock(&log->mutex);
        kl_segment_truncate_pins(log->segments.items[i], 0);
        pthread_mutex_unlock(&log->mutex);
        KL_TRY(kl_segment_remove(log->identity.path, log->segments.items[i]->base_offset, error));
    }
    return index < log->segments.count ? kl_dir_sync(log->identity.path, error) : KL_OK;
}

static void use_producers(struct kl_log *log, struct kl_producer_table *table)
{
    pthread_mutex_lock(&log->mutex);
    struct kl_producer_table *old = log->producers;
    log->producers = table;
    kl_producer_table_set_high_watermark(table, log->high_watermark);
    pthread_mutex_unlock(&log->mutex);
    kl_producer_table_free(old);
}

/* Removes the files of all segments and producer snapshots, for a log that will restart at or after
 * offset. */
static enum kl_status remove_all_files(struct kl_log *log, int64_t offset, struct kl_error *error)
{
    const int64_t first_offset = log->segments.items[0]->base_offset;
    pthread_mutex_lock(&log->mutex);
    const int64_t start = KL_MIN(log->start, offset);
    kl_epoch_cache_truncate_from_end(&log->epochs, 0);
    pthread_mutex_unlock(&log->mutex);
    KL_TRY(lower_offsets(log, start, KL_MIN(first_offset, offset), error));
    KL_TRY(kl_log_remove_snapshots(log, -1, INT64_MAX, false, error));
    return remove_files_from(log, 0, error);
}

/* Replaces the segments, whose files are gone, with an empty one at offset. */
static enum kl_status start_at(struct kl_log *log, int64_t start, int64_t offset,
                               struct kl_error *error)
{
    const size_t old_count = log->segments.count;
    KL_TRY(kl_log_add_segment(log, offset, error));

    pthread_mutex_lock(&log->mutex);
    kl_log_replace_segments(log, 0, old_count, NULL);
    kl_buf_fini(&log->segments.items[0]->unwritten_snapshot);
    const int64_t kept_start = kl_log_offsets_locked(log).kept_start;
    log->start = log->config.is_tiered ? start : offset;
    log->local_start = log->high_watermark = log->synced = log->recovery_point = offset;
    /* The leader's next response tells whether the records below offset are deleted or remote. */
    const bool keeps_start = !log->config.is_tiered && log->config.keeps_remote_start;
    log->loaded_start = keeps_start && kept_start < offset ? kept_start : -1;
    pthread_mutex_unlock(&log->mutex);
    KL_TRY(kl_log_sync_segments(log, offset, error));
    KL_TRY(kl_log_write_epochs(log, true, error));
    return write_checkpoints(log, BIT(START), error);
}

static enum kl_status restart(struct kl_log *log, int64_t offset, struct kl_error *error)
{
    KL_TRY(remove_all_files(log, offset, error));
    use_producers(log, kl_producer_table_new(kl_log_manager_producer_budget(log->manager)));
    return start_at(log, offset, offset, error);
}

enum kl_status kl_log_truncate_fully_locked(struct kl_log *log, int64_t offset,
                                            struct kl_error *error)
{
    return kl_log_dir_report(log->dir, fail_as_io_error(restart(log, offset, error)), error);
}

/* The point at which the log will be truncated. */
struct cut {
    size_t index;
    int64_t position;
    int64_t offset; /* The first offset to be removed. */

    /* NULL unless the producer state must be rebuilt. It is then loaded from the snapshot at
     * snapshot_offset, and replayed up to the truncation point. */
    struct kl_producer_table *producers;
    int64_t snapshot_offset;
};

static enum kl_status replay_segment(struct kl_log *log, size_t index, const struct cut *cut,
                                     struct kl_error *error)
{
    struct kl_segment *segment = log->segments.items[index];
    if (segment->base_offset > cut->snapshot_offset) {
        kl_buf_fini(&segment->unwritten_snapshot);
        kl_producer_table_encode(cut->producers, &segment->unwritten_snapshot);
    }
    struct kl_log_access access = { .log = log, .error = error, .is_direct = true };
    struct kl_batch_location location;
    enum kl_status status =
        kl_segment_seek(&access, segment, cut->snapshot_offset, INT64_MAX, &location);
    kl_access_fini(&access);
    KL_TRY(status);

    struct kl_scanner scanner;
    KL_TRY(kl_segment_scan(log, segment, location.position, &scanner, error));
    scanner.size = KL_MIN(scanner.size, index == cut->index ? cut->position : segment->size);
    struct kl_stored_batch parsed;
    struct kl_index_entry already_indexed;
    while ((status = kl_scanner_next(&scanner, &parsed, error)) == KL_OK) {
        kl_producer_table_replay(cut->producers, &parsed, segment->modified_ms, &already_indexed);
    }
    kl_scanner_close(&scanner);
    return status == KL_NOT_FOUND ? KL_OK : status;
}

static bool is_damaged_segment_at(const struct kl_segment *segment, int64_t offset)
{
    return segment->has_damaged_batch && segment->base_offset == offset;
}

static enum kl_status place_cut(struct kl_log *log, int64_t offset, struct cut *cut,
                                struct kl_error *error)
{
    cut->index = kl_log_segment_index(log, offset);
    /* Remove a damaged segment whole. It may be unreadable, and truncating its file in place would
     * also truncate the *.damaged hard link. */
    if (is_damaged_segment_at(log->segments.items[cut->index], offset)) {
        cut->position = log->segments.items[--cut->index]->size;
        cut->offset = offset;
        return KL_OK;
    }
    struct kl_log_access access = { .log = log, .error = error, .is_direct = true };
    struct kl_batch_location location;
    const enum kl_status status =
        kl_segment_seek(&access, log->segments.items[cut->index], offset, INT64_MAX, &location);
    kl_access_fini(&access);
    KL_TRY(status);
    cut->position = location.position;
    cut->offset = KL_MIN(offset, location.first_offset);
    return KL_OK;
}

/* Does all reads before anything is changed, so that a failure here leaves the log intact. */
static enum kl_status plan_cut(struct kl_log *log, int64_t offset, struct cut *cut,
                               struct kl_error *error)
{
    KL_TRY(place_cut(log, offset, cut, error));
    pthread_mutex_lock(&log->mutex);
    const bool cuts_producers = log->producers->last_offset >= cut->offset;
    cut->snapshot_offset = log->recovery_point;
    pthread_mutex_unlock(&log->mutex);
    if (!cuts_producers && cut->snapshot_offset <= cut->offset) {
        return KL_OK;
    }
    KL_TRY(kl_log_restore_producers(log, KL_MIN(cut->offset, cut->snapshot_offset), &cut->producers,
                                    &cut->snapshot_offset, error));
    for (size_t i = kl_log_segment_index(log, cut->snapshot_offset); i <= cut->index; i++) {
        KL_TRY(replay_segment(log, i, cut, error));
    }
    return KL_OK;
}

static enum kl_status make_cut(struct kl_log *log, struct cut *cut, struct kl_error *error)
{
    struct kl_segment *segment = log->segments.items[cut->index];
    pthread_mutex_lock(&log->mutex);
    const bool lowers_start = log->start > cut->offset;
    pthread_mutex_unlock(&log->mutex);
    KL_TRY(lower_offsets(log, cut->offset, cut->snapshot_offset, error));
    KL_TRY(write_checkpoints(log, lowers_start ? BIT(START) : 0, error));
    KL_TRY(remove_files_from(log, cut->index + 1, error));

    pthread_mutex_lock(&log->mutex);
    kl_log_replace_segments(log, cut->index + 1, log->segments.count - cut->index - 1, NULL);
    kl_segment_truncate_pins(segment, cut->position);
    log->size_bytes -= segment->size - cut->position;
    segment->scrubbed_position = segment->scrubbed_ms = 0;
    segment->has_damaged_batch = false;
    pthread_mutex_unlock(&log->mutex);
    if (cut->producers) {
        use_producers(log, cut->producers);
        cut->producers = NULL;
    }
    const struct kl_path path =
        kl_segment_path(log->identity.path, segment->base_offset, KL_SEGMENT_LOG, "");
    KL_TRY(kl_path_truncate(path.text, cut->position, true, error));
    segment->size = cut->position;
    KL_TRY(kl_segment_rewind(log, segment, cut->offset, error));
    int64_t end = segment->base_offset;
    KL_TRY(kl_segment_add_from_file(log, segment, cut->position, &end, error));
    if (end == cut->offset) {
        return KL_OK;
    }
    /* The truncation offset is in a gap that compaction left. Only a new segment's base offset can
     * record such a log end offset. */
    KL_TRY(kl_log_add_segment(log, cut->offset, error));
    return kl_log_advance_recovery_point(log, KL_FLUSH_ROLLED, error);
}

static enum kl_status truncate_to(struct kl_log *log, int64_t offset, bool keeps_records,
                                  struct kl_error *error)
{
    pthread_mutex_lock(&log->mutex);
    const int64_t end = log->end;
    const int64_t start = log->start;
    const bool takes_all = offset < log->segments.items[0]->base_offset ||
                           is_damaged_segment_at(log->segments.items[0], offset);
    if (offset >= end) {
        kl_epoch_cache_truncate_from_end(&log->epochs, end);
    }
    pthread_mutex_unlock(&log->mutex);
    if (offset >= end) {
        return KL_OK;
    }
    KL_INFO(STORAGE, "truncating %s from offset %" PRId64 " to %" PRId64, log->name.data, end,
            offset);
    if (takes_all) {
        if (keeps_records) {
            KL_TRY(kl_log_keep_truncated(log, 0, -1, error));
        }
        return kl_log_truncate_fully_locked(log, KL_MIN(offset, start), error);
    }
    struct cut cut = { 0 };
    enum kl_status status = plan_cut(log, offset, &cut, error);
    if (status == KL_OK && keeps_records) {
        status = kl_log_keep_truncated(log, cut.index, cut.position, error);
    }
    if (status == KL_OK) {
        status = fail_as_io_error(make_cut(log, &cut, error));
    }
    kl_producer_table_free(cut.producers);
    return status;
}

static enum kl_status cut_back(struct kl_log *log, int64_t offset, struct kl_error *error)
{
    return truncate_to(log, offset, false, error);
}

static enum kl_status truncate_and_keep(struct kl_log *log, int64_t offset, struct kl_error *error)
{
    return truncate_to(log, offset, true, error);
}

static enum kl_status run_frozen(struct kl_log *log, int64_t offset,
                                 enum kl_status (*change)(struct kl_log *, int64_t,
                                                          struct kl_error *),
                                 struct kl_error *error)
{
    struct kl_error own_error;
    error = error ? error : &own_error;
    if (offset < 0) {
        return kl_fail(error, KL_INVALID, "cannot truncate %s to offset %" PRId64, log->name.data,
                       offset);
    }
    pthread_mutex_lock(&log->sync_mutex);
    kl_log_freeze(log);
    enum kl_status status = kl_log_check_usable(log, error);
    if (status == KL_OK) {
        /* Report a failure before unfreezing, so that no thread uses a partly truncated log. */
        status = kl_log_dir_report(log->dir, change(log, offset, error), error);
    }
    kl_log_unfreeze(log);
    pthread_mutex_unlock(&log->sync_mutex);
    return status;
}

enum kl_status kl_log_truncate(struct kl_log *log, int64_t offset, struct kl_error *error)
{
    return run_frozen(log, offset, cut_back, error);
}

enum kl_status kl_log_truncate_and_keep(struct kl_log *log, int64_t offset, struct kl_error *error)
{
    return run_frozen(log, offset, truncate_and_keep, error);
}

enum kl_status kl_log_truncate_fully(struct kl_log *log, int64_t offset, struct kl_error *error)
{
    KL_INFO(STORAGE, "emptying %s, which goes on from offset %" PRId64, log->name.data, offset);
    return run_frozen(log, offset, kl_log_truncate_fully_locked, error);
}

/* The segment is created last. Without one, loading discards the epochs and the snapshot, and gives
 * an empty log at the log start offset. Consumes producers. */
static enum kl_status restart_after_remote(struct kl_log *log,
                                           const struct kl_remote_log_state *state,
                                           struct kl_producer_table *producers,
                                           struct kl_error *error)
{
    enum kl_status status = remove_all_files(log, state->start_offset, error);
    struct kl_buf snapshot = { 0 };
    kl_producer_table_encode(producers, &snapshot);
    use_producers(log, producers);
    if (status == KL_OK) {
        status = kl_log_write_snapshot(log, state->offset, kl_buf_bytes(&snapshot), true, error);
    }
    kl_buf_fini(&snapshot);
    KL_TRY(status);

    pthread_mutex_lock(&log->mutex);
    log->start = log->local_start = log->high_watermark = log->end = state->start_offset;
    KL_EACH(start, state->epochs.starts) {
        if (start->offset < state->offset) {
            kl_epoch_cache_assign(&log->epochs, start->epoch, start->offset);
        }
    }
    kl_epoch_cache_truncate_from_start(&log->epochs, state->start_offset);
    log->epochs.is_dirty = true;
    pthread_mutex_unlock(&log->mutex);
    KL_TRY(kl_log_write_epochs(log, true, error));
    KL_TRY(write_checkpoints(log, BIT(START), error));
    KL_TRY(start_at(log, state->start_offset, state->offset, error));
    return write_checkpoints(log, BIT(RECOVERY_POINT) | BIT(HIGH_WATERMARK), error);
}

static enum kl_status start_after_remote(struct kl_log *log,
                                         const struct kl_remote_log_state *state,
                                         struct kl_error *error)
{
    KL_TRY(kl_log_check_usable(log, error));
    if (!kl_log_is_tiered(log)) {
        return kl_fail(error, KL_INVALID, "%s is not tiered", log->name.data);
    }
    if (state->start_offset < 0 || state->start_offset > state->offset) {
        return kl_fail(error, KL_INVALID,
                       "%s cannot start at offset %" PRId64 " and end at %" PRId64, log->name.data,
                       state->start_offset, state->offset);
    }
    struct kl_producer_table *producers;
    if (kl_remote_log_state_producers(log, state, &producers, error) != KL_OK) {
        return KL_INVALID;
    }
    KL_INFO(STORAGE, "emptying %s, which goes on from offset %" PRId64 ", after the remote tier",
            log->name.data, state->offset);
    return kl_log_dir_report(
        log->dir, fail_as_io_error(restart_after_remote(log, state, producers, error)), error);
}

enum kl_status kl_log_start_after_remote(struct kl_log *log,
                                         const struct kl_remote_log_state *state,
                                         struct kl_error *error)
{
    struct kl_error own_error;
    pthread_mutex_lock(&log->sync_mutex);
    kl_log_freeze(log);
    const enum kl_status status = start_after_remote(log, state, error ? error : &own_error);
    kl_log_unfreeze(log);
    pthread_mutex_unlock(&log->sync_mutex);
    return status;
}

static enum kl_status keep_and_cut(struct kl_log *log, int64_t offset, struct kl_error *error)
{
    /* Retention may have deleted the damaged segment meanwhile. */
    if (kl_log_first_damaged_offset(log) != offset) {
        return KL_CANCELLED;
    }
    KL_TRY(kl_log_link_damaged_segments(log, kl_log_segment_index(log, offset), error));
    return cut_back(log, offset, error);
}

enum kl_status kl_log_set_damaged_aside(struct kl_log *log, struct kl_error *error)
{
    const int64_t offset = kl_log_first_damaged_offset(log);
    return offset < 0 ? KL_OK : run_frozen(log, offset, keep_and_cut, error);
}
