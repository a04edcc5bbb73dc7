/* This node's voter in the controller quorum (KIP-595). It commits the controller's metadata
 * batches, alone or through libraft, stores them in __cluster_metadata-0 with its snapshots, and
 * establishes the cluster id. klamm/quorum/serve.h has the request handlers.
 *
 *   kl_quorum_open -> kl_quorum_start -> kl_quorum_stop -> kl_quorum_free
 *
 * Threads: the control loop, except where a function says otherwise. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

#include "klamm/base/executors.h"
#include "klamm/base/loop.h"
#include "klamm/base/rcu.h"
#include "klamm/base/status.h"
#include "klamm/metadata/voters.h"
#include "klamm/quorum/raft_client.h"

struct kl_socket_server;
struct kl_quorum;
struct kl_log_manager;

struct kl_quorum_options {
    struct kl_loop *loop; /* The control loop; it need not be running yet. */
    struct kl_executors *executors;
    struct kl_rcu_pointer *config;
    struct kl_log_manager *log_manager; /* Must stay open until kl_quorum_stop has returned. */

    /* A new committed image was published. Both images are borrowed. May be NULL. */
    void (*on_image)(void *arg, const struct kl_image *old_image, const struct kl_image *new_image);

    /* A voter, perhaps this one, has become the active controller. May be NULL. */
    void (*on_leader)(void *arg, int32_t leader_id, int32_t epoch);

    /* The quorum has had a fatal error, and the node should stop with this message. Called at most
     * once. */
    void (*on_failed)(void *arg, const char *message);
    void *arg;
};

/* Loads the newest snapshot and the log after it. A sole voter whose log directories are new writes
 * a new cluster id to them. Fails, and changes nothing, if a sole voter's directories hold
 * partitions but no metadata log. Threads: any that may block. */
KL_MUST_USE enum kl_status kl_quorum_open(const struct kl_quorum_options *options,
                                          struct kl_quorum **quorum, struct kl_error *error);

/* Starts to take part in elections. socket_server serves the controller listeners, and must
 * outlive kl_quorum_stop. It may be NULL if there are no such listeners. */
void kl_quorum_start(struct kl_quorum *quorum, struct kl_socket_server *socket_server);

/* If this node is the leader, transfers leadership to another voter, and blocks until the transfer
 * has succeeded or failed. The node remains a voter. Does nothing on a sole voter.
 * Threads: any that is neither an event loop nor a worker, while the control loop runs. */
void kl_quorum_transfer_leadership(struct kl_quorum *quorum);

/* Resigns leadership, completes the delayed requests, and blocks until no work is left. The request
 * handlers may still be called afterwards, and respond with errors.
 * Threads: any that is neither an event loop nor a worker, while the control loop runs. */
void kl_quorum_stop(struct kl_quorum *quorum);

/* A quorum that was started must have been stopped. Threads: any, once no loop runs. */
void kl_quorum_free(struct kl_quorum *quorum);

/* Both results live as long as the quorum. The RCU pointer holds the committed struct kl_image, on
 * the leader and on followers. Threads: any. */
struct kl_raft_client *kl_quorum_raft_client(struct kl_quorum *quorum);
struct kl_rcu_pointer *kl_quorum_images(const struct kl_quorum *quorum);

/* The cluster id. It is NULL until the voters have agreed on one, and then never changes. Threads:
 * any. */
const char *kl_quorum_cluster_id(const struct kl_quorum *quorum);

/* The active controller as far as this node knows, or -1. Threads: any. */
int32_t kl_quorum_leader_id(const struct kl_quorum *quorum);

/* Where the active controller listens. Returns false if that is not known. */
bool kl_quorum_leader_address(const struct kl_quorum *quorum, struct kl_voter_address *address);

/* The voters, as far as this node knows. Threads: any. */
void kl_quorum_voters(const struct kl_quorum *quorum, struct kl_voter_set *voters);

/* If node_id is another voter and was the leader before this node, returns the time since its last
 * message, and otherwise 0. A failure of that leader is the usual cause of an election. */
int64_t kl_quorum_leader_silence_ms(const struct kl_quorum *quorum, int32_t node_id);
