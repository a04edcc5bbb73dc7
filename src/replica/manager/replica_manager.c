/* Builds the replica manager, and starts and stops its parts. */
#include "manager/replica_manager.h"
#include "balancer/load_reporter.h"
#include "balancer/running_moves.h"
#include "controller/alter_partition.h"
#include "controller/directory_assignment.h"
#include "controller/log_end_reporter.h"
#include "fetch/partition_set.h"
#include "fetcher/fetcher_manager.h"
#include "klamm/base/alloc.h"
#include "klamm/config/config.h"
#include "klamm/log/log_manager.h"
#include "klamm/replica/remote_tier.h"
#include "manager/apply_metadata.h"
#include "manager/log_lifecycle.h"
#include "manager/metrics.h"
#include "manager/periodic_checks.h"
#include "manager/table.h"

static void on_image(struct kl_cluster_subscriber *subscriber, const struct kl_image *old_image,
                     const struct kl_image *new_image)
{
    (void)old_image;
    kl_apply_image(KL_CONTAINER_OF(subscriber, struct kl_replica_manager, subscriber), new_image);
}

static void on_isr_proposed(struct kl_partition *partition)
{
    kl_request_batcher_add(partition->replicas->alter_partitions, partition);
}

static void on_partition_updated(struct kl_partition *partition)
{
    kl_log_end_reporter_update(partition->replicas->log_end_reporter, partition);
    kl_traffic_update(partition, kl_loop_now_ms(partition->replicas->options.control));
}

static struct kl_session_limits session_limits(const struct kl_config *config)
{
    return (struct kl_session_limits){
        .max_sessions =
            (size_t)kl_config_long(config, KL_SET_MAX_INCREMENTAL_FETCH_SESSION_CACHE_SLOTS),
        .max_bytes = (size_t)kl_config_long(config, KL_SET_KLAMM_FETCH_SESSION_CACHE_BYTES),
        .min_idle_ms = kl_config_long(config, KL_SET_KLAMM_FETCH_SESSION_IDLE_MS),
    };
}

struct kl_replica_manager *kl_replica_manager_new(const struct kl_replica_manager_options *options)
{
    struct kl_config *config = kl_rcu_acquire(options->config);
    struct kl_replica_manager *replicas = KL_NEW(struct kl_replica_manager);
    replicas->options = *options;
    replicas->node_id = kl_config_node(config)->id;
    replicas->table = kl_table_new();
    replicas->tables = kl_rcu_new(replicas->table, kl_table_retain, kl_table_release);
    replicas->wakers = kl_wakers_new();
    replicas->partition_context = (struct kl_partition_context){
        .node_id = replicas->node_id,
        .log_manager = options->log_manager,
        .wakers = replicas->wakers,
        .cluster = options->cluster,
        .leader_throttle = &replicas->leader_throttle,
        .move_out_throttle = &replicas->move_out_throttle,
        .on_isr_proposed = on_isr_proposed,
        .on_updated = on_partition_updated,
        .on_sync_failed = kl_log_lifecycle_retry_sync,
    };
    replicas->sessions = kl_session_cache_new(session_limits(config), kl_fetch_session_destroy);
    replicas->subscriber = (struct kl_cluster_subscriber){ .on_image = on_image, .is_early = true };
    replicas->log_lifecycle = kl_log_lifecycle_new(replicas);
    replicas->alter_partitions = kl_request_batcher_new(replicas, &kl_alter_partition_batch_kind);
    replicas->dir_assignments = kl_request_batcher_new(replicas, &kl_dir_assignment_batch_kind);
    replicas->log_end_reporter = kl_log_end_reporter_new(replicas);
    replicas->load_reporter = kl_load_reporter_new(replicas);
    replicas->running_moves = kl_running_moves_new(replicas);
    replicas->fetchers = kl_fetcher_manager_new(replicas);
    replicas->checks = kl_periodic_checks_new(replicas);
    replicas->refresh = kl_refresh_new(replicas);
    replicas->collector = kl_replica_metrics_new(replicas);
    kl_config_release(config);
    return replicas;
}

void kl_replica_manager_set_remote_tier(struct kl_replica_manager *replicas,
                                        const struct kl_remote_tier *tier)
{
    KL_ASSERT(!replicas->is_started);
    replicas->partition_context.remote_tier = tier;
}

void kl_replica_manager_subscribe(struct kl_replica_manager *replicas, struct kl_str topic,
                                  void (*on_hosted)(void *arg, struct kl_partition *partition),
                                  void *arg)
{
    KL_ASSERT(!replicas->is_started);
    KL_VEC_PUSH(&replicas->subscriptions,
                (struct kl_subscription){ kl_str_dup(topic), on_hosted, arg });
}

static void set_throttles(struct kl_replica_manager *replicas)
{
    const struct kl_config *config = kl_rcu_read(replicas->options.config);
    kl_throttle_set_rate(&replicas->leader_throttle,
                         kl_config_long(config, KL_SET_LEADER_REPLICATION_THROTTLED_RATE));
    kl_throttle_set_rate(&replicas->follower_throttle,
                         kl_config_long(config, KL_SET_FOLLOWER_REPLICATION_THROTTLED_RATE));
}

static struct kl_partition *partition_of(struct kl_replica_manager *replicas,
                                         const struct kl_log *log)
{
    const struct kl_log_identity *identity = kl_log_identity(log);
    const struct kl_found_topic topic = kl_table_topic(replicas->table, identity->topic);
    return kl_found_partition(&topic, identity->partition, NULL);
}

/* Sets aside the loaded logs that the metadata does not assign to this broker. A log with an
 * assigned name but another topic id is set aside by the log manager. */
static void review_loaded_logs(struct kl_replica_manager *replicas)
{
    struct kl_log_list logs = kl_log_manager_list(replicas->options.log_manager);
    KL_EACH(log, logs) {
        /* Keep tombstones for now, because compaction may start before the partition has taken over
         * the log. */
        kl_log_hold_tombstones(*log, 0);
        if (!partition_of(replicas, *log)) {
            kl_log_lifecycle_set_aside(replicas->log_lifecycle, *log);
        }
    }
    kl_log_list_fini(&logs);
}

void kl_replica_manager_start(struct kl_replica_manager *replicas)
{
    KL_ASSERT_OWNER(replicas->options.control);
    replicas->is_started = true;
    set_throttles(replicas);
    kl_cluster_subscribe(replicas->options.cluster, &replicas->subscriber);
    review_loaded_logs(replicas);
    kl_load_reporter_start(replicas->load_reporter);
    kl_running_moves_start(replicas->running_moves);
    kl_periodic_checks_start(replicas->checks);
}

void kl_replica_manager_configure(struct kl_replica_manager *replicas)
{
    KL_ASSERT_OWNER(replicas->options.control);
    if (replicas->is_started && !replicas->is_stopping) {
        set_throttles(replicas);
        kl_apply_settings(replicas);
    }
}

struct dir_failure {
    struct kl_replica_manager *replicas;
    size_t dir_index;
};

static void take_offline(void *arg, struct kl_partition *partition)
{
    const struct dir_failure *failure = arg;
    if (partition->log && kl_log_identity(partition->log)->dir_index == failure->dir_index) {
        kl_partition_set_offline(partition);
        kl_fetcher_manager_update(failure->replicas->fetchers, partition);
    }
}

static void on_dir_failed(void *arg)
{
    struct dir_failure *failure = arg;
    struct kl_replica_manager *replicas = failure->replicas;
    if (!replicas->is_stopping) {
        kl_table_visit(replicas->table, take_offline, failure);
        kl_fetcher_manager_flush(replicas->fetchers);
        kl_cluster_report_failed_dir(
            replicas->options.cluster,
            kl_log_manager_dir(replicas->options.log_manager, failure->dir_index).id);
    }
    free(failure);
}

void kl_replica_manager_on_dir_failed(struct kl_replica_manager *replicas, size_t dir_index)
{
    const struct dir_failure failure = { .replicas = replicas, .dir_index = dir_index };
    if (!atomic_load(&replicas->is_stopping)) {
        kl_loop_call(replicas->options.control, on_dir_failed,
                     kl_memdup(&failure, sizeof(failure)));
    }
}

/* Returns the log's partition with a new reference, or NULL. Threads: any. */
static struct kl_partition *hosting_partition(struct kl_replica_manager *replicas,
                                              const struct kl_log *log)
{
    const struct kl_log_identity *identity = kl_log_identity(log);
    struct kl_replica_table *table = kl_rcu_acquire(replicas->tables);
    const struct kl_found_topic topic = kl_table_topic(table, identity->topic);
    struct kl_partition *partition = kl_found_partition(&topic, identity->partition, NULL);
    if (partition) {
        kl_partition_retain(partition);
    }
    kl_table_release(table);
    return partition;
}

static void check_dir_assignment(void *arg)
{
    struct kl_partition *partition = arg;
    if (!partition->replicas->is_stopping) {
        kl_dir_assignment_check(partition);
    }
    kl_partition_release(partition);
}

void kl_replica_manager_on_log_changed(struct kl_replica_manager *replicas, struct kl_log *log)
{
    struct kl_partition *partition = hosting_partition(replicas, log);
    if (partition) {
        kl_loop_call(replicas->options.control, check_dir_assignment, partition);
    }
}

void kl_replica_manager_on_start_raised(struct kl_replica_manager *replicas, struct kl_log *log)
{
    struct kl_partition *partition = hosting_partition(replicas, log);
    if (partition) {
        kl_partition_on_start_raised(partition);
        kl_partition_release(partition);
    }
}

static void report_stopped(void *arg)
{
    struct kl_replica_manager *replicas = arg;
    replicas->on_stopped(replicas->stopped_arg);
}

void kl_replica_manager_hold_stop(struct kl_replica_manager *replicas)
{
    replicas->stop_holds++;
}

void kl_replica_manager_release_stop(struct kl_replica_manager *replicas)
{
    if (--replicas->stop_holds == 0 && replicas->is_stopping) {
        kl_loop_call(replicas->options.control, report_stopped, replicas);
    }
}

static void remove_partition(void *arg, struct kl_partition *partition)
{
    struct kl_replica_manager *replicas = arg;
    kl_partition_remove(partition);
    kl_fetcher_manager_update(replicas->fetchers, partition);
}

void kl_replica_manager_stop(struct kl_replica_manager *replicas, void (*on_stopped)(void *arg),
                             void *arg)
{
    KL_ASSERT_OWNER(replicas->options.control);
    KL_ASSERT(!replicas->is_stopping);
    replicas->is_stopping = true;
    replicas->on_stopped = on_stopped;
    replicas->stopped_arg = arg;

    kl_replica_manager_hold_stop(replicas);
    kl_cluster_unsubscribe(&replicas->subscriber);
    kl_table_visit(replicas->table, remove_partition, replicas);
    kl_fetcher_manager_flush(replicas->fetchers);
    kl_periodic_checks_stop(replicas->checks);
    kl_refresh_stop(replicas->refresh);
    kl_request_batcher_stop(replicas->alter_partitions);
    kl_request_batcher_stop(replicas->dir_assignments);
    kl_log_end_reporter_stop(replicas->log_end_reporter);
    kl_running_moves_stop(replicas->running_moves);
    kl_load_reporter_stop(replicas->load_reporter);
    kl_log_lifecycle_stop(replicas->log_lifecycle);
    kl_replica_manager_release_stop(replicas);
}

void kl_replica_manager_free(struct kl_replica_manager *replicas)
{
    kl_collector_free(replicas->collector);
    kl_periodic_checks_free(replicas->checks);
    kl_refresh_free(replicas->refresh);
    kl_fetcher_manager_free(replicas->fetchers);
    kl_running_moves_free(replicas->running_moves);
    kl_load_reporter_free(replicas->load_reporter);
    kl_log_end_reporter_free(replicas->log_end_reporter);
    kl_request_batcher_free(replicas->dir_assignments);
    kl_request_batcher_free(replicas->alter_partitions);
    kl_log_lifecycle_free(replicas->log_lifecycle);
    kl_session_cache_free(replicas->sessions);
    kl_rcu_free(replicas->tables);
    kl_wakers_free(replicas->wakers);
    KL_EACH(subscription, replicas->subscriptions) {
        kl_str_free(subscription->topic);
    }
    KL_VEC_FINI(&replicas->subscriptions);
    free(replicas);
}
