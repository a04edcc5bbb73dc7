/* Creates, starts and stops the broker's components: its controller connection, replica manager,
 * coordinators and socket server. */
#include <pthread.h>

#include "klamm/api/dispatch.h"
#include "klamm/base/logging.h"
#include "klamm/cluster/lifecycle.h"
#include "klamm/group/group_coordinator.h"
#include "klamm/log/log_manager.h"
#include "klamm/metadata/extensions.h"
#include "klamm/net/socket_server.h"
#include "klamm/replica/replica_manager.h"
#include "klamm/server/preflight.h"
#include "klamm/share/partition_manager.h"
#include "klamm/share/persister.h"
#include "klamm/telemetry/store.h"
#include "klamm/txn/txn_coordinator.h"
#include "server_internal.h"
#include "tiered_storage.h"

/* Leaves time to sync the logs within Kubernetes' default termination grace period of 30
 * seconds. */
#define CONTROLLED_SHUTDOWN_TIMEOUT_MS 15000

#define DRAIN_MS 500

static void on_caught_up(void *arg)
{
    const struct kl_server *server = arg;
    kl_events_raise(server->events, KL_EVENT_CAUGHT_UP);
}

static void on_unfenced(void *arg)
{
    const struct kl_server *server = arg;
    kl_events_raise(server->events, KL_EVENT_UNFENCED);
}

static void on_replicas_stopped(void *arg)
{
    const struct kl_server *server = arg;
    kl_events_raise(server->events, KL_EVENT_REPLICAS_STOPPED);
}

static void on_image(struct kl_cluster_subscriber *subscriber, const struct kl_image *old_image,
                     const struct kl_image *new_image)
{
    kl_server_apply_image(KL_CONTAINER_OF(subscriber, struct kl_server, subscriber), old_image,
                          new_image);
}

static void create_replica_manager_and_coordinators(struct kl_server *server)
{
    struct kl_services *services = &server->services;
    const struct kl_replica_manager_options replicas = {
        .control = server->control,
        .processors = server->processors,
        .processor_count = server->processor_count,
        .executors = services->executors,
        .config = services->config,
        .log_manager = services->log_manager,
        .cluster = services->cluster,
    };
    services->replicas = kl_replica_manager_new(&replicas);

    const struct kl_coordinator_host host = {
        .control = server->control,
        .processors = server->processors,
        .processor_count = server->processor_count,
        .configs = services->config,
        .cluster = services->cluster,
        .replicas = services->replicas,
    };
    services->share_coordinator = kl_share_coordinator_new(&host);
    services->persister = kl_persister_new(&host, services->executors, services->share_coordinator);
    const struct kl_share_partition_manager_options share_partitions = {
        .host = host,
        .executors = services->executors,
        .persister = services->persister,
        .socket_server = services->broker_socket_server,
    };
    services->share_partitions = kl_share_partition_manager_new(&share_partitions);
    services->groups = kl_group_coordinator_new(&host);

    const struct kl_txn_coordinator_options txns = {
        .host = host,
        .executors = services->executors,
        .offsets = kl_group_coordinator_runtime(services->groups),
    };
    services->txns = kl_txn_coordinator_new(&txns);
}

enum kl_status kl_broker_role_open(struct kl_server *server, struct kl_error *error)
{
    struct kl_services *services = &server->services;
    const struct kl_cluster_options cluster = {
        .loop = server->control,
        .executors = services->executors,
        .config = services->config,
        .log_manager = services->log_manager,
        .on_caught_up = on_caught_up,
        .on_unfenced = on_unfenced,
        .on_failed = kl_server_on_failed,
        .arg = server,
    };
    services->cluster = kl_cluster_new(&cluster);
    services->image = kl_cluster_images(services->cluster);

    const struct kl_socket_server_options socket_server = {
        .role = KL_SOCKET_SERVER_BROKER,
        .config = server->initial_config,
        .loops = server->processors,
        .loop_count = server->processor_count,
        .executors = services->executors,
        .image = services->image,
        .storage_descriptors = kl_log_manager_max_open_files(services->log_manager),
        .on_call = kl_api_on_broker_call,
        .arg = services,
    };
    const enum kl_status status =
        kl_socket_server_new(&socket_server, &server->services.broker_socket_server, error);
    if (status == KL_OK) {
        create_replica_manager_and_coordinators(server);
        services->telemetry = kl_telemetry_store_new();
        kl_tiered_storage_attach(server);
    }
    return status;
}

/* Loads the logs. This has its own thread because log recovery may take minutes. */
static void *load_logs(void *arg)
{
    const struct kl_server *server = arg;
    struct kl_error error;
    const enum kl_status status = kl_log_manager_load(server->services.log_manager, &error);
    if (status == KL_OK) {
        kl_events_raise(server->events, KL_EVENT_LOGS_LOADED);
    } else if (status != KL_CANCELLED) {
        kl_events_fail(server->events, error.message);
    }
    return NULL;
}

static void join_cluster(void *arg)
{
    const struct kl_server *server = arg;
    kl_cluster_start(server->services.cluster, server->services.broker_socket_server,
                     server->services.controller_socket_server);
}

/* Subscribes to the metadata before starting the replica manager, so that dynamic configs, which
 * govern retention and compaction, are applied before any log uses them. */
static void start_replicas_and_coordinators(void *arg)
{
    struct kl_server *server = arg;
    server->subscriber = (struct kl_cluster_subscriber){ .on_image = on_image, .is_early = true };
    kl_cluster_subscribe(server->services.cluster, &server->subscriber);
    kl_replica_manager_start(server->services.replicas);
    kl_tiered_storage_start(server);
    kl_share_coordinator_start(server->services.share_coordinator);
    kl_persister_start(server->services.persister);
    kl_share_partition_manager_start(server->services.share_partitions);
    kl_group_coordinator_start(server->services.groups);
    kl_txn_coordinator_start(server->services.txns);
    kl_cluster_unfence(server->services.cluster);
}

/* Waits for event. Returns false if the node has been told to stop. */
static bool await(const struct kl_server *server, enum kl_event event)
{
    kl_events_wait(server->events, event | KL_EVENT_STOP);
    return !kl_events_has(server->events, KL_EVENT_STOP);
}

enum kl_status kl_broker_role_start(struct kl_server *server, struct kl_error *error)
{
    kl_server_cordon_dirs(server, server->initial_config);
    kl_loop_call_and_wait(server->control, join_cluster, server);

    /* Log recovery modifies files, so it must not start until the controller has accepted this
     * broker's registration with these log directories. */
    if (!await(server, KL_EVENT_CAUGHT_UP)) {
        return KL_OK;
    }
    const struct kl_image *image = kl_rcu_acquire(server->services.image);
    enum kl_status status = kl_image_check_extensions(image, server->initial_config, error);
    if (status == KL_OK) {
        status = kl_preflight_dynamic(server->initial_config, image, error);
    }
    kl_image_release(image);
    if (status == KL_OK) {
        status = kl_tiered_storage_claim(server, error);
    }
    if (status != KL_OK) {
        return status;
    }
    pthread_t loader;
    const int result = pthread_create(&loader, NULL, load_logs, server);
    if (result != 0) {
        return kl_fail_errno(error, result, "cannot start a thread to load the logs");
    }
    const bool is_loaded = await(server, KL_EVENT_LOGS_LOADED);
    if (!is_loaded) {
        kl_log_manager_cancel_load(server->services.log_manager);
    }
    pthread_join(loader, NULL);
    if (!is_loaded) {
        return KL_OK;
    }
    kl_loop_call_and_wait(server->control, start_replicas_and_coordinators, server);
    kl_log_manager_start(server->services.log_manager);
    if (!await(server, KL_EVENT_UNFENCED)) {
        return KL_OK;
    }
    kl_tiered_storage_start_backups(server);
    return kl_socket_server_start(server->services.broker_socket_server, error);
}

static void stop_replicas(void *arg)
{
    struct kl_server *server = arg;
    kl_cluster_unsubscribe(&server->subscriber);
    kl_replica_manager_stop(server->services.replicas, on_replicas_stopped, server);
}

void kl_broker_role_stop(struct kl_server *server)
{
    const struct kl_services *services = &server->services;
    if (!server->services.broker_socket_server) {
        return;
    }
    /* Controlled shutdown: keep serving clients until this broker's metadata names new leaders for
     * its partitions. */
    if (kl_events_has(server->events, KL_EVENT_UNFENCED) && !kl_events_failure(server->events) &&
        !kl_cluster_shut_down(services->cluster, CONTROLLED_SHUTDOWN_TIMEOUT_MS)) {
        KL_WARN(SERVER, "stopping without a controlled shutdown, since no controller approved one");
    }
    kl_socket_server_stop_accepting(server->services.broker_socket_server);

    /* Each component answers its waiting requests as it stops, so the socket server stops last. */
    kl_txn_coordinator_stop(services->txns);
    kl_group_coordinator_stop(services->groups);
    kl_share_partition_manager_stop(services->share_partitions);
    kl_persister_stop(services->persister);
    kl_share_coordinator_stop(services->share_coordinator);
    kl_tiered_storage_stop(server);
    kl_loop_call_and_wait(server->control, stop_replicas, server);
    kl_events_wait(server->events, KL_EVENT_REPLICAS_STOPPED);
    kl_cluster_stop(services->cluster);

    kl_socket_server_stop(server->services.broker_socket_server, DRAIN_MS);
}

void kl_broker_role_free(struct kl_server *server)
{
    const struct kl_services *services = &server->services;
    if (server->services.broker_socket_server) {
        kl_telemetry_store_free(services->telemetry);
        kl_txn_coordinator_free(services->txns);
        kl_group_coordinator_free(services->groups);
        kl_share_partition_manager_free(services->share_partitions);
        kl_persister_free(services->persister);
        kl_share_coordinator_free(services->share_coordinator);
        kl_replica_manager_free(services->replicas);
        kl_socket_server_free(server->services.broker_socket_server);
    }
    kl_tiered_storage_free(server);
    if (services->cluster) {
        kl_cluster_free(services->cluster);
    }
}
