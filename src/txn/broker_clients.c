/* A lane's connections to the other brokers, made when first needed. */
#include "coordinator_internal.h"
#include "klamm/config/config.h"

struct peer {
    int32_t id;
    struct kl_str host;
    uint16_t port;
    struct kl_client *clients[KL_CHANNEL_COUNT];
};

static void close_peer(struct kl_txn_lane *lane, struct peer *peer)
{
    kl_map_remove(&lane->peers, KL_BYTES_OF(peer->id));
    for (size_t i = 0; i < KL_CHANNEL_COUNT; i++) {
        kl_client_close(peer->clients[i]);
    }
    kl_str_free(peer->host);
    free(peer);
}

static struct peer *open_peer(struct kl_txn_lane *lane, int32_t id,
                              const struct kl_node_endpoint *endpoint)
{
    static const char *const purposes[KL_CHANNEL_COUNT] = {
        [KL_CHANNEL_CHECKS] = "txn-checks",
        [KL_CHANNEL_MARKERS] = "txn-markers",
    };
    struct peer *peer = KL_NEW(struct peer);
    *peer = (struct peer){ .id = id, .host = kl_str_dup(endpoint->host), .port = endpoint->port };
    for (size_t i = 0; i < KL_CHANNEL_COUNT; i++) {
        char *client_id = kl_format("broker-%d-%s", lane->txns->node_id, purposes[i]);
        const struct kl_client_options options = {
            .loop = lane->loop,
            .workers = lane->txns->options.workers,
            .config = lane->txns->options.host.configs,
            .target = KL_TO_BROKER,
            .host = peer->host.data,
            .port = peer->port,
            .client_id = client_id,
        };
        peer->clients[i] = kl_client_new(&options);
        free(client_id);
    }
    kl_map_put(&lane->peers, KL_BYTES_OF(peer->id), peer);
    return peer;
}

struct kl_client *kl_txn_peer(struct kl_txn_lane *lane, int32_t broker_id,
                              enum kl_txn_channel channel)
{
    const struct kl_node_config *node =
        kl_config_node(kl_rcu_read(lane->txns->options.host.configs));
    const struct kl_node_image *broker = kl_image_broker(kl_txn_image(lane->txns), broker_id);
    const struct kl_node_endpoint *endpoint =
        broker ? kl_node_image_endpoint(broker, kl_str_from(node->inter_broker_listener->name))
               : NULL;
    if (!endpoint || lane->is_stopped) {
        return NULL;
    }
    struct peer *peer = kl_map_get(&lane->peers, KL_BYTES_OF(broker_id));
    if (peer && (peer->port != endpoint->port || !kl_str_equal(peer->host, endpoint->host))) {
        close_peer(lane, peer);
        peer = NULL;
    }
    return (peer ? peer : open_peer(lane, broker_id, endpoint))->clients[channel];
}

void kl_txn_close_peers(struct kl_txn_lane *lane)
{
    KL_MAP_EACH(struct peer, peer, &lane->peers) {
        close_peer(lane, peer);
    }
    kl_map_fini(&lane->peers);
}

/* What is outstanding at a frozen or cut-off broker would otherwise wait out its timeout. */
static void reset_fenced_peers(void *arg)
{
    const struct kl_txn_lane *lane = arg;
    KL_MAP_EACH(struct peer, peer, &lane->peers) {
        const struct kl_node_image *broker = kl_image_broker(kl_txn_image(lane->txns), peer->id);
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
        if (txns->lanes[i] && !txns->is_stopped) {
            kl_loop_call(txns->lanes[i]->loop, reset_fenced_peers, txns->lanes[i]);
        }
    }
    pthread_mutex_unlock(&txns->mutex);
}
