/* Manages each processor loop's connections to other brokers, which are opened on first use. */
#include "klamm/coordinator/broker_clients.h"

#include "klamm/base/map.h"
#include "klamm/cluster/cluster.h"
#include "klamm/config/config.h"
#include "klamm/metadata/image.h"

struct peer {
    int32_t id;
    struct kl_str host;
    uint16_t port;
    struct kl_client *client;
};

/* Threads: its loop. */
struct per_loop {
    struct kl_broker_clients *clients;
    struct kl_loop *loop; /* NULL in an entry that belongs to no processor. */
    bool is_stopped;
    struct kl_map peers; /* By broker id. */
};

struct kl_broker_clients {
    struct kl_loop *control;
    struct kl_cluster *cluster;
    struct kl_rcu_pointer *configs;
    struct kl_executors *executors;
    char *client_id;
    struct kl_socket_server *local; /* NULL if this broker is called like any other. */
    struct kl_cluster_subscriber subscriber;
    struct per_loop per_loop[KL_MAX_LOOPS]; /* By kl_loop_index. */
};

static const struct kl_node_image *find_broker(const struct kl_broker_clients *clients, int32_t id)
{
    return kl_image_broker(kl_rcu_read(kl_cluster_images(clients->cluster)), id);
}

static void close_peer(struct per_loop *per_loop, struct peer *peer)
{
    kl_map_remove(&per_loop->peers, KL_BYTES_OF(peer->id));
    kl_client_close(peer->client);
    kl_str_free(peer->host);
    free(peer);
}

static struct peer *open_peer(struct per_loop *per_loop, int32_t id,
                              const struct kl_node_endpoint *endpoint)
{
    struct peer *peer = KL_NEW(struct peer);
    *peer = (struct peer){ .id = id, .host = kl_str_dup(endpoint->host), .port = endpoint->port };
    const bool is_self = id == kl_config_node(kl_rcu_read(per_loop->clients->configs))->id;
    const struct kl_client_options options = {
        .loop = per_loop->loop,
        .executors = per_loop->clients->executors,
        .config = per_loop->clients->configs,
        .target = KL_TO_BROKER,
        .host = peer->host.data,
        .port = peer->port,
        .local = is_self ? per_loop->clients->local : NULL,
        .client_id = per_loop->clients->client_id,
    };
    peer->client = kl_client_new(&options);
    kl_map_put(&per_loop->peers, KL_BYTES_OF(peer->id), peer);
    return peer;
}

struct kl_client *kl_broker_clients_get(struct kl_broker_clients *clients, int32_t broker_id)
{
    struct per_loop *per_loop = &clients->per_loop[kl_loop_index(kl_loop_current())];
    KL_ASSERT_OWNER(per_loop->loop);
    const struct kl_node_config *node = kl_config_node(kl_rcu_read(clients->configs));
    const struct kl_node_image *broker = find_broker(clients, broker_id);
    const struct kl_node_endpoint *endpoint =
        broker ? kl_node_image_endpoint(broker, kl_str_from(node->inter_broker_listener->name))
               : NULL;
    if (!endpoint || per_loop->is_stopped) {
        return NULL;
    }
    struct peer *peer = kl_map_get(&per_loop->peers, KL_BYTES_OF(broker_id));
    if (peer && (peer->port != endpoint->port || !kl_str_equal(peer->host, endpoint->host))) {
        close_peer(per_loop, peer);
        peer = NULL;
    }
    return (peer ? peer : open_peer(per_loop, broker_id, endpoint))->client;
}

/* Resets the connections to fenced and unregistered brokers. Requests to a frozen or unreachable
 * broker then fail at once, instead of waiting for their timeout. */
static void reset_fenced_peers(void *arg)
{
    const struct per_loop *per_loop = arg;
    KL_MAP_EACH(struct peer, peer, &per_loop->peers) {
        const struct kl_node_image *broker = find_broker(per_loop->clients, peer->id);
        if (!broker || broker->fenced) {
            kl_client_reset(peer->client);
        }
    }
}

static void on_image(struct kl_cluster_subscriber *subscriber, const struct kl_image *old_image,
                     const struct kl_image *new_image)
{
    struct kl_broker_clients *clients =
        KL_CONTAINER_OF(subscriber, struct kl_broker_clients, subscriber);
    if (kl_tree_same(&old_image->brokers, &new_image->brokers)) {
        return;
    }
    for (size_t i = 0; i < KL_MAX_LOOPS; i++) {
        if (clients->per_loop[i].loop) {
            kl_loop_call(clients->per_loop[i].loop, reset_fenced_peers, &clients->per_loop[i]);
        }
    }
}

struct kl_broker_clients *kl_broker_clients_new(const struct kl_coordinator_host *host,
                                                struct kl_executors *executors, const char *purpose)
{
    struct kl_broker_clients *clients = KL_NEW(struct kl_broker_clients);
    clients->control = host->control;
    clients->cluster = host->cluster;
    clients->configs = host->configs;
    clients->executors = executors;
    struct kl_config *config = kl_rcu_acquire(host->configs);
    clients->client_id = kl_format("broker-%d-%s", kl_config_node(config)->id, purpose);
    kl_config_release(config);
    for (size_t i = 0; i < host->processor_count; i++) {
        clients->per_loop[kl_loop_index(host->processors[i])] =
            (struct per_loop){ .clients = clients, .loop = host->processors[i] };
    }
    return clients;
}

void kl_broker_clients_use_local_link(struct kl_broker_clients *clients,
                                      struct kl_socket_server *server)
{
    clients->local = server;
}

void kl_broker_clients_start(struct kl_broker_clients *clients)
{
    KL_ASSERT_OWNER(clients->control);
    clients->subscriber.on_image = on_image;
    kl_cluster_subscribe(clients->cluster, &clients->subscriber);
}

static void unsubscribe(void *subscriber)
{
    kl_cluster_unsubscribe(subscriber);
}

static void stop_on_loop(void *arg)
{
    struct per_loop *per_loop = arg;
    per_loop->is_stopped = true;
    KL_MAP_EACH(struct peer, peer, &per_loop->peers) {
        close_peer(per_loop, peer);
    }
    kl_map_fini(&per_loop->peers);
}

void kl_broker_clients_stop(struct kl_broker_clients *clients)
{
    kl_loop_call_and_wait(clients->control, unsubscribe, &clients->subscriber);
    for (size_t i = 0; i < KL_MAX_LOOPS; i++) {
        if (clients->per_loop[i].loop) {
            kl_loop_call_and_wait(clients->per_loop[i].loop, stop_on_loop, &clients->per_loop[i]);
        }
    }
}

void kl_broker_clients_free(struct kl_broker_clients *clients)
{
    free(clients->client_id);
    free(clients);
}
