/* The inside of the transaction service.
 * Threads: a lane belongs to its loop; the rest is as marked. */
#pragma once

#include <pthread.h>

#include "klamm/base/map.h"
#include "klamm/cluster/cluster.h"
#include "klamm/metadata/image.h"
#include "klamm/net/client.h"
#include "klamm/txn/txn_coordinator.h"

/* How long another broker, or a partition's replicas, get to answer. */
#define KL_TXN_PEER_TIMEOUT_MS 10000

/* Markers have a connection of their own, since a check may be waiting for them. */
enum kl_txn_channel {
    KL_CHANNEL_VERIFICATION,
    KL_CHANNEL_MARKERS,
    KL_CHANNEL_COUNT,
};

/* What one loop has under way. */
struct kl_txn_loop {
    struct kl_txn_coordinator *txns;
    struct kl_loop *loop;
    bool is_stopped;
    struct kl_map peers;       /* By broker id. */
    struct kl_map completions; /* By transactional id. */
};

struct kl_txn_coordinator {
    struct kl_txn_coordinator_options options; /* Immutable, as are the next three. */
    int32_t node_id;
    struct kl_coordinator *coordinator;
    struct kl_collector *collector;
    struct kl_txn_host host;
    struct kl_cluster_subscriber subscriber; /* The control loop's. */

    pthread_mutex_t mutex; /* Guards the making of lanes, and is_stopped. */
    bool is_stopped;
    struct kl_txn_loop *per_loop[KL_MAX_LOOPS];
};

/* The calling loop's. */
struct kl_txn_loop *kl_txn_loop(struct kl_txn_coordinator *txns);

const struct kl_image *kl_txn_image(const struct kl_txn_coordinator *txns);

/* The partition of __transaction_state that holds the id, or NULL. */
const struct kl_partition_image *kl_txn_state_partition(const struct kl_txn_coordinator *txns,
                                                        struct kl_str id);

/* NULL if the broker cannot be addressed, or the lane is stopped. */
struct kl_client *kl_txn_broker_client(struct kl_txn_loop *per_loop, int32_t broker_id,
                                       enum kl_txn_channel channel);
void kl_txn_close_broker_clients(struct kl_txn_loop *per_loop);
void kl_txn_on_image(struct kl_cluster_subscriber *subscriber, const struct kl_image *old_image,
                     const struct kl_image *new_image);

/* Sees a prepared transaction through. For kl_txn_host. */
void kl_txn_start_completion(struct kl_txn_host *host, struct kl_str id);
void kl_txn_stop_completions(struct kl_txn_loop *per_loop);
