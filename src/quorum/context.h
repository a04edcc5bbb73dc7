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
#include "membership/voter_registry.h"
#include "metadata_log/metadata_log.h"

/* The name of libraft's directory. It is inside __cluster_metadata-0, where Kafka ignores it. */
#define KL_RAFT_DIR_NAME "raft"

/* The epoch from which a new quorum goes on, if its log comes from a quorum that reached `epoch`.
 * Voters that were lost or removed may have reached later epochs than the remaining voters know. If
 * the new quorum reused such an epoch, a broker could hold different records at the same offset and
 * epoch, and would not detect the divergence. */
static inline int32_t kl_skip_epochs(int32_t epoch)
{
    const int32_t skipped = 100000;
    return epoch > 0 && epoch < (INT32_MAX / 2) - skipped ? epoch + skipped : epoch;
}

/* No field changes after kl_quorum_start, so any thread may read them. */
struct kl_quorum_context {
    struct kl_quorum *quorum;
    struct kl_loop *loop; /* The control loop. */
    struct kl_executors *executors;
    struct kl_log_manager *log_manager;
    struct kl_metadata_log *metadata_log;
    struct kl_incarnations *incarnations;
    struct kl_voter_registry *voters;

    struct kl_config *config; /* The settings at startup. Read only static settings from it. */
    const struct kl_node_config *node;
    struct kl_uuid directory_id; /* Of the log directory that holds the metadata log. */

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

/* Whether this node is writing a snapshot of its metadata log. */
bool kl_quorum_is_writing_snapshot(const struct kl_quorum *quorum);

/* Where the other controllers reach this one. Unknown if it has no controller listener. */
struct kl_voter_address kl_quorum_own_address(const struct kl_quorum *quorum);

/* How long a voter may go unheard before it counts as down. A healthy voter responds to several
 * heartbeats in that time. */
int32_t kl_quorum_voter_timeout_ms(const struct kl_quorum_context *context);

/* Creates a client, owned by loop, for a controller listener. If node_id is this node's, the client
 * uses the in-process link. Threads: any. */
struct kl_client *kl_quorum_connect(const struct kl_quorum_context *context, struct kl_loop *loop,
                                    int32_t node_id, const struct kl_voter_address *address);

/* INCONSISTENT_CLUSTER_ID if cluster_id differs from this node's. A null cluster_id is accepted,
 * and so is any while this node has none yet. */
enum kl_wire_error kl_quorum_check_cluster(const struct kl_quorum *quorum,
                                           struct kl_str cluster_id);

/* NONE if this node is the leader in that epoch, and otherwise the error for a request that
 * expects it to be. */
enum kl_wire_error kl_quorum_check_epoch(const struct kl_quorum *quorum, int32_t epoch);
