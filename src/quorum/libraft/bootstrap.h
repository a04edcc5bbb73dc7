/* Runs a controller that has no raft directory. It sends QuorumGreeting requests to the other
 * controllers, and acts on their responses:
 *
 * - A controller responds that it is a member of a quorum, or a sole voter. This node copies its
 *   metadata log and keeps following it, as an observer. Once the quorum counts this node among its
 *   voters, the node becomes a member.
 * - Every expected voter responds that it is not a member either. The voter with the most
 *   up-to-date log then creates the quorum, and the others join it in the way above.
 *
 * So a voter with an empty disk never starts a second cluster, and a log inherited from a sole
 * voter or from Kafka's controllers is on each initial voter's disk before that voter first votes.
 * Threads: the control loop. */
#pragma once

#include "backend.h"
#include "libraft/raft_dir.h"
#include "metadata_log/log_fetcher.h"

struct kl_quorum_bootstrap;

struct kl_quorum_bootstrap_options {
    const struct kl_quorum_context *context;
    const char *path;
    struct kl_log_fetcher *fetcher;
    struct kl_membership *membership; /* Updated before on_member is called. */
    void (*on_member)(void *arg);
    void *arg;
};

/* Retains what options points to. Threads: any. */
struct kl_quorum_bootstrap *
kl_quorum_bootstrap_new(const struct kl_quorum_bootstrap_options *options);
void kl_quorum_bootstrap_free(struct kl_quorum_bootstrap *bootstrap);

/* Nothing may be queued in the metadata log at the start. It may be started again after
 * on_member. */
void kl_quorum_bootstrap_start(struct kl_quorum_bootstrap *bootstrap);
void kl_quorum_bootstrap_stop(struct kl_quorum_bootstrap *bootstrap);

/* Takes the fetcher's on_progress calls while this node is not a member. */
void kl_quorum_bootstrap_on_fetched(struct kl_quorum_bootstrap *bootstrap, int32_t leader_id,
                                    int32_t epoch);

/* Completes the response to another controller's greeting. */
void kl_quorum_bootstrap_describe(const struct kl_quorum_bootstrap *bootstrap,
                                  struct kl_quorum_greeting_response *response);
