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

#include "internal.h"
#include "klamm/quorum/serve.h"
#include "libraft/raft_dir.h"

struct kl_founding;

/* Retains its arguments. on_member runs once membership says that this voter is one. */
struct kl_founding *kl_founding_new(struct kl_quorum *quorum, const char *path,
                                    struct kl_membership *membership, void (*on_member)(void *arg),
                                    void *arg);
void kl_founding_start(struct kl_founding *founding);
void kl_founding_stop(struct kl_founding *founding);
void kl_founding_free(struct kl_founding *founding);

/* Answers another voter's greeting, whether this one is a member or not. */
void kl_founding_answer(struct kl_quorum *quorum, const struct kl_membership *membership,
                        kl_quorum_reply_fn *on_reply, void *arg);
