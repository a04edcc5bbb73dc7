/* Bootstrap: makes a voter that has no raft directory a member of the quorum. The voter sends
 * QuorumGreeting requests to the other voters until one of these is true:
 *
 * - Every other voter has responded that it is not a member either. The voter with the most
 *   up-to-date log then creates the quorum: it writes the bootstrap config, and its metadata
 *   becomes the quorum's initial state.
 * - One voter responds that it is a member. This voter then copies that member's bootstrap config
 *   and metadata.
 *
 * So a voter with an empty disk never starts a second cluster, and a log inherited from a sole
 * voter or from Kafka's controllers is on each initial voter's disk before that voter first votes.
 * Threads: the control loop. */
#pragma once

#include "backend.h"
#include "klamm/quorum/serve.h"
#include "libraft/raft_dir.h"

struct kl_quorum_bootstrap;

/* Retains its arguments. When bootstrap completes, it updates *membership and calls on_member. */
struct kl_quorum_bootstrap *kl_quorum_bootstrap_new(const struct kl_quorum_context *context,
                                                    const char *path,
                                                    struct kl_membership *membership,
                                                    void (*on_member)(void *arg), void *arg);
void kl_quorum_bootstrap_start(struct kl_quorum_bootstrap *bootstrap);
void kl_quorum_bootstrap_stop(struct kl_quorum_bootstrap *bootstrap);
void kl_quorum_bootstrap_free(struct kl_quorum_bootstrap *bootstrap);

/* Responds to another voter's QuorumGreeting request, whether or not this voter is a member. */
void kl_quorum_bootstrap_handle_greeting(const struct kl_quorum_context *context,
                                         const struct kl_membership *membership,
                                         kl_quorum_reply_fn *on_reply, void *arg);
