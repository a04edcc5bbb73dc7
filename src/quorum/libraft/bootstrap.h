/* How a voter that has no raft directory becomes a member. It greets the others until one of two
 * things is true:
 *
 *   - Every one of them has answered that it is no member either. The voter whose log is furthest
 *     on then founds the quorum: it writes the charter, and its metadata becomes the quorum's.
 *   - One of them is a member. The voter takes that one's charter and metadata.
 *
 * So an empty disk never starts a second cluster, and a log from a sole voter or from Kafka's
 * controllers is on every founder's disk before its first vote.
 * Threads: the control loop. */
#pragma once

#include "backend.h"
#include "klamm/quorum/serve.h"
#include "libraft/raft_dir.h"

struct kl_quorum_bootstrap;

/* Retains its arguments. on_member runs once membership says that this voter is one. */
struct kl_quorum_bootstrap *kl_quorum_bootstrap_new(const struct kl_quorum_context *context,
                                                    const char *path,
                                                    struct kl_membership *membership,
                                                    void (*on_member)(void *arg), void *arg);
void kl_quorum_bootstrap_start(struct kl_quorum_bootstrap *bootstrap);
void kl_quorum_bootstrap_stop(struct kl_quorum_bootstrap *bootstrap);
void kl_quorum_bootstrap_free(struct kl_quorum_bootstrap *bootstrap);

/* Answers another voter's greeting, whether this one is a member or not. */
void kl_quorum_bootstrap_handle_greeting(const struct kl_quorum_context *context,
                                         const struct kl_membership *membership,
                                         kl_quorum_reply_fn *on_reply, void *arg);
