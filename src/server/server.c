/* Starts a node's components in order, waits for a signal or a failure, and shuts them down in
 * order. */
#include "klamm/server/server.h"

#include <pthread.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>

#include "credential_watch.h"
#include "klamm/api/dispatch.h"
#include "klamm/api/usage.h"
#include "klamm/base/clock.h"
#include "klamm/base/executors.h"
#include "klamm/base/logging.h"
#include "klamm/cluster/lifecycle.h"
#include "klamm/config/budget.h"
#include "klamm/log/log_manager.h"
#include "klamm/metadata/image.h"
#include "klamm/net/security.h"
#include "klamm/quorum/quorum.h"
#include "klamm/replica/replica_manager.h"
#include "klamm/security/authorizer.h"
#include "klamm/security/client_quotas.h"
#include "monitoring.h"
#include "server_internal.h"
#include "systemd_notify.h"
#include "tiered_storage.h"

#define DRAIN_POLL_US 1000

void kl_server_on_failed(void *arg, const char *message)
{
    const struct kl_server *server = arg;
    kl_events_fail(server->events, message);
}

static void on_dir_failed(void *arg, size_t dir_index)
{
    const struct kl_server *server = arg;
    if (kl_log_manager_dir(server->services.log_manager, dir_index).holds_metadata) {
        kl_events_fail(server->events, "the directory that holds the metadata log has failed");
    }
    if (server->services.replicas) {
        kl_replica_manager_on_dir_failed(server->services.replicas, dir_index);
    }
}

static void on_start_raised(void *arg, struct kl_log *log)
{
    const struct kl_server *server = arg;
    kl_replica_manager_on_start_raised(server->services.replicas, log);
}

static void on_log_changed(void *arg, struct kl_log *log)
{
    const struct kl_server *server = arg;
    kl_replica_manager_on_log_changed(server->services.replicas, log);
}

static struct kl_uuid assigned_directory(void *arg, struct kl_str name, int32_t index)
{
    const struct kl_server *server = arg;
    const struct kl_image *image = kl_rcu_acquire(server->services.image);
    const struct kl_topic_image *topic = kl_image_topic(image, name);
    const struct kl_partition_image *partition =
        topic ? kl_topic_image_partition(topic, index) : NULL;
    const struct kl_uuid directory = partition
                                         ? kl_partition_image_directory(partition, server->node->id)
                                         : (struct kl_uuid){ { 0 } };
    kl_image_release(image);
    return directory;
}

static const char *why_starting(void *arg)
{
    const struct kl_server *server = arg;
    if (!server->node->is_broker) {
        return kl_quorum_leader_id(server->services.quorum) < 0 ? "the quorum has no leader" : NULL;
    }
    if (kl_events_has(server->events, KL_EVENT_CAUGHT_UP) &&
        !kl_events_has(server->events, KL_EVENT_LOGS_LOADED)) {
        return "loading the logs";
    }
    return kl_events_has(server->events, KL_EVENT_SERVING) ? NULL : "waiting for the controller";
}

/* Raises the soft descriptor limit to the hard limit. The soft limit is usually 1024, for programs
 * that use select(). The JVM raises it too, so Kafka operators expect the hard limit to apply. */
static void raise_descriptor_limit(void)
{
    struct rlimit limit;
    if (getrlimit(RLIMIT_NOFILE, &limit) == 0) {
        limit.rlim_cur = limit.rlim_max;
        setrlimit(RLIMIT_NOFILE, &limit);
    }
}

/* Denies other users access to the files that the node creates. They hold records protected by
 * ACLs, SCRAM keys, and passwords set through the admin API. */
static void hide_files_from_other_users(void)
{
    umask(umask(0) | S_IRWXO);
}

/* Gives new threads 1 MiB stacks. No code recurses deeply, and the usual 8 MiB for each thread
 * would all count towards RLIMIT_DATA. */
static void limit_stacks(void)
{
    pthread_attr_t attributes;
    pthread_attr_init(&attributes);
    pthread_attr_setstacksize(&attributes, KL_MIB);
    pthread_setattr_default_np(&attributes);
    pthread_attr_destroy(&attributes);
}

static enum kl_status open_log_manager(struct kl_server *server, struct kl_error *error)
{
    const struct kl_node_config *node = server->node;
    const struct kl_log_manager_options options = {
        .node_id = node->id,
        .dirs = node->log_dirs.items,
        .dir_count = node->is_broker ? node->log_dirs.count : 0,
        .metadata_dir = node->metadata_log_dir,
        .config = kl_log_manager_config_of(server->initial_config),
        .on_dir_failed = on_dir_failed,
        .on_start_raised = on_start_raised,
        .on_log_changed = on_log_changed,
        .assigned_directory = assigned_directory,
        .arg = server,
    };
    return kl_log_manager_open(&options, &server->services.log_manager, error);
}

static enum kl_status open_monitoring(struct kl_server *server, struct kl_error *error)
{
    const struct kl_monitoring_options options = {
        .services = &server->services,
        .node = server->node,
        .control = server->control,
        .why_starting = why_starting,
        .arg = server,
    };
    return kl_monitoring_open(&options, &server->monitoring, error);
}

/* Returns when the node is ready to serve, has failed, or has been told to stop. */
static enum kl_status start_up(struct kl_server *server, struct kl_error *error)
{
    const struct kl_node_config *node = server->node;
    enum kl_status status = kl_node_tls_open(server->initial_config, error);
    if (status == KL_OK) {
        status = kl_tiered_storage_open(server, error);
    }
    if (status == KL_OK) {
        status = open_log_manager(server, error);
    }
    if (status == KL_OK && node->is_controller) {
        status = kl_controller_role_open(server, error);
    }
    if (status == KL_OK && node->is_broker) {
        status = kl_broker_role_open(server, error);
    }
    if (status == KL_OK) {
        status = open_monitoring(server, error);
    }
    if (status == KL_OK && node->is_controller) {
        status = kl_controller_role_start(server, error);
    }
    if (status == KL_OK && node->is_broker) {
        status = kl_broker_role_start(server, error);
    }
    return status;
}

/* Runs pending jobs and callbacks until none is left. A job can post a callback to a loop, and a
 * callback can submit a job, so no loop or executor can be freed until all are idle. */
static void drain_completions(struct kl_server *server)
{
    for (bool has_run = true; has_run;) {
        has_run = kl_executors_drain(server->services.executors);
        /* Polls, because a disk job may be waiting for a callback to publish an append. */
        if (server->services.log_manager && !kl_log_manager_is_idle(server->services.log_manager)) {
            has_run = true;
            usleep(DRAIN_POLL_US);
        }
        has_run |= kl_loop_flush(server->control);
        has_run |= server->tiering_loop && kl_loop_flush(server->tiering_loop);
        for (size_t i = 0; i < server->processor_count; i++) {
            has_run |= kl_loop_flush(server->processors[i]);
        }
    }
}

static void stop_loops(struct kl_server *server)
{
    kl_loop_stop(server->control);
    kl_loop_join(server->control);
    if (server->tiering_loop) {
        kl_loop_stop(server->tiering_loop);
        kl_loop_join(server->tiering_loop);
    }
    for (size_t i = 0; i < server->processor_count; i++) {
        kl_loop_stop(server->processors[i]);
        kl_loop_join(server->processors[i]);
    }
    drain_completions(server);
}

/* Returns the broker epoch to record in the clean shutdown file, or -1. If this run began after an
 * unclean shutdown or a loss of records and was never unfenced, the controller may not know of the
 * loss yet, and a clean shutdown file would hide it (KIP-966). */
static int64_t clean_shutdown_epoch(const struct kl_server *server)
{
    const struct kl_services *services = &server->services;
    const bool has_no_unreported_loss =
        kl_events_has(server->events, KL_EVENT_UNFENCED) ||
        kl_log_manager_previous_broker_epoch(services->log_manager) != -1;
    return services->cluster && has_no_unreported_loss ? kl_cluster_broker_epoch(services->cluster)
                                                       : -1;
}

static void close_log_manager(struct kl_server *server)
{
    struct kl_log_manager *log_manager = server->services.log_manager;
    struct kl_error error;
    if (log_manager &&
        kl_log_manager_close(log_manager, clean_shutdown_epoch(server), &error) != KL_OK) {
        kl_events_fail(server->events, error.message);
    }
    drain_completions(server);
}

static void shut_down(struct kl_server *server)
{
    kl_monitoring_stop(server->monitoring);

    /* Transfers quorum leadership first, so that the broker's controlled shutdown is handled by a
     * controller that keeps running. */
    if (server->services.quorum) {
        kl_quorum_transfer_leadership(server->services.quorum);
    }
    kl_broker_role_stop(server);
    kl_controller_role_stop(server);
    stop_loops(server);
    close_log_manager(server);

    kl_watchdog_free(server->watchdog);
    kl_loop_free(server->control);
    if (server->tiering_loop) {
        kl_loop_free(server->tiering_loop);
    }
    for (size_t i = 0; i < server->processor_count; i++) {
        kl_loop_free(server->processors[i]);
    }
    kl_monitoring_free(server->monitoring);
    kl_broker_role_free(server);
    kl_controller_role_free(server);
    if (server->services.log_manager) {
        kl_log_manager_free(server->services.log_manager);
    }
    kl_executors_free(server->services.executors);
    kl_usage_free(server->services.usage);
    kl_client_quotas_free(server->services.quotas);
    kl_authorizer_free(server->services.authorizer);
    kl_rcu_free(server->services.config);
    kl_node_tls_close();
    kl_credential_watch_free(server->credential_watch);
}

/* Returns the number of decompressor threads, which is at least one. It is at most half of
 * num.network.threads, so that compression bombs leave CPU for other requests. It is also limited
 * by the memory budget, because each thread may hold a large decompressed batch. */
static size_t decompressor_count(const struct kl_config *config)
{
    const size_t half = (size_t)kl_config_int(config, KL_SET_NUM_NETWORK_THREADS) / 2;
    const size_t max_by_memory = kl_config_budget_bytes(config) / (128 * KL_MIB);
    return KL_MAX(KL_MIN(half, max_by_memory), 1);
}

static void warn_of_unused_cluster_id(const struct kl_server *server)
{
    const char *chosen = kl_config_text(server->initial_config, KL_SET_CLUSTER_ID);
    const char *actual = kl_log_manager_cluster_id(server->services.log_manager);
    if (chosen && *chosen && actual && strcmp(chosen, actual) != 0) {
        KL_WARN(SERVER, "the cluster keeps its id %s; %s would apply only to a new cluster", actual,
                chosen);
    }
}

static void run(struct kl_server *server)
{
    const int64_t started_ms = kl_monotonic_ms();
    struct kl_config *config = server->initial_config;
    server->services = (struct kl_services){
        .node_id = server->node->id,
        .config = kl_config_rcu_new(kl_config_retain(config)),
        .executors = kl_executors_new(),
        .authorizer = kl_authorizer_new(config),
        .quotas = kl_client_quotas_new(config),
        .usage = kl_usage_new(),
    };
    kl_executor_resize(server->services.executors->of[KL_WORK_DECOMPRESSION],
                       decompressor_count(config));
    server->watchdog = kl_watchdog_new();
    if (server->node->is_broker) {
        kl_server_add_processors(server, config);
    }
    kl_server_start_control(server);
    kl_server_watch_credentials(server);

    struct kl_error error;
    if (start_up(server, &error) != KL_OK) {
        kl_events_fail(server->events, error.message);
    }
    if (!kl_events_has(server->events, KL_EVENT_STOP)) {
        kl_monitoring_start(server->monitoring);
        kl_events_raise(server->events, KL_EVENT_SERVING);
        warn_of_unused_cluster_id(server);
        KL_INFO(SERVER, "node %d is ready after %d ms", server->node->id,
                (int)(kl_monotonic_ms() - started_ms));
        if (server->node->is_broker) {
            /* Testcontainers and many start scripts wait for one of these two phrases of Kafka. */
            KL_INFO(SERVER, "Transitioning from RECOVERY to RUNNING: Kafka Server started");
        }
        kl_systemd_notify("READY=1");
    }
    kl_events_wait(server->events, KL_EVENT_STOP);
    kl_systemd_notify("STOPPING=1");
    shut_down(server);
}

enum kl_status kl_server_run(struct kl_config *config, struct kl_error *error)
{
    struct kl_server server = { .initial_config = config, .node = kl_config_node(config) };
    raise_descriptor_limit();
    hide_files_from_other_users();
    limit_stacks();
    kl_api_init();

    enum kl_status status = kl_events_new(kl_server_reload, &server, &server.events, error);
    if (status == KL_OK) {
        run(&server);
        const char *failure = kl_events_failure(server.events);
        if (failure) {
            status = kl_fail(error, KL_IO, "%s", failure);
        } else {
            KL_INFO(SERVER, "stopped cleanly");
        }
    }
    kl_events_free(server.events);
    kl_config_release(config);
    return status;
}
