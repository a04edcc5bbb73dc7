/* Decides which offsets of a log can be compacted, and records the progress of the cleaner. */
#include "partition/compaction.h"

#include "klamm/base/clock.h"
#include "partition/internal.h"

/* Hold the log's mutex for the next three functions. */

static bool is_compactable(const struct kl_log *log)
{
    return log->config.cleanup_compact && !log->is_uncleanable && log->state != KL_LOG_FROZEN &&
           kl_log_check_usable(log, NULL) == KL_OK;
}

static bool exceeds_max_lag(const struct kl_log *log, const struct kl_segment *segment,
                            int64_t now_ms)
{
    const int64_t since_ms =
        segment->first_timestamp >= 0 ? segment->first_timestamp : segment->modified_ms;
    return segment->size > 0 && now_ms - since_ms > log->config.max_compaction_lag_ms;
}

static bool fill_plan(struct kl_log *log, int64_t now_ms, struct kl_compaction_plan *plan)
{
    const struct kl_log_config *config = &log->config;
    const int64_t dirty_offset = KL_MAX(log->first_dirty_offset, log->local_start);
    /* Compaction stops at the last stable offset, because later transactions may be undecided. It
     * also stops at the recovery point, because recovery takes an offset gap after that for lost
     * records. */
    const int64_t last_stable = kl_log_offsets_locked(log).last_stable;
    const int64_t limit = KL_MIN(last_stable, log->recovery_point);
    int64_t end_offset = 0;
    int64_t total_bytes = 0;
    int64_t dirty_bytes = 0;
    bool is_overdue = false;
    for (size_t i = 0; i + 1 < log->segments.count && kl_log_segment_end(log, i) <= limit; i++) {
        const struct kl_segment *segment = log->segments.items[i];
        if (kl_log_segment_end(log, i) > dirty_offset) {
            if (config->min_compaction_lag_ms > 0 &&
                now_ms - kl_segment_newest_ms(segment) < config->min_compaction_lag_ms) {
                break;
            }
            dirty_bytes += segment->size;
            is_overdue |= exceeds_max_lag(log, segment, now_ms);
        }
        total_bytes += segment->size;
        end_offset = kl_log_segment_end(log, i);
    }
    if (log->last_horizon_ms == KL_UNKNOWN_HORIZON) {
        log->last_horizon_ms = kl_deadline_ms(now_ms, config->delete_retention_ms);
    }
    /* Also compact when retained tombstones have become removable. Otherwise an idle log would keep
     * its tombstones forever. */
    is_overdue |=
        log->last_horizon_ms <= now_ms || log->lowest_held_offset < log->tombstone_hold_offset;

    const double ratio = total_bytes > 0 ? (double)dirty_bytes / (double)total_bytes : 0;
    *plan = (struct kl_compaction_plan){
        .config = *config,
        .hold_offset = log->tombstone_hold_offset,
        .truncation_count = log->truncation_count,
        .dirty_offset = KL_MIN(dirty_offset, end_offset),
        .end_offset = end_offset,
        .urgency = ratio + is_overdue,
    };
    return end_offset > log->local_start &&
           (is_overdue || (dirty_bytes > 0 && ratio >= config->min_cleanable_dirty_ratio));
}

/* Rolls the active segment if it exceeds max.compaction.lag.ms (KIP-354), so that the limit holds
 * even when no append triggers a roll. */
static void roll_if_overdue(struct kl_log *log, int64_t now_ms)
{
    pthread_mutex_lock(&log->mutex);
    /* The segment must also be that old by the broker's clock. Otherwise a producer that writes old
     * timestamps would cause endless rolling and compaction. */
    const struct kl_segment *active = kl_log_active_segment(log);
    const bool is_due = is_compactable(log) && exceeds_max_lag(log, active, now_ms) &&
                        now_ms - active->started_ms > log->config.max_compaction_lag_ms;
    pthread_mutex_unlock(&log->mutex);
    struct kl_error error;
    if (is_due && kl_log_roll(log, &error) == KL_OK) {
        kl_log_flush_rolled(log, &error);
    }
}

bool kl_log_plan_compaction(struct kl_log *log, int64_t now_ms, struct kl_compaction_plan *plan)
{
    roll_if_overdue(log, now_ms);
    pthread_mutex_lock(&log->mutex);
    const bool qualifies = is_compactable(log) && fill_plan(log, now_ms, plan);
    pthread_mutex_unlock(&log->mutex);
    return qualifies;
}

bool kl_log_next_segment_group(struct kl_log *log, const struct kl_compaction_plan *plan,
                               int64_t mapped_offset, int64_t *base_offset, int64_t *end_offset)
{
    const int64_t max_entries =
        plan->config.segment_index_bytes / (int64_t)kl_file_formats[KL_TIME_INDEX].entry_bytes;
    pthread_mutex_lock(&log->sync_mutex);
    pthread_mutex_lock(&log->mutex);
    const size_t first = kl_log_segment_index(log, *base_offset);
    *end_offset = *base_offset = KL_MAX(*base_offset, log->segments.items[first]->base_offset);
    int64_t size = 0;
    int64_t entries = 0;
    for (size_t i = first; i + 1 < log->segments.count && *end_offset < mapped_offset; i++) {
        const struct kl_segment *segment = log->segments.items[i];
        size += segment->size;
        entries += kl_segment_entry_count(segment, KL_OFFSET_INDEX) + 1;
        if (i > first && (size > plan->config.segment_bytes || entries > max_entries ||
                          kl_log_segment_end(log, i) - 1 - *base_offset > INT32_MAX)) {
            break;
        }
        *end_offset = kl_log_segment_end(log, i);
    }
    pthread_mutex_unlock(&log->mutex);
    pthread_mutex_unlock(&log->sync_mutex);
    return *end_offset > *base_offset;
}

bool kl_log_is_producers_last_batch(struct kl_log *log, const struct kl_batch_header *header)
{
    if (header->producer_id < 0) {
        return false;
    }
    pthread_mutex_lock(&log->mutex);
    const struct kl_producer_state *producer =
        kl_producer_table_find(log->producers, header->producer_id);
    bool is_last = false;
    if (producer && producer->batch_count > 0) {
        is_last = producer->batches[producer->batch_count - 1].last_offset ==
                  kl_batch_last_offset(header);
    } else if (producer) {
        is_last = header->is_control && header->producer_epoch == producer->epoch;
    }
    pthread_mutex_unlock(&log->mutex);
    return is_last;
}

enum kl_status kl_log_finish_compaction(struct kl_log *log, const struct kl_compaction_plan *plan,
                                        int64_t mapped_offset, int64_t last_horizon_ms,
                                        int64_t lowest_held_offset)
{
    pthread_mutex_lock(&log->mutex);
    const bool is_stale = log->truncation_count != plan->truncation_count;
    if (!is_stale) {
        log->first_dirty_offset = mapped_offset;
        log->last_horizon_ms = last_horizon_ms < 0 ? INT64_MAX : last_horizon_ms;
        log->lowest_held_offset = lowest_held_offset;
        kl_log_dir_mark_checkpoint_stale(log->dir, KL_CHECKPOINT_CLEANER);
    }
    pthread_mutex_unlock(&log->mutex);
    return is_stale ? KL_CANCELLED : KL_OK;
}

bool kl_log_mark_uncleanable(struct kl_log *log, const struct kl_compaction_plan *plan)
{
    pthread_mutex_lock(&log->mutex);
    const bool is_unchanged = log->truncation_count == plan->truncation_count;
    log->is_uncleanable |= is_unchanged;
    pthread_mutex_unlock(&log->mutex);
    return is_unchanged;
}
