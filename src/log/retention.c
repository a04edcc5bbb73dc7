/* Removing segments from the start of a log. */
#include <inttypes.h>

#include "klamm/base/clock.h"
#include "klamm/base/logging.h"
#include "klamm/metrics/metrics.h"
#include "log_state.h"

KL_METRIC(deleted_bytes, "klamm_log_deleted_bytes_total", KL_COUNTER,
          .help = "Bytes of segments that retention or DeleteRecords removed.");

/* Both of these take the .index first and the .log last. A crash in between then leaves a segment
 * that is rebuilt, never one that seems to have no aborted transactions. */

enum kl_status kl_log_remove_files(const char *dir, int64_t base_offset, const char *stage,
                                   struct kl_error *error)
{
    for (enum kl_part part = 0; part < KL_PART_COUNT; part++) {
        KL_TRY(kl_path_remove(kl_segment_path(dir, base_offset, part, stage).text, error));
    }
    return KL_OK;
}

enum kl_status kl_log_discard_files(struct kl_log *log, int64_t base_offset, int64_t due_ms,
                                    struct kl_error *error)
{
    for (enum kl_part part = 0; part < KL_PART_COUNT; part++) {
        const struct kl_path from = kl_segment_path(log->identity.path, base_offset, part, "");
        const struct kl_path to =
            kl_segment_path(log->identity.path, base_offset, part, ".deleted");
        const enum kl_status status = kl_path_rename(from.text, to.text, error);
        if (status == KL_OK) {
            kl_log_dir_discard(log->dir, to.text, due_ms);
        } else if (status == KL_NO_SPACE) {
            KL_TRY(kl_path_remove(from.text, error));
        } else if (status != KL_NOT_FOUND) {
            return status;
        }
    }
    return KL_OK;
}

struct expiry {
    size_t count; /* Of segments, from the oldest. */
    const char *reason;
};

static const char *reason_to_delete(const struct kl_log *log, size_t index, int64_t kept_bytes,
                                    int64_t now_ms)
{
    const struct kl_log_config *config = &log->config;
    const struct kl_segment *segment = log->segments.items[index];
    const int64_t end = kl_log_segment_end(log, index);
    /* The start never passes the high watermark, or replicas could lose committed records. */
    if (end > log->high_watermark || end == segment->base_offset) {
        return NULL;
    }
    if (end <= log->start) {
        return "the log's start";
    }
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

/* Hold the mutex and sync_mutex, which keeps the log from being frozen. */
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

/* Unless the disk is full, it stops at the recovery point: a segment may have ended since that was
 * moved, and its batches are then the only record of their producers. */
static enum kl_status delete_expired(struct kl_log *log, bool is_full, int64_t now_ms,
                                     struct kl_error *error)
{
    KL_VEC(int64_t) base_offsets = { 0 };
    pthread_mutex_lock(&log->layout_mutex);
    pthread_mutex_lock(&log->mutex);
    const size_t max_count =
        is_full ? log->segments.count - 1 : kl_log_segment_index(log, log->recovery_point);
    const struct expiry expiry = find_expired(log, max_count, now_ms);
    for (size_t i = 0; i < expiry.count; i++) {
        KL_VEC_PUSH(&base_offsets, log->segments.items[i]->base_offset);
    }
    const int64_t size_before = log->size_bytes;
    kl_log_replace_segments(log, 0, expiry.count, NULL);
    const int64_t freed_bytes = size_before - log->size_bytes;
    const int64_t first_offset = log->segments.items[0]->base_offset;
    kl_log_raise_start_locked(log, first_offset);
    kl_epochs_drop_before(&log->epochs, first_offset);
    const int64_t due_ms = kl_deadline_ms(now_ms, log->config.file_delete_delay_ms);
    pthread_mutex_unlock(&log->mutex);

    enum kl_status status = KL_OK;
    KL_EACH(base_offset, base_offsets) {
        status = status == KL_OK ? kl_log_discard_files(log, *base_offset, due_ms, error) : status;
    }
    pthread_mutex_unlock(&log->layout_mutex);
    KL_VEC_FINI(&base_offsets);
    if (status != KL_OK || expiry.count == 0) {
        return status;
    }
    KL_INFO(STORAGE, "deleted %zu segments of %s below offset %" PRId64 ", because of %s",
            expiry.count, log->name.data, first_offset, expiry.reason);
    kl_metric_add(&deleted_bytes, freed_bytes);
    return kl_log_remove_snapshots(log, -1, first_offset - 1, false, error);
}

static enum kl_status apply(struct kl_log *log, int64_t now_ms, struct kl_error *error)
{
    KL_TRY(kl_log_check_usable(log, error));
    pthread_mutex_lock(&log->mutex);
    const size_t segment_count = log->segments.count;
    const size_t expired_count = find_expired(log, segment_count, now_ms).count;
    const bool has_unsecured = log->recovery_point < kl_log_active_segment(log)->base_offset;
    pthread_mutex_unlock(&log->mutex);
    /* That is normally under way, but may have failed for lack of space or descriptors. */
    if (expired_count == 0 && !has_unsecured) {
        return KL_OK;
    }
    /* The next segment, and its snapshot, must be on disk before the old ones go. A full disk may
     * allow neither, and needs the deletion most. */
    enum kl_status status = expired_count == segment_count ? kl_log_roll(log, error) : KL_OK;
    if (status == KL_OK) {
        status = kl_log_secure(log, KL_SECURE_SEALED, error);
    }
    if (status == KL_OK) {
        /* A segment that starts at the recovery point had nothing to secure but its name. */
        status = kl_log_sync_names(log, error);
    }
    const bool is_full = status == KL_NO_SPACE;
    return status == KL_OK || is_full ? delete_expired(log, is_full, now_ms, error) : status;
}

enum kl_status kl_log_apply_retention(struct kl_log *log, int64_t now_ms, struct kl_error *error)
{
    pthread_mutex_lock(&log->sync_mutex);
    const enum kl_status status = apply(log, now_ms, error);
    pthread_mutex_unlock(&log->sync_mutex);
    return kl_log_dir_report(log->dir, status, error);
}

enum kl_status kl_log_delete_before(struct kl_log *log, int64_t offset, struct kl_error *error)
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

    /* Deleting comes first, since on a full disk it makes the room for the checkpoint. */
    const int64_t now_ms = kl_wall_ms();
    KL_TRY(kl_log_apply_retention(log, now_ms, error));
    kl_log_dir_empty_trash(log->dir, now_ms);
    if (log->is_metadata) {
        return KL_OK;
    }
    return kl_log_dir_write_checkpoints(log->dir, 1U << KL_CHECKPOINT_START, error);
}
