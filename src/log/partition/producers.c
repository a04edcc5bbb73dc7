/* Answers queries about a log's producers, and expires idle producers. */
#include "klamm/log/producers.h"

#include "klamm/base/clock.h"
#include "partition/internal.h"

enum kl_wire_error kl_log_begin_verification(struct kl_log *log,
                                             const struct kl_verification *verification,
                                             uint64_t *guard)
{
    pthread_mutex_lock(&log->mutex);
    const enum kl_wire_error refusal =
        kl_producer_table_verify(log->producers, verification, kl_wall_ms(), guard);
    pthread_mutex_unlock(&log->mutex);
    return refusal;
}

enum kl_wire_error kl_log_check_marker(struct kl_log *log, const struct kl_marker *marker,
                                       int8_t transaction_version)
{
    const struct kl_stored_batch parsed = {
        .header = { .producer_id = marker->producer_id, .producer_epoch = marker->producer_epoch },
        .is_marker = true,
        .marker = *marker,
    };
    const struct kl_append append = { .transaction_version = transaction_version };
    pthread_mutex_lock(&log->mutex);
    const enum kl_wire_error refusal =
        kl_producer_table_check(log->producers, &parsed, &append, NULL);
    pthread_mutex_unlock(&log->mutex);
    return refusal;
}

bool kl_log_find_producer(struct kl_log *log, int64_t producer_id, struct kl_producer_info *info)
{
    pthread_mutex_lock(&log->mutex);
    const struct kl_producer_state *producer = kl_producer_table_find(log->producers, producer_id);
    const bool is_known = producer && producer->epoch >= 0;
    if (is_known) {
        *info = kl_producer_describe(producer);
    }
    pthread_mutex_unlock(&log->mutex);
    return is_known;
}

static int compare_producers(const void *a, const void *b)
{
    const int64_t left = ((const struct kl_producer_info *)a)->producer_id;
    const int64_t right = ((const struct kl_producer_info *)b)->producer_id;
    return (left > right) - (left < right);
}

struct kl_producer_infos kl_log_describe_producers(struct kl_log *log, struct kl_arena *arena)
{
    pthread_mutex_lock(&log->mutex);
    struct kl_producer_infos infos = {
        .items = KL_ARENA_ARRAY(arena, struct kl_producer_info, log->producers->by_id.count),
    };
    KL_MAP_EACH(const struct kl_producer_state, producer, &log->producers->by_id) {
        if (producer->epoch >= 0) {
            infos.items[infos.count++] = kl_producer_describe(producer);
        }
    }
    pthread_mutex_unlock(&log->mutex);
    qsort(infos.items, infos.count, sizeof(*infos.items), compare_producers);
    return infos;
}

void kl_log_expire_producers(struct kl_log *log, int64_t before_ms)
{
    pthread_mutex_lock(&log->mutex);
    kl_producer_table_expire(log->producers, before_ms);
    pthread_mutex_unlock(&log->mutex);
}
