/* Declares the state and functions that the files of the transaction coordinator service share.
 * Threads: a kl_txn_loop belongs to its loop; other fields are as marked. */
#pragma once

#include <pthread.h>

#include "klamm/base/map.h"
#include "klamm/cluster/cluster.h"
#include "klamm/coordinator/broker_clients.h"
#include "klamm/metadata/image.h"
#include "klamm/txn/txn_coordinator.h"

/* The timeout of requests to other brokers. Local marker writes get half of it. */
#define KL_TXN_PEER_TIMEOUT_MS 10000

/* The marker writes that belong to one loop. */
struct kl_txn_loop {
    struct kl_txn_coordinator *txns;
    struct kl_loop *loop;
    bool is_stopped;
    /* Transactions whose markers are being written, by transactional id. */
    struct kl_map completions;
};

struct kl_txn_coordinator {
    struct kl_txn_coordinator_options options; /* The fields up to the mutex are immutable. */
    int32_t node_id;
    struct kl_coordinator *coordinator;
    struct kl_collector *collector;
    struct kl_txn_host host;
    /* Markers and verifications use separate connections. A verification can wait at the
     * coordinator for markers, and would block them on a shared connection. */
    struct kl_broker_clients *marker_clients;
    struct kl_broker_clients *verification_clients;

    pthread_mutex_t mutex; /* Guards is_stopped and the creation of per_loop entries. */
    bool is_stopped;
    struct kl_txn_loop *per_loop[KL_MAX_LOOPS];
};

/* Returns the calling loop's entry, creating it on first use. */
struct kl_txn_loop *kl_txn_loop(struct kl_txn_coordinator *txns);

const struct kl_image *kl_txn_image(const struct kl_txn_coordinator *txns);

/* Returns the partition of __transaction_state that holds the transactional id, or NULL. */
const struct kl_partition_image *kl_txn_state_partition(const struct kl_txn_coordinator *txns,
                                                        struct kl_str id);

/* Starts writing the markers of a prepared transaction. This is kl_txn_host.on_prepared. */
void kl_txn_start_completion(struct kl_txn_host *host, struct kl_str id);
void kl_txn_stop_completions(struct kl_txn_loop *per_loop);
