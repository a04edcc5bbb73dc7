/* Decides when a leader copies or rolls a segment, and shares the copy threads and the copy quota
 * between the partitions, in turn. */
#include "klamm/base/backoff.h"
#include "klamm/base/clock.h"
#include "manager/segment_copy.h"

/* No event is watched for the last stable offset, which moves with every append. A closed segment
 * that lies above it is polled instead. */
#define FIRST_UNSTABLE_POLL_MS 5
#define MAX_UNSTABLE_POLL_MS 1000

#define MIN_EMPTY_POLL_MS 100

/* A wait for the quota is cut into these steps, so that a new quota takes effect. */
#define MAX_QUOTA_WAIT_MS 1000

/* How long until a limit in ms, which is negative if there is none, has passed since since_ms. */
static int64_t remaining_ms(int64_t limit_ms, int64_t since_ms)
{
    if (limit_ms <= 0) {
        return limit_ms < 0 ? INT64_MAX : 0;
    }
    return KL_MAX(kl_deadline_ms(KL_MAX(since_ms, 0), limit_ms) - kl_wall_ms(), 0);
}

/* How long until the first segment of the backlog is to be closed or copied. */
static int64_t due_in_ms(const struct kl_tiered_log *tiered)
{
    const struct kl_log_backlog *backlog = &tiered->backlog;
    const struct kl_topic_config *config = &tiered->config;
    const int64_t max_lag_ms = remaining_ms(config->tiered_max_lag_ms, backlog->first_appended_ms);
    if (backlog->is_first_active) {
        return max_lag_ms;
    }
    const bool has_no_limit = config->remote_copy_lag_ms < 0 && config->remote_copy_lag_bytes < 0;
    if (has_no_limit ||
        (config->remote_copy_lag_bytes >= 0 &&
         backlog->size_bytes - backlog->first.size_bytes >= config->remote_copy_lag_bytes)) {
        return 0;
    }
    return KL_MIN(max_lag_ms,
                  remaining_ms(config->remote_copy_lag_ms, backlog->first.max_timestamp));
}

/* Whether a copy may start now. If the quota forbids it, this sets the timer. */
static bool has_capacity(struct kl_tiering *tiering)
{
    const struct kl_config *config = kl_tiering_config(tiering);
    const size_t max_copies =
        (size_t)kl_config_int(config, KL_SET_REMOTE_LOG_MANAGER_COPIER_THREAD_POOL_SIZE);
    kl_executor_resize(tiering->copy_executor, max_copies);
    kl_throttle_set_rate(
        &tiering->copy_quota,
        kl_config_long(config, KL_SET_REMOTE_LOG_MANAGER_COPY_MAX_BYTES_PER_SECOND));
    const int64_t delay_ms = kl_throttle_delay_ms(&tiering->copy_quota, kl_tiering_now_ms(tiering));
    if (delay_ms > 0) {
        kl_timer_start(&tiering->copy_timer, KL_MIN(delay_ms, MAX_QUOTA_WAIT_MS));
    }
    return delay_ms == 0 && tiering->copy_count < max_copies;
}

static void on_copy_timer(struct kl_timer *timer)
{
    struct kl_tiering *tiering = KL_CONTAINER_OF(timer, struct kl_tiering, copy_timer);
    while (!kl_list_is_empty(&tiering->awaiting_copy) && has_capacity(tiering)) {
        struct kl_tiered_partition *next = KL_CONTAINER_OF(
            kl_list_pop_front(&tiering->awaiting_copy), struct kl_tiered_partition, copy_link);
        tiering->copy_turn = next;
        kl_tiered_partition_update(next);
        tiering->copy_turn = NULL;
    }
}

void kl_copier_init(struct kl_tiering *tiering)
{
    kl_list_init(&tiering->awaiting_copy);
    kl_timer_init(&tiering->copy_timer, tiering->options.loop, on_copy_timer);
}

void kl_copier_resume(struct kl_tiering *tiering)
{
    if (!kl_list_is_empty(&tiering->awaiting_copy)) {
        kl_timer_start(&tiering->copy_timer, 0);
    }
}

static void copy_in_turn(struct kl_tiered_partition *partition, const struct kl_tiered_log *tiered)
{
    struct kl_tiering *tiering = partition->tiering;
    if (tiering->copy_turn == partition) {
        kl_throttle_record(&tiering->copy_quota, (size_t)tiered->backlog.first.size_bytes,
                           kl_tiering_now_ms(tiering));
        kl_segment_copy_start(partition, tiered);
    } else if (!kl_list_is_linked(&partition->copy_link)) {
        kl_list_push_back(&tiering->awaiting_copy, &partition->copy_link);
        kl_copier_resume(tiering);
    }
}

void kl_copier_update(struct kl_tiered_partition *partition, const struct kl_tiered_log *tiered)
{
    const struct kl_log_backlog *backlog = &tiered->backlog;
    if (!kl_task_is_due(partition, &partition->copy_failures)) {
        return;
    }
    if (partition->copy) {
        kl_segment_copy_retry(partition->copy);
        return;
    }
    if (tiered->config.remote_log_copy_disable || backlog->size_bytes == 0) {
        kl_task_failures_clear(partition, &partition->copy_failures);
        /* A record may arrive at any time, and no event reports it. */
        if (!tiered->config.remote_log_copy_disable && tiered->config.tiered_max_lag_ms >= 0) {
            kl_tiered_partition_update_in(
                partition, KL_MAX(tiered->config.tiered_max_lag_ms, MIN_EMPTY_POLL_MS));
        }
        return;
    }
    const int64_t delay_ms = due_in_ms(tiered);
    if (delay_ms > 0) {
        kl_task_failures_clear(partition, &partition->copy_failures);
        kl_tiered_partition_update_in(partition, delay_ms);
    } else if (backlog->is_first_active) {
        kl_segment_copy_roll(partition);
    } else if (!backlog->is_first_ready) {
        kl_tiered_partition_update_in(partition, kl_backoff_next_ms(&partition->unstable_backoff_ms,
                                                                    FIRST_UNSTABLE_POLL_MS,
                                                                    MAX_UNSTABLE_POLL_MS));
    } else {
        partition->unstable_backoff_ms = 0;
        copy_in_turn(partition, tiered);
    }
}

void kl_copier_cancel(struct kl_tiered_partition *partition)
{
    kl_list_remove(&partition->copy_link);
    if (partition->copy) {
        kl_segment_copy_cancel(partition->copy);
    }
}

bool kl_copier_owns(const struct kl_tiered_partition *partition, struct kl_uuid segment_id)
{
    return partition->copy && kl_uuid_equal(kl_segment_copy_id(partition->copy), segment_id);
}
