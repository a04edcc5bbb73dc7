/* Reports the sizes, backlog and failures of the tiered partitions: to a scrape, to DescribeLogDirs
 * and to the health check.
 * Threads: any. */
#include "klamm/metrics/metrics.h"

#include "klamm/base/clock.h"
#include "manager/internal.h"

#define MAX_TOPIC_SERIES 10000

KL_METRIC(remote_bytes, "klamm_tiered_remote_bytes", KL_GAUGE, .labels = { "topic" },
          .max_series = MAX_TOPIC_SERIES, .is_collected = true,
          .help = "The size of the segments in the store, before any compression, for the "
                  "partitions that this broker leads.");
KL_METRIC(
    local_bytes, "klamm_tiered_local_bytes", KL_GAUGE, .labels = { "topic" },
    .max_series = MAX_TOPIC_SERIES, .is_collected = true,
    .help = "The size of the local segments of the tiered partitions that this broker leads.");
KL_METRIC(backlog_bytes, "klamm_tiered_backlog_bytes", KL_GAUGE, .labels = { "topic" },
          .max_series = MAX_TOPIC_SERIES, .is_collected = true,
          .help = "The size of the closed segments that this broker, as their leader, has not yet "
                  "copied to the store.");
KL_METRIC(local_only_age, "klamm_tiered_local_only_age_seconds", KL_GAUGE, .per_unit = KL_FROM_MS,
          .is_collected = true,
          .help = "The age of the oldest record that is not yet in the store, among the tiered "
                  "partitions that this broker leads.");
KL_METRIC(failing_age, "klamm_tiered_failing_seconds", KL_GAUGE, .per_unit = KL_FROM_MS,
          .is_collected = true,
          .help = "The longest that a partition has now been unable to copy or delete segments, or "
                  "to load their list. 0 if none is.");
KL_METRIC(index_segments, "klamm_tiered_index_segments", KL_GAUGE, .is_collected = true,
          .help = "The remote segments in this broker's index, for leaders and followers.");
KL_METRIC(index_bytes, "klamm_tiered_index_bytes", KL_GAUGE, .is_collected = true,
          .help = "The memory that this broker's index of remote segments takes.");

static int64_t failing_ms(const struct kl_task_failures *failures, int64_t now_ms)
{
    return failures->since_ms > 0 ? now_ms - failures->since_ms : 0;
}

static int64_t loading_ms(const struct kl_tiered_partition *partition, int64_t now_ms)
{
    return partition->is_loaded ? 0 : now_ms - partition->added_ms;
}

static void collect(void *arg, struct kl_scrape *scrape)
{
    struct kl_tiering *tiering = arg;
    const int64_t now_ms = kl_monotonic_ms();
    const int64_t wall_ms = kl_wall_ms();
    int64_t oldest_ms = wall_ms;
    int64_t longest_failure_ms = 0;
    size_t segment_count = 0;
    size_t memory_bytes = 0;

    pthread_mutex_lock(&tiering->mutex);
    KL_MAP_EACH(struct kl_tiered_partition, partition, &tiering->partitions) {
        const struct kl_segment_index_stats stats = kl_segment_index_stats(partition->index);
        segment_count += stats.count;
        memory_bytes += stats.memory_bytes;
        const int64_t deletion_ms = KL_MAX(failing_ms(&partition->expiry_failures, now_ms),
                                           failing_ms(&partition->delete_failures, now_ms));
        const int64_t task_ms = KL_MAX(failing_ms(&partition->copy_failures, now_ms), deletion_ms);
        longest_failure_ms = KL_MAX(longest_failure_ms, task_ms + loading_ms(partition, now_ms));
        if (partition->leader_epoch < 0 || !partition->is_loaded) {
            continue;
        }
        KL_EMIT(scrape, &remote_bytes, stats.copied_bytes, partition->topic);
        KL_EMIT(scrape, &local_bytes, partition->local_bytes, partition->topic);
        KL_EMIT(scrape, &backlog_bytes, partition->backlog_bytes, partition->topic);
        if (partition->local_only_since_ms > 0) {
            oldest_ms = KL_MIN(oldest_ms, partition->local_only_since_ms);
        }
    }
    pthread_mutex_unlock(&tiering->mutex);

    kl_scrape_emit(scrape, &local_only_age, wall_ms - oldest_ms, NULL);
    kl_scrape_emit(scrape, &failing_age, longest_failure_ms, NULL);
    kl_scrape_emit(scrape, &index_segments, (int64_t)segment_count, NULL);
    kl_scrape_emit(scrape, &index_bytes, (int64_t)memory_bytes, NULL);
}

struct kl_collector *kl_tiering_collector_new(struct kl_tiering *tiering)
{
    return kl_collector_new(collect, tiering);
}

bool kl_tiering_sizes(struct kl_tiering *tiering, struct kl_uuid topic_id, int32_t index,
                      struct kl_tiering_sizes *sizes)
{
    const struct kl_tiered_key key = { topic_id, index };
    pthread_mutex_lock(&tiering->mutex);
    const struct kl_tiered_partition *partition =
        kl_map_get(&tiering->partitions, KL_BYTES_OF(key));
    const bool is_known = partition && partition->is_hosted && partition->is_loaded;
    if (is_known) {
        sizes->remote_bytes = kl_segment_index_stats(partition->index).copied_bytes;
        sizes->backlog_bytes = partition->backlog_bytes;
    }
    pthread_mutex_unlock(&tiering->mutex);
    return is_known;
}

static enum kl_status check_partition(const struct kl_tiered_partition *partition, int64_t now_ms,
                                      int64_t tolerated_ms, struct kl_error *error)
{
    if (loading_ms(partition, now_ms) > tolerated_ms) {
        return kl_fail(error, KL_IO, "%.*s-%d: cannot load the list of its remote segments from %s",
                       KL_STR_ARG(partition->topic), partition->key.index,
                       KL_REMOTE_METADATA_TOPIC);
    }
    const struct kl_task_failures *tasks[] = { &partition->copy_failures,
                                               &partition->expiry_failures,
                                               &partition->delete_failures };
    for (size_t i = 0; i < KL_COUNT_OF(tasks); i++) {
        if (failing_ms(tasks[i], now_ms) > tolerated_ms) {
            return kl_fail(error, KL_IO, "%s", tasks[i]->cause);
        }
    }
    return KL_OK;
}

enum kl_status kl_tiering_check(struct kl_tiering *tiering, struct kl_error *error)
{
    const int64_t now_ms = kl_monotonic_ms();
    /* Shorter failures are normal during a change of leader, or a restart of the store. */
    struct kl_config *config = kl_rcu_acquire(tiering->options.configs);
    const int64_t tolerated_ms =
        2 * kl_config_long(config, KL_SET_REMOTE_LOG_MANAGER_TASK_RETRY_BACKOFF_MAX_MS);
    kl_config_release(config);

    enum kl_status status = KL_OK;
    pthread_mutex_lock(&tiering->mutex);
    KL_MAP_EACH(struct kl_tiered_partition, partition, &tiering->partitions) {
        status = status == KL_OK ? check_partition(partition, now_ms, tolerated_ms, error) : status;
    }
    pthread_mutex_unlock(&tiering->mutex);
    return status;
}
