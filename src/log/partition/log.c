/* Creates, closes and frees a log, and keeps its segment list, offsets and leader epochs. */
#include <inttypes.h>
#include <limits.h>

#include "klamm/log/name.h"
#include "partition/internal.h"

struct kl_log *kl_log_new(struct kl_log_dir *dir, struct kl_str topic, int32_t partition)
{
    struct kl_log *log = KL_NEW(struct kl_log);
    kl_ref_init(&log->ref);
    log->name = kl_str_dup(kl_str_from(kl_log_name_format(topic, partition).text));
    log->identity = (struct kl_log_identity){
        .topic = kl_str_dup(topic),
        .partition = partition,
        .dir_index = kl_log_dir_index(dir),
        .path = kl_format("%s/%s", kl_log_dir_path(dir), log->name.data),
    };
    log->manager = kl_log_dir_manager(dir);
    log->dir = dir;
    pthread_mutex_init(&log->sync_mutex, NULL);
    pthread_mutex_init(&log->layout_mutex, NULL);
    pthread_mutex_init(&log->mutex, NULL);
    pthread_cond_init(&log->is_published, NULL);
    log->config = kl_log_config_default();
    log->producers = kl_producer_table_new(kl_log_manager_producer_budget(kl_log_dir_manager(dir)));
    log->fence_epoch = -1;
    log->loaded_start = -1;
    log->copied_end = (struct kl_epoch_offset){ -1, -1 };
    log->suspect_offset = -1;
    log->requested_roll_offset = -1;
    log->requested_start_offset = -1;
    log->tombstone_hold_offset = INT64_MAX;
    log->last_horizon_ms = INT64_MAX;
    log->lowest_held_offset = INT64_MAX;
    return log;
}

void kl_log_retain(struct kl_log *log)
{
    kl_ref_acquire(&log->ref);
}

void kl_log_release(struct kl_log *log)
{
    if (!log || !kl_ref_release(&log->ref)) {
        return;
    }
    /* Take the mutex, because cache eviction may use the segments' open files until they are
     * cleared. */
    pthread_mutex_lock(&log->mutex);
    kl_log_replace_segments(log, 0, log->segments.count, NULL);
    pthread_mutex_unlock(&log->mutex);

    KL_VEC_FINI(&log->segments);
    KL_VEC_FINI(&log->snapshots);
    KL_VEC_FINI(&log->unchecked);
    kl_producer_table_free(log->producers);
    kl_epoch_cache_fini(&log->epochs);
    pthread_cond_destroy(&log->is_published);
    pthread_mutex_destroy(&log->mutex);
    pthread_mutex_destroy(&log->layout_mutex);
    pthread_mutex_destroy(&log->sync_mutex);
    kl_str_free(kl_str_from(log->identity.path));
    KL_EACH(path, log->old_paths) {
        free(*path);
    }
    KL_VEC_FINI(&log->old_paths);
    kl_str_free(log->identity.topic);
    kl_str_free(log->name);
    free(log);
}

void kl_log_close(struct kl_log *log)
{
    pthread_mutex_lock(&log->sync_mutex);
    kl_log_freeze(log);
    pthread_mutex_lock(&log->mutex);
    atomic_store(&log->is_closed, true);
    pthread_mutex_unlock(&log->mutex);
    kl_log_unfreeze(log);
    pthread_mutex_unlock(&log->sync_mutex);
}

void kl_log_close_files(struct kl_log *log)
{
    pthread_mutex_lock(&log->mutex);
    KL_EACH(segment, log->segments) {
        kl_segment_close_files(*segment);
    }
    pthread_mutex_unlock(&log->mutex);
}

enum kl_status kl_log_check_usable(const struct kl_log *log, struct kl_error *error)
{
    if (KL_UNLIKELY(atomic_load_explicit(&log->is_closed, memory_order_relaxed))) {
        return kl_fail(error, KL_CLOSED, "the log of %s is closed", log->name.data);
    }
    if (KL_UNLIKELY(kl_log_dir_is_offline(log->dir))) {
        return kl_fail(error, KL_IO, "the log directory %s is offline", kl_log_dir_path(log->dir));
    }
    return KL_OK;
}

enum kl_status kl_log_health(const struct kl_log *log)
{
    KL_TRY(kl_log_check_usable(log, NULL));
    return kl_log_dir_is_full(log->dir) ? KL_NO_SPACE : KL_OK;
}

bool kl_log_is_stalled(const struct kl_log *log)
{
    return kl_log_dir_is_stalled(log->dir);
}

bool kl_log_is_slow(const struct kl_log *log)
{
    return kl_log_dir_is_slow(log->dir);
}

bool kl_log_try_claim(struct kl_log *log, const struct kl_log_dir *dir)
{
    if (atomic_exchange(&log->is_claimed, true)) {
        return false;
    }
    if (log->dir != dir) {
        kl_log_unclaim(log);
        return false;
    }
    return true;
}

void kl_log_unclaim(struct kl_log *log)
{
    atomic_store(&log->is_claimed, false);
}

enum kl_status kl_log_report(struct kl_log *log, enum kl_status status,
                             const struct kl_error *error)
{
    return kl_log_dir_report(log->dir, status, error);
}

void kl_log_pause_appends(struct kl_log *log)
{
    log->state = KL_LOG_APPENDS_PAUSED;
    while (log->has_reserved) {
        pthread_cond_wait(&log->is_published, &log->mutex);
    }
}

void kl_log_freeze(struct kl_log *log)
{
    pthread_mutex_lock(&log->layout_mutex);
    pthread_mutex_lock(&log->mutex);
    kl_log_pause_appends(log);
    log->state = KL_LOG_FROZEN;
    pthread_mutex_unlock(&log->mutex);
}

void kl_log_unfreeze(struct kl_log *log)
{
    pthread_mutex_lock(&log->mutex);
    log->state = KL_LOG_SERVING;
    pthread_mutex_unlock(&log->mutex);
    pthread_mutex_unlock(&log->layout_mutex);
}

size_t kl_log_segment_index(const struct kl_log *log, int64_t offset)
{
    size_t low = 0;
    size_t high = log->segments.count - 1;
    if (log->segments.items[high]->base_offset <= offset) {
        return high;
    }
    while (high - low > 1) {
        const size_t middle = low + (high - low) / 2;
        if (log->segments.items[middle]->base_offset <= offset) {
            low = middle;
        } else {
            high = middle;
        }
    }
    return low;
}

struct kl_segment *kl_log_find_segment(const struct kl_log *log, int64_t base_offset)
{
    struct kl_segment *segment = log->segments.items[kl_log_segment_index(log, base_offset)];
    return segment->base_offset == base_offset ? segment : NULL;
}

void kl_log_replace_segments(struct kl_log *log, size_t index, size_t count,
                             struct kl_segment *replacement)
{
    if (count == 0) {
        return;
    }
    struct kl_segment **items = log->segments.items;
    for (size_t i = index; i < index + count; i++) {
        log->size_bytes -= items[i]->size;
        kl_segment_free(items[i]);
    }
    size_t to = index;
    if (replacement) {
        log->size_bytes += replacement->size;
        items[to++] = replacement;
    }
    for (size_t from = index + count; from < log->segments.count; from++) {
        items[to++] = items[from];
    }
    log->segments.count = to;
}

const struct kl_log_identity *kl_log_identity(const struct kl_log *log)
{
    return &log->identity;
}

struct kl_executor *kl_log_executor(const struct kl_log *log, enum kl_disk_work work)
{
    return kl_log_dir_executor(log->dir, work);
}

static int64_t start_to_checkpoint(const struct kl_log *log)
{
    return log->loaded_start >= 0 ? KL_MIN(log->loaded_start, log->start) : log->start;
}

void kl_log_trim_epochs(struct kl_log *log)
{
    kl_epoch_cache_truncate_from_start(
        &log->epochs, KL_MIN(start_to_checkpoint(log), log->segments.items[0]->base_offset));
}

/* Sets the log start offset according to whether the log is tiered. A rollback of the metadata can
 * turn tiering off unasked, so the earlier start may be kept for when it is turned on again. */
static void settle_start(struct kl_log *log, bool keeps_start)
{
    const int64_t checkpointed = start_to_checkpoint(log);
    log->start = log->config.is_tiered ? checkpointed : log->local_start;
    log->loaded_start = keeps_start && checkpointed < log->start ? checkpointed : -1;
    if (!log->config.is_tiered) {
        log->copied_end = (struct kl_epoch_offset){ -1, -1 };
    }
    if (start_to_checkpoint(log) != checkpointed) {
        kl_log_dir_mark_checkpoint_stale(log->dir, KL_CHECKPOINT_START);
    }
    /* A log that is being created has no segment, and a frozen one may be replacing them. */
    if (log->segments.count > 0 && log->state != KL_LOG_FROZEN) {
        kl_log_trim_epochs(log);
    }
}

/* A loaded log has keeps_remote_start set if the checkpoint has an entry for it. Without one, its
 * start of 0 shows nothing, because Kafka writes none for most untiered logs. Leader epochs below
 * the local start then show that it was tiered. */
static bool may_have_remote_records(const struct kl_log *log)
{
    return log->config.is_tiered || log->config.keeps_remote_start ||
           (log->epochs.starts.count > 0 && log->segments.count > 0 &&
            log->epochs.starts.items[0].offset < log->segments.items[0]->base_offset);
}

void kl_log_configure(struct kl_log *log, const struct kl_log_config *config)
{
    pthread_mutex_lock(&log->mutex);
    const bool is_unsettled = log->loaded_start >= 0 || log->config.is_tiered != config->is_tiered;
    const bool keeps_start = config->keeps_remote_start && may_have_remote_records(log);
    log->config = *config;
    if (is_unsettled) {
        settle_start(log, keeps_start);
    }
    log->is_uncleanable = false;
    pthread_mutex_unlock(&log->mutex);

    kl_log_manager_on_log_configured(log->manager, config);
}

struct kl_log_offsets kl_log_offsets_locked(const struct kl_log *log)
{
    const int64_t unstable = kl_producer_table_first_unstable(log->producers);
    const int64_t last_stable = KL_MIN(unstable, log->high_watermark);
    return (struct kl_log_offsets){
        .start = log->start,
        .last_stable = KL_MAX(last_stable, log->start),
        .high_watermark = log->high_watermark,
        .end = log->end,
        .synced = log->synced,
        .local_start = log->local_start,
        .kept_start = start_to_checkpoint(log),
    };
}

struct kl_log_offsets kl_log_offsets(struct kl_log *log)
{
    pthread_mutex_lock(&log->mutex);
    const struct kl_log_offsets offsets = kl_log_offsets_locked(log);
    pthread_mutex_unlock(&log->mutex);
    return offsets;
}

struct kl_log_stats kl_log_stats(struct kl_log *log)
{
    pthread_mutex_lock(&log->mutex);
    const struct kl_log_stats stats = {
        .size_bytes = log->size_bytes,
        .segment_count = log->segments.count,
        .producer_count = log->producers->by_id.count,
        .is_uncleanable = log->is_uncleanable,
    };
    pthread_mutex_unlock(&log->mutex);
    return stats;
}

static bool move_high_watermark(struct kl_log *log, int64_t offset, bool may_lower)
{
    pthread_mutex_lock(&log->mutex);
    offset = KL_MIN(offset, log->end);
    offset = KL_MAX(offset, may_lower ? log->local_start : log->high_watermark);
    const bool moved = offset != log->high_watermark;
    if (moved) {
        log->high_watermark = offset;
        kl_producer_table_set_high_watermark(log->producers, offset);
        if (!log->is_metadata) {
            kl_log_dir_mark_checkpoint_stale(log->dir, KL_CHECKPOINT_HIGH_WATERMARK);
        }
    }
    pthread_mutex_unlock(&log->mutex);
    return moved;
}

bool kl_log_raise_high_watermark(struct kl_log *log, int64_t offset)
{
    return move_high_watermark(log, offset, false);
}

void kl_log_set_high_watermark(struct kl_log *log, int64_t offset)
{
    move_high_watermark(log, offset, true);
}

bool kl_log_raise_start_locked(struct kl_log *log, int64_t offset)
{
    offset = KL_MIN(offset, log->high_watermark);
    if (offset <= start_to_checkpoint(log)) {
        return false;
    }
    log->start = KL_MAX(log->start, offset);
    log->local_start = KL_MAX(log->local_start, offset);
    log->loaded_start = offset < log->start ? offset : -1;
    if (!log->is_metadata) {
        kl_log_dir_mark_checkpoint_stale(log->dir, KL_CHECKPOINT_START);
    }
    return true;
}

bool kl_log_raise_start(struct kl_log *log, int64_t offset)
{
    pthread_mutex_lock(&log->mutex);
    const bool moved = kl_log_raise_start_locked(log, offset);
    pthread_mutex_unlock(&log->mutex);
    return moved;
}

void kl_log_hold_tombstones(struct kl_log *log, int64_t offset)
{
    pthread_mutex_lock(&log->mutex);
    log->tombstone_hold_offset = offset;
    pthread_mutex_unlock(&log->mutex);
}

int64_t kl_log_become_leader(struct kl_log *log, int32_t epoch)
{
    pthread_mutex_lock(&log->mutex);
    log->fence_epoch = KL_MAX(log->fence_epoch, epoch);
    log->requested_start_offset = -1;
    if (epoch > kl_epoch_cache_latest(&log->epochs).epoch) {
        KL_ASSERT(!log->has_reserved);
        kl_epoch_cache_assign(&log->epochs, epoch, log->end);
    }
    const struct kl_epoch_offset latest = kl_epoch_cache_latest(&log->epochs);
    const int64_t start =
        latest.epoch == epoch && epoch >= 0 ? KL_MAX(latest.offset, log->start) : log->end;
    pthread_mutex_unlock(&log->mutex);
    return start;
}

void kl_log_become_follower(struct kl_log *log, int32_t epoch)
{
    pthread_mutex_lock(&log->mutex);
    log->fence_epoch = KL_MAX(log->fence_epoch, epoch);
    pthread_mutex_unlock(&log->mutex);
}

int32_t kl_log_latest_epoch(struct kl_log *log)
{
    pthread_mutex_lock(&log->mutex);
    const int32_t epoch = kl_epoch_cache_latest(&log->epochs).epoch;
    pthread_mutex_unlock(&log->mutex);
    return epoch;
}

int32_t kl_log_epoch_at(struct kl_log *log, int64_t offset)
{
    pthread_mutex_lock(&log->mutex);
    const int32_t epoch = offset >= log->start ? kl_epoch_cache_at(&log->epochs, offset) : -1;
    pthread_mutex_unlock(&log->mutex);
    return epoch;
}

struct kl_epoch_offset kl_log_epoch_end(struct kl_log *log, int32_t epoch)
{
    pthread_mutex_lock(&log->mutex);
    struct kl_epoch_offset end = kl_epoch_cache_end_of(&log->epochs, epoch, log->end);
    /* The epoch cache keeps entries back to the first segment, because a crash can undo an increase
     * of the log start offset. So clamp the answer to the log start offset. */
    if (end.offset >= 0 && end.offset <= log->start) {
        end = (struct kl_epoch_offset){ epoch, log->start };
    }
    pthread_mutex_unlock(&log->mutex);
    return end;
}

int64_t kl_log_checkpoint_offset(struct kl_log *log, enum kl_checkpoint checkpoint)
{
    pthread_mutex_lock(&log->mutex);
    const int64_t offsets[KL_CHECKPOINT_COUNT] = {
        [KL_CHECKPOINT_RECOVERY_POINT] = log->recovery_point,
        [KL_CHECKPOINT_HIGH_WATERMARK] = log->high_watermark,
        [KL_CHECKPOINT_START] = start_to_checkpoint(log),
        [KL_CHECKPOINT_CLEANER] = log->first_dirty_offset,
    };
    pthread_mutex_unlock(&log->mutex);
    return offsets[checkpoint];
}

struct kl_path kl_log_suffixed_path(const struct kl_log *log, const struct kl_log_dir *dir,
                                    const char *ending)
{
    struct kl_buf suffix = { 0 };
    kl_buf_printf(&suffix, "-%" PRId32 ".", log->identity.partition);
    const struct kl_uuid unique = kl_uuid_random();
    for (size_t i = 0; i < sizeof(unique.bytes); i++) {
        kl_buf_printf(&suffix, "%02x", unique.bytes[i]);
    }
    kl_buf_printf(&suffix, "%s", ending);
    const struct kl_str topic = { log->identity.topic.data,
                                  KL_MIN(log->identity.topic.size, NAME_MAX - suffix.size) };
    const struct kl_path path = kl_path_of("%s/%.*s%.*s", kl_log_dir_path(dir), KL_STR_ARG(topic),
                                           KL_STR_ARG(kl_buf_str(&suffix)));
    kl_buf_fini(&suffix);
    return path;
}

struct kl_str kl_log_name(const struct kl_log *log)
{
    return log->name;
}

struct kl_log_manager *kl_log_manager_of(const struct kl_log *log)
{
    return log->manager;
}

struct kl_log_dir *kl_log_dir_of(const struct kl_log *log)
{
    return log->dir;
}

bool kl_log_is_closed(const struct kl_log *log)
{
    return atomic_load(&log->is_closed);
}
