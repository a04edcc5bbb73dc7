/* A controller's seat in the quorum. It commits the controller's batches, alone or through
 * libraft, keeps them in __cluster_metadata-0 with its snapshots, and settles the cluster id.
 * klamm/quorum/serve.h answers those who read that log.
 *
 *   kl_quorum_open -> kl_quorum_start -> [kl_quorum_hand_over] -> kl_quorum_stop -> kl_quorum_free
 *
 * Threads: the control loop, except where a function says otherwise. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

#include "klamm/base/loop.h"
#include "klamm/base/rcu.h"
#include "klamm/base/status.h"
#include "klamm/base/workers.h"
#include "klamm/quorum/raft_client.h"

struct kl_socket_server;
struct kl_quorum;
struct kl_log_manager;

struct kl_quorum_options {
    struct kl_loop *loop; /* The control loop; it need not be running yet. */
    struct kl_workers *workers;
    struct kl_rcu_pointer *config;
    struct kl_log_manager *store; /* Open, and to be closed only after kl_quorum_stop. */

    /* A new committed image was published; both are borrowed. May be NULL. */
    void (*on_image)(void *arg, const struct kl_image *old_image, const struct kl_image *new_image);

    /* A voter, perhaps this one, has become the active controller. May be NULL. */
    void (*on_leader)(void *arg, int32_t leader_id, int32_t epoch);

    /* The quorum cannot go on, and the node should stop with this message. At most once. */
    void (*on_failed)(void *arg, const char *message);
    void *arg;
};

/* Loads the newest snapshot and the log after it. A sole voter that finds new directories gives
 * them a new cluster id. Refuses, changing nothing, directories that hold partitions but not the
 * metadata that they belong to. Threads: any that may block. */
KL_MUST_USE enum kl_status kl_quorum_open(const struct kl_quorum_options *options,
                                          struct kl_quorum **quorum, struct kl_error *error);

/* Starts to seek the lead. net serves the controller listeners, and must outlive kl_quorum_stop;
 * it may be NULL if there are none. */
void kl_quorum_start(struct kl_quorum *quorum, struct kl_socket_server *net);

/* Passes the lead, if this node has it, to another voter. Returns when that is done or has
 * failed; at once for a sole voter. The node goes on voting.
 * Threads: any that is neither a loop's nor a worker, while the control loop runs. */
void kl_quorum_hand_over(struct kl_quorum *quorum);

/* Deposes the controller, answers the requests that wait, and returns when no work is left.
 * Requests may still be served afterwards, and are refused.
 * Threads: any that is neither a loop's nor a worker, while the control loop runs. */
void kl_quorum_stop(struct kl_quorum *quorum);

/* A quorum that was started must have been stopped. Threads: any, once no loop runs. */
void kl_quorum_free(struct kl_quorum *quorum);

/* Both last as long as the quorum. The cell publishes the committed struct kl_image, on the
 * leader and the other voters alike. Threads: any. */
struct kl_raft_client *kl_quorum_raft_client(struct kl_quorum *quorum);
struct kl_rcu_pointer *kl_quorum_images(const struct kl_quorum *quorum);

/* NULL until the voters have agreed on it; then it never changes. Threads: any. */
const char *kl_quorum_cluster_id(const struct kl_quorum *quorum);

/* The active controller as far as this node knows, or -1. Threads: any. */
int32_t kl_quorum_leader_id(const struct kl_quorum *quorum);

/* If node_id is another voter and led before this one did, how long ago it was last heard from;
 * otherwise 0. Its silence is usually what caused the election. */
int64_t kl_quorum_leader_silence_ms(const struct kl_quorum *quorum, int32_t node_id);
