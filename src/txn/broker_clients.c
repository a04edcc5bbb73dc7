/* Manages each loop's connections to other brokers, which are opened on first use. */
#include "coordinator_internal.h"
#include "klamm/config/config.h"

struct peer {
    int32_t id;
    struct kl_str host;
    uint16_t port;
    struct kl_client *clients[KL_CHANNEL_COUNT];
};

static void close_peer(struct kl_txn_loop *per_loop, struct peer *peer)
{
    kl_map_remove(&per_loop->peers, KL_BYTES_OF(peer->id));
    for (size_t i = 0; i < KL_CHANNEL_COUNT; i++) {
        kl_client_close(peer->clients[i]);
    }
    kl_str_free(peer->host);
    free(peer);
}

static struct peer *open_peer(struct kl_txn_loop *per_loop, int32_t id,
                              const struct kl_node_endpoint *endpoint)
{
    static const char *const purposes[KL_CHANNEL_COUNT] = {
        [KL_CHANNEL_VERIFICATION] = "txn-checks",
        [KL_CHANNEL_MARKERS] = "txn-markers",
    };
    struct peer *peer = KL_NEW(struct peer);
    *peer = (struct peer){ .id = id, .host = kl_str_dup(endpoint->host), .port = endpoint->port };
    for (size_t i = 0; i < KL_CHANNEL_COUNT; i++) {
        char *client_id = kl_format("broker-%d-%s", per_loop->txns->node_id, purposes[i]);
        const struct kl_client_options options = {
            .loop = per_loop->loop,
            .executors = per_loop->txns->options.executors,
            .config = per_loop->txns->options.host.configs,
            .target = KL_TO_BROKER,
            .host = peer->host.data,
            .port = peer->port,
            .client_id = client_id,
        };
        peer->clients[i] = kl_client_new(&options);
        free(client_id);
    }
    kl_map_put(&per_loop->peers, KL_BYTES_OF(peer->id), peer);
    return peer;
}

struct kl_client *kl_txn_broker_client(struct kl_txn_loop *per_loop, int32_t broker_id,
                                       enum kl_txn_channel channel)
{
    const struct kl_node_config *node =
        kl_config_node(kl_rcu_read(per_loop->txns->options.host.configs));
    const struct kl_node_image *broker = kl_image_broker(kl_txn_image(per_loop->txns), broker_id);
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
    return (peer ? peer : open_peer(per_loop, broker_id, endpoint))->clients[channel];
}

void kl_txn_close_broker_clients(struct kl_txn_loop *per_loop)
{
    KL_MAP_EACH(struct peer, peer, &per_loop->peers) {
        close_peer(per_loop, peer);
    }
    kl_map_fini(&per_loop->peers);
}

/* Resets the connections to fenced and unregistered brokers. Requests to a frozen or unreachable
 * broker then fail at once, instead of waiting for their timeout. */
static void reset_fenced_peers(void *arg)
{
    const struct kl_txn_loop *per_loop = arg;
    KL_MAP_EACH(struct peer, peer, &per_loop->peers) {
        const struct kl_node_image *broker =
            kl_image_broker(kl_txn_image(per_loop->txns), peer->id);
        for (size_t i = 0; i < KL_CHANNEL_COUNT && (!broker || broker->fenced); i++) {
            kl_client_reset(peer->clients[i]);
        }
    }
}

void kl_txn_on_image(struct kl_cluster_subscriber *subscriber, const struct kl_image *old_image,
                     const struct kl_image *new_image)
{
    struct kl_txn_coordinator *txns =
        KL_CONTAINER_OF(subscriber, struct kl_txn_coordinator, subscriber);
    if (kl_tree_same(&old_image->brokers, &new_image->brokers)) {
        return;
    }
    pthread_mutex_lock(&txns->mutex);
    for (size_t i = 0; i < KL_MAX_LOOPS; i++) {
        if (txns->per_loop[i] && !txns->is_stopped) {
            kl_loop_call(txns->per_loop[i]->loop, reset_fenced_peers, txns->per_loop[i]);
        }
    }
    pthread_mutex_unlock(&txns->mutex);
}
