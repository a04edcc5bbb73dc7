/* A TLS set holds all TLS contexts of one node, loaded together: a server context for each
 * listener, and the client contexts for connecting to other nodes. Creating a set fails if trial
 * handshakes show that nodes could not connect to each other with it.
 * Threads: any; it is immutable and reference-counted. */
#pragma once

#include "klamm/security/tls.h"

struct kl_tls_set;

/* Loads a set. If previous is not NULL, this is a reload, and the new stores must work with
 * nodes that have either the previous stores or the new ones. is_alone means that the cluster
 * has no other node, so the previous stores need not be compatible.
 * Threads: any that may block. */
KL_MUST_USE enum kl_status kl_tls_set_new(const struct kl_config *config,
                                          const struct kl_tls_set *previous, bool is_alone,
                                          struct kl_tls_set **set, struct kl_error *error);

/* These two accept NULL. */
struct kl_tls_set *kl_tls_set_retain(struct kl_tls_set *set);
void kl_tls_set_release(struct kl_tls_set *set);

/* Returns a borrowed context; NULL if set is NULL or has no such context. */
struct kl_tls_context *kl_tls_set_context(const struct kl_tls_set *set, const char *listener,
                                          enum kl_tls_side side);

/* Loads what kl_tls_set_new loads at startup, and reports every problem. */
void kl_tls_set_check(const struct kl_config *config, struct kl_findings *findings);
