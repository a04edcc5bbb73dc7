/* Builds a broker's link to the controller, and takes the broker through its life in the cluster.
 * This is for the server; other areas use klamm/cluster/cluster.h and klamm/cluster/calls.h.
 *
 *   kl_cluster_new -> kl_cluster_start -> on_caught_up -> kl_cluster_unfence -> on_unfenced
 *                  -> [kl_cluster_shut_down] -> kl_cluster_stop -> kl_cluster_free
 *
 * Threads: as each function says. The callbacks run on the control loop, each at most once. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

#include "klamm/base/loop.h"
#include "klamm/base/workers.h"
#include "klamm/cluster/cluster.h"

struct kl_socket_server;
struct kl_log_manager;

struct kl_cluster_options {
    struct kl_loop *loop; /* The control loop; it need not be running yet. */
    struct kl_workers *workers;
    struct kl_rcu_pointer *config;

    /* Open. The link gives new directories the cluster's id, and registers the directories. */
    struct kl_log_manager *store;

    /* The broker is registered, and the published image holds that registration. */
    void (*on_caught_up)(void *arg);

    /* The published image shows the broker unfenced, so clients will be sent to it. */
    void (*on_unfenced)(void *arg);

    /* The broker cannot be part of the cluster, and should stop with this message. */
    void (*on_failed)(void *arg, const char *message);
    void *arg;
};

/* Threads: any. */
struct kl_cluster *kl_cluster_new(const struct kl_cluster_options *options);

/* broker_net, which may be NULL, tells which ports were bound for listeners on port 0.
 * controller_net is this node's controller, to be reached by the in-process link; NULL on a node
 * that is only a broker. Both must outlive kl_cluster_stop. Threads: the control loop. */
void kl_cluster_start(struct kl_cluster *cluster, struct kl_socket_server *broker_net,
                      struct kl_socket_server *controller_net);

/* For a node that is also a voter, and so hears of an election before the link would find
 * out by asking. Threads: the control loop. */
void kl_cluster_note_leader(struct kl_cluster *cluster, int32_t leader_id, int32_t epoch);

/* Says that the logs are recovered, and the broker may be given partitions to lead. It may come
 * before on_caught_up. Threads: the control loop. */
void kl_cluster_unfence(struct kl_cluster *cluster);

/* Asks the controller to move this broker's leaderships away, and waits until it has and the
 * published image shows it. False if timeout_ms passed first, or no controller can be found.
 * Threads: any that is neither a loop's nor a worker, while the control loop runs. */
bool kl_cluster_shut_down(struct kl_cluster *cluster, int64_t timeout_ms);

/* Closes the connections, and completes every pending call, as it will any later one, with
 * KL_CLOSED. No subscriber is called afterwards.
 * Threads: any that is neither a loop's nor a worker, while the control loop runs. */
void kl_cluster_stop(struct kl_cluster *cluster);

/* A link that was started must have been stopped. Threads: any, once the loops are freed. */
void kl_cluster_free(struct kl_cluster *cluster);
