/* All the TLS contexts of one node, loaded together: each listener's, and those with which it
 * connects to other nodes. A set exists only if the nodes could talk to each other with it.
 * Threads: immutable and counted. */
#pragma once

#include "klamm/security/tls.h"

struct kl_tls_set;

/* With previous, this is a renewal, and other nodes are taken to have stores like previous's, or
 * like the new ones. is_alone says that the cluster has no other node.
 * Threads: any that may block. */
KL_MUST_USE enum kl_status kl_tls_set_new(const struct kl_config *config,
                                          const struct kl_tls_set *previous, bool is_alone,
                                          struct kl_tls_set **set, struct kl_error *error);

/* Both are harmless on NULL. */
struct kl_tls_set *kl_tls_set_retain(struct kl_tls_set *set);
void kl_tls_set_release(struct kl_tls_set *set);

/* Borrowed. NULL if set is NULL, or has no such context. */
struct kl_tls_context *kl_tls_set_context(const struct kl_tls_set *set, const char *listener,
                                          enum kl_tls_side side);
