/* Choosing which log to compact, and how much of it. */
#include <inttypes.h>

#include "cleaner/internal.h"
#include "klamm/base/clock.h"
#include "klamm/base/logging.h"
#include "klamm/metrics/metrics.h"

KL_METRIC(rounds, "klamm_log_compactions_total", KL_COUNTER,
          .help = "Rounds of compaction that were completed.");
KL_METRIC(read_bytes, "klamm_log_compaction_read_bytes_total", KL_COUNTER,
          .help = "Bytes that compaction has read.");
KL_METRIC(freed_bytes, "klamm_log_compaction_freed_bytes_total", KL_COUNTER,
          .help = "Bytes by which compaction has shrunk logs.");

struct candidate {
    struct kl_cleaning cleaning;
    double urgency; /* The dirty ratio, plus one if a deadline has passed. */
};

/* For the three that follow, hold the mutex. */

static bool is_compactable(const struct kl_log *log)
{
    return log->config.cleanup_compact && !log->is_uncleanable && !log->is_frozen &&
           kl_log_check_usable(log, NULL) == KL_OK;
}

static bool has_waited_too_long(const struct kl_log *log, const struct kl_segment *segment,
                                int64_t now_ms)
{
    const int64_t since_ms =
        segment->first_timestamp >= 0 ? segment->first_timestamp : segment->modified_ms;
    return segment->size > 0 && now_ms - since_ms > log->config.max_compaction_lag_ms;
}

static bool assess(struct kl_log *log, int64_t now_ms, struct candidate *candidate)
{
    const struct kl_log_config *config = &log->config;
    const int64_t dirty_offset = KL_MAX(log->first_dirty_offset, log->start);
    /* Only what is stable can be judged, and only what is secured may have gaps. */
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
            is_overdue |= has_waited_too_long(log, segment, now_ms);
        }
        total_bytes += segment->size;
        end_offset = kl_log_segment_end(log, i);
    }
    if (log->last_horizon_ms == KL_UNKNOWN_HORIZON) {
        log->last_horizon_ms = kl_deadline_ms(now_ms, config->delete_retention_ms);
    }
    /* Without this, a log that nobody writes to would keep its tombstones for ever. */
    is_overdue |=
        log->last_horizon_ms <= now_ms || log->lowest_held_offset < log->tombstone_hold_offset;

    const double ratio = total_bytes > 0 ? (double)dirty_bytes / (double)total_bytes : 0;
    *candidate = (struct candidate){
        .cleaning = { .log = log,
                      .config = *config,
                      .now_ms = now_ms,
                      .hold_offset = log->tombstone_hold_offset,
                      .truncation_count = log->truncation_count,
                      .dirty_offset = KL_MIN(dirty_offset, end_offset),
                      .end_offset = end_offset },
        .urgency = ratio + is_overdue,
    };
    return end_offset > log->start &&
           (is_overdue || (dirty_bytes > 0 && ratio >= config->min_cleanable_dirty_ratio));
}

/* max.compaction.lag.ms holds even if no append comes to end the last segment. */
static void roll_if_overdue(struct kl_log *log, int64_t now_ms)
{
    pthread_mutex_lock(&log->mutex);
    /* By our clock too, or a producer of old records would have us roll and compact without end. */
    const struct kl_segment *active = kl_log_active_segment(log);
    const bool is_due = is_compactable(log) && has_waited_too_long(log, active, now_ms) &&
                        now_ms - active->started_ms > log->config.max_compaction_lag_ms;
    pthread_mutex_unlock(&log->mutex);
    struct kl_error error;
    if (is_due && kl_log_roll(log, &error) == KL_OK) {
        kl_log_secure_sealed(log, &error);
    }
}

static bool compact(struct kl_cleaning *cleaning)
{
    struct kl_log *log = cleaning->log;
    struct kl_error error;
    cleaning->error = &error;
    const int64_t started_ms = kl_monotonic_ms();
    const enum kl_status status = kl_cleaning_run(cleaning);
    cleaning->error = NULL;
    kl_metric_add(&read_bytes, cleaning->read_bytes);
    kl_metric_add(&freed_bytes, KL_MAX(cleaning->freed_bytes, 0));
    kl_log_dir_empty_trash(log->dir, cleaning->now_ms);
    if (status == KL_OK) {
        kl_metric_add(&rounds, 1);
        KL_INFO(STORAGE,
                "compacted %s below offset %" PRId64 " in %" PRId64 " ms, freeing %" PRId64
                " bytes",
                log->name.data, cleaning->mapped_offset, kl_monotonic_ms() - started_ms,
                cleaning->freed_bytes);
        return true;
    }
    pthread_mutex_lock(&log->mutex);
    /* A truncation under the round can look like damage. */
    const bool gives_up =
        status == KL_CORRUPT && log->truncation_count == cleaning->truncation_count;
    log->is_uncleanable |= gives_up;
    pthread_mutex_unlock(&log->mutex);
    if (gives_up) {
        KL_ERROR(STORAGE, "no longer compacting %s: %s", log->name.data, error.message);
    } else if (status != KL_CORRUPT) {
        kl_log_dir_report(log->dir, status, &error);
    }
    return false;
}

static int compare_urgency(const void *a, const void *b)
{
    const double left = ((const struct candidate *)a)->urgency;
    const double right = ((const struct candidate *)b)->urgency;
    return (left < right) - (left > right);
}

bool kl_log_manager_compact(struct kl_log_manager *store, int64_t now_ms)
{
    struct kl_log_list logs = kl_log_manager_list(store);
    KL_VEC(struct candidate) candidates = { 0 };
    KL_EACH(item, logs) {
        struct kl_log *log = *item;
        roll_if_overdue(log, now_ms);
        struct candidate candidate;
        pthread_mutex_lock(&log->mutex);
        const bool qualifies = is_compactable(log) && assess(log, now_ms, &candidate);
        pthread_mutex_unlock(&log->mutex);
        if (qualifies) {
            KL_VEC_PUSH(&candidates, candidate);
        }
    }
    if (candidates.count > 1) {
        qsort(candidates.items, candidates.count, sizeof(*candidates.items), compare_urgency);
    }
    /* One that cannot be compacted just now must not keep the others waiting. */
    bool has_compacted = false;
    for (size_t i = 0; i < candidates.count && !has_compacted && !atomic_load(&store->is_stopping);
         i++) {
        has_compacted = compact(&candidates.items[i].cleaning);
    }
    KL_VEC_FINI(&candidates);
    kl_log_list_fini(&logs);
    return has_compacted;
}
