/* The interface that the quorum gives its components: the backends, the observer handlers and
 * controller registration. They share a context of dependencies, and use the quorum's own state
 * only through the functions here and in backend.h.
 * Threads: the control loop, except where a comment says otherwise. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

#include "incarnations.h"
#include "klamm/config/node.h"
#include "klamm/protocol/errors.h"
#include "klamm/quorum/quorum.h"
#include "metadata_log/metadata_log.h"

/* The name of libraft's directory. It is inside __cluster_metadata-0, where Kafka ignores it. */
#define KL_RAFT_DIR_NAME "raft"

/* No field changes after kl_quorum_start, so any thread may read them. */
struct kl_quorum_context {
    struct kl_quorum *quorum;
    struct kl_loop *loop; /* The control loop. */
    struct kl_executors *executors;
    struct kl_log_manager *log_manager;
    struct kl_metadata_log *metadata_log;
    struct kl_incarnations *incarnations;

    struct kl_config *config; /* The settings at startup. Read only static settings from it. */
    const struct kl_node_config *node;
    struct kl_broker_ids voter_ids; /* From controller.quorum.voters, including this node. */
    struct kl_uuid directory_id;    /* Of the log directory that holds the metadata log. */

    /* The highest leader epoch in the metadata log, or in Kafka's quorum-state file, at startup. */
    int32_t epoch_at_open;
};

/* The highest leader epoch that this voter knows. */
int32_t kl_quorum_epoch(const struct kl_quorum *quorum);

/* Whether kl_quorum_stop has been called. */
bool kl_quorum_is_stopping(const struct kl_quorum *quorum);

/* Call these around each request or job that will call back on the control loop. kl_quorum_stop
 * waits until all such work has ended. */
void kl_quorum_begin_work(struct kl_quorum *quorum);
void kl_quorum_end_work(struct kl_quorum *quorum);

/* The entry for node_id in controller.quorum.voters, or NULL if there is none with an address.
 * Threads: any. */
const struct kl_voter_config *kl_quorum_voter(const struct kl_quorum_context *context,
                                              int32_t node_id);

/* Creates a client, owned by loop, for the controller listener of voter, which may be this node.
 * Threads: any. */
struct kl_client *kl_quorum_connect(const struct kl_quorum_context *context, struct kl_loop *loop,
                                    const struct kl_voter_config *voter);

/* INCONSISTENT_CLUSTER_ID if cluster_id differs from this node's. A null cluster_id is accepted,
 * and so is any while this node has none yet. */
enum kl_wire_error kl_quorum_check_cluster(const struct kl_quorum *quorum,
                                           struct kl_str cluster_id);

/* NONE if this node is the leader in that epoch, and otherwise the error for a request that
 * expects it to be. */
enum kl_wire_error kl_quorum_check_epoch(const struct kl_quorum *quorum, int32_t epoch);
