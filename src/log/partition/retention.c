/* Deletes segments from the start of a log, for retention.ms, retention.bytes and DeleteRecords.
 *
 * A tiered log's total retention is enforced in the remote tier, which raises the log start offset.
 * Here it loses the segments below that offset, and the copied segments that are past
 * local.retention.ms or local.retention.bytes. Deleting those leaves the log start offset as it is.
 */
#include <inttypes.h>

#include "klamm/base/clock.h"
#include "klamm/base/logging.h"
#include "klamm/log/delete_records.h"
#include "klamm/metrics/metrics.h"
#include "partition/internal.h"
#include "partition/keep_truncated.h"

KL_METRIC(deleted_bytes, "klamm_log_deleted_bytes_total", KL_COUNTER,
          .help = "Bytes of segments that retention or DeleteRecords removed.");

struct expiry {
    size_t count; /* The number of segments to delete, starting with the oldest. */
    const char *reason;
};

static const char *past_total_retention(const struct kl_log *log, const struct kl_segment *segment,
                                        int64_t kept_bytes, int64_t now_ms)
{
    const struct kl_log_config *config = &log->config;
    if (!config->cleanup_delete || log->is_metadata) {
        return NULL;
    }
    if (config->retention_bytes >= 0 && kept_bytes - segment->size >= config->retention_bytes) {
        return "retention.bytes";
    }
    if (config->retention_ms >= 0 &&
        now_ms - kl_segment_newest_ms(segment) > config->retention_ms) {
        return "retention.ms";
    }
    return NULL;
}

static const char *past_local_retention(const struct kl_log *log, const struct kl_segment *segment,
                                        int64_t kept_bytes, int64_t now_ms)
{
    const struct kl_log_config *config = &log->config;
    if (config->local_retention_bytes >= 0 &&
        kept_bytes - segment->size >= config->local_retention_bytes) {
        return "local.retention.bytes";
    }
    /* A record with a timestamp in the future must not keep its segment on the disk. */
    const int64_t newest_ms = KL_MIN(kl_segment_newest_ms(segment), segment->modified_ms);
    if (config->local_retention_ms >= 0 && now_ms - newest_ms > config->local_retention_ms) {
        return "local.retention.ms";
    }
    return NULL;
}

/* Whether the segment's records stay in the log, in the remote tier, when it is deleted. */
static bool is_kept_remotely(const struct kl_log *log, size_t index)
{
    return log->config.is_tiered && kl_log_segment_end(log, index) <= log->copied_end.offset;
}

/* Whether the segment, or a later one, is damaged here and has a copy. Deleting the segments up to
 * that one makes reads use the copy, whose checksums were verified. */
static bool precedes_copied_damage(const struct kl_log *log, size_t index)
{
    for (; log->had_damaged_segment && index < log->segments.count && is_kept_remotely(log, index);
         index++) {
        if (log->segments.items[index]->has_damaged_batch) {
            return true;
        }
    }
    return false;
}

static const char *reason_to_delete(const struct kl_log *log, size_t index, int64_t kept_bytes,
                                    int64_t now_ms)
{
    const struct kl_segment *segment = log->segments.items[index];
    const int64_t end = kl_log_segment_end(log, index);
    /* The log start offset must not pass the high watermark, or replicas could lose committed
     * records. */
    if (end > log->high_watermark || end == segment->base_offset) {
        return NULL;
    }
    if (end <= log->start) {
        return "the log's start";
    }
    if (precedes_copied_damage(log, index)) {
        return "damage to a segment that is also in the remote tier";
    }
    if (is_kept_remotely(log, index)) {
        const char *reason = past_local_retention(log, segment, kept_bytes, now_ms);
        /* Producers are refused while the disk is full, so each pass frees a closed segment. */
        const bool frees_disk =
            index == 0 && log->segments.count > 1 && kl_log_dir_is_full(log->dir);
        return !reason && frees_disk ? "a full disk" : reason;
    }
    /* With remote.log.copy.disable, a segment that was never copied expires as in any log. That
     * raises the log start offset, so the remote records before it must have expired first. */
    const bool awaits_remote_tier =
        log->config.is_tiered && (!log->config.is_copy_disabled || log->start < log->local_start);
    return awaits_remote_tier ? NULL : past_total_retention(log, segment, kept_bytes, now_ms);
}

/* Whether the active segment of a tiered log is past local retention, and must be closed so that it
 * can be copied. */
static bool is_active_overdue(const struct kl_log *log, int64_t now_ms)
{
    const struct kl_segment *active = kl_log_active_segment(log);
    return log->config.is_tiered && !log->config.is_copy_disabled && active->size > 0 &&
           past_local_retention(log, active, active->size, now_ms);
}

/* Hold the mutex and sync_mutex. Holding sync_mutex keeps other threads from freezing the log. */
static struct expiry find_expired(const struct kl_log *log, size_t max_count, int64_t now_ms)
{
    struct expiry expiry = { 0 };
    int64_t kept_bytes = log->size_bytes;
    for (; expiry.count < max_count; expiry.count++) {
        const char *reason = reason_to_delete(log, expiry.count, kept_bytes, now_ms);
        if (!reason) {
            break;
        }
        expiry.reason = reason;
        kept_bytes -= log->segments.items[expiry.count]->size;
    }
    return expiry;
}

/* Deletes the oldest segment. Its .log is durably removed before its indexes and before the next
 * segment, so that a crash leaves neither a gap in the log nor a segment without its transaction
 * index. KL_CANCELLED if it is no longer due, as after a change of the config or the copied end. */
static enum kl_status delete_oldest(struct kl_log *log, int64_t now_ms, struct kl_error *error)
{
    pthread_mutex_lock(&log->layout_mutex);
    pthread_mutex_lock(&log->mutex);
    if (!reason_to_delete(log, 0, log->size_bytes, now_ms)) {
        pthread_mutex_unlock(&log->mutex);
        pthread_mutex_unlock(&log->layout_mutex);
        return KL_CANCELLED;
    }
    const int64_t base_offset = log->segments.items[0]->base_offset;
    const int64_t end = kl_log_segment_end(log, 0);
    if (!is_kept_remotely(log, 0)) {
        kl_log_raise_start_locked(log, end);
    }
    log->local_start = KL_MAX(log->local_start, end);
    kl_metric_add(&deleted_bytes, log->segments.items[0]->size);
    kl_log_replace_segments(log, 0, 1, NULL);
    kl_log_trim_epochs(log);
    const int64_t due_ms = kl_deadline_ms(now_ms, log->config.file_delete_delay_ms);
    pthread_mutex_unlock(&log->mutex);
    pthread_mutex_unlock(&log->layout_mutex);

    KL_TRY(kl_log_delete_files_later(log, base_offset, KL_SEGMENT_LOG_MASK, due_ms, error));
    KL_TRY(kl_dir_sync(log->identity.path, error));
    return kl_log_delete_files_later(log, base_offset, KL_INDEXES_MASK, due_ms, error);
}

/* Deletes expired segments, but only below the recovery point. A segment after it has no producer
 * snapshot at its end yet, so its batches are the only durable record of their producers. With
 * includes_unflushed, one such segment may be deleted too. */
static enum kl_status delete_expired(struct kl_log *log, bool includes_unflushed, int64_t now_ms,
                                     struct kl_error *error)
{
    pthread_mutex_lock(&log->mutex);
    const size_t max_count = kl_log_segment_index(log, log->recovery_point) + includes_unflushed;
    const struct expiry expiry =
        find_expired(log, KL_MIN(max_count, log->segments.count - 1), now_ms);
    pthread_mutex_unlock(&log->mutex);
    size_t deleted_count = 0;
    for (; deleted_count < expiry.count; deleted_count++) {
        const enum kl_status status = delete_oldest(log, now_ms, error);
        if (status == KL_CANCELLED) {
            break;
        }
        KL_TRY(status);
    }
    if (deleted_count == 0) {
        return KL_OK;
    }
    pthread_mutex_lock(&log->mutex);
    const int64_t first_offset = log->segments.items[0]->base_offset;
    pthread_mutex_unlock(&log->mutex);
    KL_INFO(STORAGE, "deleted %zu segments of %s below offset %" PRId64 ", because of %s",
            deleted_count, log->name.data, first_offset, expiry.reason);
    return kl_log_remove_snapshots(log, -1, first_offset - 1, false, error);
}

/* Flushes the rolled segments. The next segment and its producer snapshot must be on disk before
 * older segments are deleted. */
static enum kl_status flush_rolled(struct kl_log *log, bool needs_roll, struct kl_error *error)
{
    KL_TRY(needs_roll ? kl_log_roll(log, error) : KL_OK);
    KL_TRY(kl_log_advance_recovery_point(log, KL_FLUSH_ROLLED, error));
    /* If the new segment starts exactly at the recovery point, nothing was flushed above, but its
     * file name must still be made durable. */
    return kl_log_sync_dir(log, error);
}

/* Whether the first segment has expired, and the producer snapshot at its end is not yet
 * written. A segment that stays in the remote tier does not count, because its leader epochs may
 * not be on disk either. */
static bool is_first_expired_and_unflushed(struct kl_log *log, int64_t now_ms)
{
    pthread_mutex_lock(&log->mutex);
    const bool result = log->segments.count > 1 &&
                        log->recovery_point < log->segments.items[1]->base_offset &&
                        find_expired(log, 1, now_ms).count == 1 &&
                        (kl_log_segment_end(log, 0) <= log->start || !is_kept_remotely(log, 0));
    pthread_mutex_unlock(&log->mutex);
    return result;
}

/* Frees disk space by deleting the first segment's offset and time indexes. After a crash, recovery
 * rebuilds them from the batches. */
static enum kl_status drop_offset_and_time_indexes(struct kl_log *log, struct kl_error *error)
{
    kl_log_freeze(log);
    pthread_mutex_lock(&log->mutex);
    struct kl_segment *segment = log->segments.items[0];
    /* Raise the log start offset past the segment. Its records have expired, and reading them would
     * be slow without the indexes. */
    kl_log_raise_start_locked(log, kl_log_segment_end(log, 0));
    for (enum kl_file_type type = KL_OFFSET_INDEX; type <= KL_TIME_INDEX; type++) {
        kl_file_cache_clear(&segment->handles[type]);
        kl_buf_fini(&segment->indexes[type].tail);
        segment->indexes[type] = (struct kl_index){ .is_missing = true };
    }
    pthread_mutex_unlock(&log->mutex);
    const enum kl_status status =
        kl_segment_remove_files(log->identity.path, segment->base_offset,
                                1U << KL_OFFSET_INDEX | 1U << KL_TIME_INDEX, "", error);
    kl_log_unfreeze(log);
    return status;
}

/* Frees space from an expired first segment whose producer snapshot is not yet written. Deletes the
 * segment if a crash before the snapshot is written would lose no producer state. Otherwise deletes
 * only its offset and time indexes. */
static enum kl_status make_room_from_unflushed(struct kl_log *log, int64_t now_ms,
                                               struct kl_error *error)
{
    if (!is_first_expired_and_unflushed(log, now_ms)) {
        return KL_OK;
    }
    pthread_mutex_lock(&log->mutex);
    const bool has_producers =
        kl_producer_table_needs_records_below(log->producers, kl_log_segment_end(log, 0));
    pthread_mutex_unlock(&log->mutex);
    return has_producers ? drop_offset_and_time_indexes(log, error)
                         : delete_expired(log, true, now_ms, error);
}

/* Retries flush_rolled on a full disk, where deletion is most urgent. Before each retry it frees
 * space: first by deleting flushed expired segments, then the .reserve file, and last from the
 * unflushed first segment. */
static enum kl_status flush_on_full_disk(struct kl_log *log, bool needs_roll, int64_t now_ms,
                                         struct kl_error *error)
{
    enum {
        FLUSHED_SEGMENTS,
        RESERVE,
        UNFLUSHED_SEGMENT
    };
    enum kl_status status = kl_log_dir_report(log->dir, KL_NO_SPACE, error);
    for (int source = FLUSHED_SEGMENTS; status == KL_NO_SPACE && source <= UNFLUSHED_SEGMENT;
         source++) {
        if (source == RESERVE) {
            kl_log_dir_release_reserve(log->dir);
        } else {
            KL_TRY(source == FLUSHED_SEGMENTS ? delete_expired(log, false, now_ms, error)
                                              : make_room_from_unflushed(log, now_ms, error));
            kl_log_dir_run_deletions(log->dir, INT64_MAX);
        }
        status = flush_rolled(log, needs_roll, error);
    }
    if (status == KL_NO_SPACE && is_first_expired_and_unflushed(log, now_ms)) {
        KL_LOG_LIMITED(STORAGE, WARN,
                       "keeping an expired segment of %s until there is room for the snapshot of "
                       "its producers",
                       log->name.data);
    }
    return status == KL_NO_SPACE ? KL_OK : status;
}

static enum kl_status apply(struct kl_log *log, int64_t now_ms, struct kl_error *error)
{
    KL_TRY(kl_log_check_usable(log, error));
    KL_TRY(kl_log_expire_truncated(log, now_ms, error));
    pthread_mutex_lock(&log->mutex);
    const size_t segment_count = log->segments.count;
    const size_t expired_count = find_expired(log, segment_count, now_ms).count;
    const bool needs_roll = expired_count == segment_count ||
                            (expired_count + 1 == segment_count && is_active_overdue(log, now_ms));
    const bool has_unflushed = log->recovery_point < kl_log_active_segment(log)->base_offset;
    pthread_mutex_unlock(&log->mutex);
    /* Go on if there are unflushed segments, even if none has expired. A worker thread normally
     * flushes them, but may have failed for lack of space or file descriptors. */
    if (expired_count == 0 && !has_unflushed && !needs_roll) {
        return KL_OK;
    }
    enum kl_status status = flush_rolled(log, needs_roll, error);
    if (status == KL_NO_SPACE) {
        status = expired_count > 0 ? flush_on_full_disk(log, needs_roll, now_ms, error) : KL_OK;
    }
    return status == KL_OK ? delete_expired(log, false, now_ms, error) : status;
}

enum kl_status kl_log_apply_retention(struct kl_log *log, int64_t now_ms, struct kl_error *error)
{
    pthread_mutex_lock(&log->sync_mutex);
    const enum kl_status status = apply(log, now_ms, error);
    pthread_mutex_unlock(&log->sync_mutex);
    return kl_log_dir_report(log->dir, status, error);
}

static enum kl_status delete_before(struct kl_log *log, int64_t offset, bool frees_segments,
                                    struct kl_error *error)
{
    struct kl_error own_error;
    error = error ? error : &own_error;
    KL_TRY(kl_log_check_usable(log, error));
    pthread_mutex_lock(&log->mutex);
    const int64_t high_watermark = log->high_watermark;
    if (offset <= high_watermark) {
        kl_log_raise_start_locked(log, offset);
    }
    pthread_mutex_unlock(&log->mutex);
    if (offset > high_watermark) {
        return kl_fail(error, KL_INVALID,
                       "offset %" PRId64 " is above the high watermark of %s, which is %" PRId64,
                       offset, log->name.data, high_watermark);
    }

    /* Delete the segments first, because on a full disk that makes room for the checkpoint. */
    if (frees_segments) {
        const int64_t now_ms = kl_wall_ms();
        KL_TRY(kl_log_apply_retention(log, now_ms, error));
        kl_log_dir_run_deletions(log->dir, now_ms);
    }
    if (log->is_metadata) {
        return KL_OK;
    }
    const unsigned start = 1U << KL_CHECKPOINT_START;
    const enum kl_status status = kl_log_dir_write_checkpoints(log->dir, start, error);
    return status == KL_NO_SPACE && kl_log_dir_release_reserve(log->dir)
               ? kl_log_dir_write_checkpoints(log->dir, start, error)
               : status;
}

enum kl_status kl_log_delete_before(struct kl_log *log, int64_t offset, struct kl_error *error)
{
    return delete_before(log, offset, true, error);
}

enum kl_status kl_log_delete_records(struct kl_log *log, int64_t offset, struct kl_error *error)
{
    pthread_mutex_lock(&log->mutex);
    /* With the default segment.bytes, that is under 1 MiB. */
    const bool is_nearly_empty =
        log->segments.count == 1 && !log->config.is_tiered &&
        kl_log_active_segment(log)->size < log->config.segment_bytes / 1024;
    pthread_mutex_unlock(&log->mutex);
    return delete_before(log, offset, !is_nearly_empty || kl_log_dir_is_full(log->dir), error);
}
