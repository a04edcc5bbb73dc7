/* Creates, starts and stops a broker's controller client, and drives unfencing and controlled
 * shutdown. Only the server uses this header; other areas use klamm/cluster/cluster.h and
 * klamm/cluster/calls.h.
 *
 *   kl_cluster_new -> kl_cluster_start -> on_caught_up -> kl_cluster_unfence -> on_unfenced
 *                  -> [kl_cluster_shut_down] -> kl_cluster_stop -> kl_cluster_free
 *
 * Threads: as each function says. The callbacks run on the control loop, each at most once. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

#include "klamm/base/executors.h"
#include "klamm/base/loop.h"
#include "klamm/cluster/cluster.h"

struct kl_socket_server;
struct kl_log_manager;

struct kl_cluster_options {
    struct kl_loop *loop; /* The control loop; it need not be running yet. */
    struct kl_executors *executors;
    struct kl_rcu_pointer *config;

    /* The log manager, already open. The client writes the cluster id into new log directories, and
     * lists the directories in the broker's registration. */
    struct kl_log_manager *log_manager;

    /* The broker is registered, and the published image holds that registration. */
    void (*on_caught_up)(void *arg);

    /* The published image shows the broker unfenced, so clients will be sent to it. */
    void (*on_unfenced)(void *arg);

    /* A fatal error: the broker cannot be part of the cluster, and should exit with this
     * message. */
    void (*on_failed)(void *arg, const char *message);
    void *arg;
};

/* Threads: any. */
struct kl_cluster *kl_cluster_new(const struct kl_cluster_options *options);

/* broker_net, which may be NULL, supplies the bound ports of listeners configured with port 0.
 * controller_net is the socket server of this node's own controller, which the client connects to
 * in-process; it is NULL on a broker-only node. Both must outlive kl_cluster_stop.
 * Threads: the control loop. */
void kl_cluster_start(struct kl_cluster *cluster, struct kl_socket_server *broker_net,
                      struct kl_socket_server *controller_net);

/* Tells the client who leads the quorum. A node that is also a voter learns of an election before
 * its metadata fetcher would. Threads: the control loop. */
void kl_cluster_note_leader(struct kl_cluster *cluster, int32_t leader_id, int32_t epoch);

/* Asks the controller to unfence the broker. Call it once the logs are recovered; that may be
 * before on_caught_up.
 * Threads: the control loop. */
void kl_cluster_unfence(struct kl_cluster *cluster);

/* Controlled shutdown: asks the controller to move this broker's leaderships away, and blocks until
 * the controller has approved and the published image shows the broker fenced. Returns false if
 * timeout_ms passes first, or no controller can be reached.
 * Threads: any thread but a loop or a worker, while the control loop runs. */
bool kl_cluster_shut_down(struct kl_cluster *cluster, int64_t timeout_ms);

/* Closes the connections, and completes every pending and later call with KL_CLOSED. No subscriber
 * is called afterwards.
 * Threads: any thread but a loop or a worker, while the control loop runs. */
void kl_cluster_stop(struct kl_cluster *cluster);

/* A link that was started must have been stopped. Threads: any, once the loops are freed. */
void kl_cluster_free(struct kl_cluster *cluster);
