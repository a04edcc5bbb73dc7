/* Creates, starts and stops the remote log manager, and passes it each metadata image. */
#include "klamm/coordinator/broker_clients.h"
#include "klamm/metrics/metrics.h"
#include "manager/internal.h"
#include "manager/replayer.h"

static struct kl_broker_clients *new_clients(const struct kl_tiering *tiering, const char *purpose)
{
    const struct kl_tiering_options *options = &tiering->options;
    const struct kl_coordinator_host host = {
        .control = options->control,
        .processors = &options->loop,
        .processor_count = 1,
        .configs = options->configs,
        .cluster = options->cluster,
    };
    struct kl_broker_clients *clients = kl_broker_clients_new(&host, options->executors, purpose);
    kl_broker_clients_use_local_link(clients, options->socket_server);
    return clients;
}

struct kl_tiering *kl_tiering_new(const struct kl_tiering_options *options)
{
    struct kl_tiering *tiering = KL_NEW(struct kl_tiering);
    struct kl_config *config = kl_rcu_acquire(options->configs);
    tiering->options = *options;
    tiering->node_id = kl_config_node(config)->id;
    kl_config_release(config);

    pthread_mutex_init(&tiering->mutex, NULL);
    tiering->image = kl_image_new_empty();
    tiering->replayer = kl_replayer_new(tiering);
    tiering->fetch_clients = new_clients(tiering, "remote-metadata-reader");
    tiering->produce_clients = new_clients(tiering, "remote-metadata-writer");
    /* Both are resized from the settings when they are used. */
    tiering->copy_executor = kl_executor_new("tier-copy", 1);
    tiering->expiration_executor = kl_executor_new("tier-delete", 1);
    kl_copier_init(tiering);
    tiering->collector = kl_tiering_collector_new(tiering);
    return tiering;
}

static void apply_next_image(void *arg)
{
    struct kl_tiering *tiering = arg;
    const struct kl_image *image = atomic_exchange(&tiering->next_image, NULL);
    if (tiering->is_stopped) {
        kl_image_release(image);
    } else {
        kl_tiering_apply_image(tiering, image);
    }
}

/* If the tiering loop is busy, it skips to the newest image. */
static void on_image(struct kl_cluster_subscriber *subscriber, const struct kl_image *old_image,
                     const struct kl_image *new_image)
{
    struct kl_tiering *tiering = KL_CONTAINER_OF(subscriber, struct kl_tiering, subscriber);
    if (kl_tree_same(&old_image->topics, &new_image->topics) &&
        kl_tree_same(&old_image->configs, &new_image->configs) &&
        kl_tree_same(&old_image->brokers, &new_image->brokers)) {
        return;
    }
    const struct kl_image *skipped =
        atomic_exchange(&tiering->next_image, kl_image_retain(new_image));
    if (skipped) {
        kl_image_release(skipped);
    } else {
        kl_loop_call(tiering->options.loop, apply_next_image, tiering);
    }
}

void kl_tiering_start(struct kl_tiering *tiering)
{
    kl_broker_clients_start(tiering->fetch_clients);
    kl_broker_clients_start(tiering->produce_clients);
    tiering->subscriber.on_image = on_image;
    kl_cluster_subscribe(tiering->options.cluster, &tiering->subscriber);
}

static void unsubscribe(void *subscriber)
{
    kl_cluster_unsubscribe(subscriber);
}

static void stop_on_loop(void *arg)
{
    struct kl_tiering *tiering = arg;
    tiering->is_stopped = true;
    KL_MAP_EACH(struct kl_tiered_partition, partition, &tiering->partitions) {
        kl_tiered_partition_drop(partition);
    }
    kl_replayer_stop(tiering->replayer);
    kl_timer_stop(&tiering->copy_timer);
}

void kl_tiering_stop(struct kl_tiering *tiering)
{
    kl_loop_call_and_wait(tiering->options.control, unsubscribe, &tiering->subscriber);
    kl_loop_call_and_wait(tiering->options.loop, stop_on_loop, tiering);
    kl_broker_clients_stop(tiering->fetch_clients);
    kl_broker_clients_stop(tiering->produce_clients);
}

void kl_tiering_drain(struct kl_tiering *tiering)
{
    kl_executor_drain(tiering->copy_executor);
    kl_executor_drain(tiering->expiration_executor);
}

void kl_tiering_free(struct kl_tiering *tiering)
{
    kl_collector_free(tiering->collector);
    kl_executor_free(tiering->copy_executor);
    kl_executor_free(tiering->expiration_executor);
    kl_broker_clients_free(tiering->fetch_clients);
    kl_broker_clients_free(tiering->produce_clients);
    kl_replayer_free(tiering->replayer);
    kl_image_release(tiering->image);
    kl_map_fini(&tiering->partitions);
    pthread_mutex_destroy(&tiering->mutex);
    free(tiering);
}
