/* Access to the TLS contexts that are in force in this process; see klamm/net/security.h. The
 * caller must release each set that it receives. The image argument holds the newest metadata
 * image, and may be NULL.
 * Threads: any that may block. */
#pragma once

#include "security/tls_set.h"

struct kl_rcu_pointer;

/* Returns the current set, or NULL in a process that runs no node. */
struct kl_tls_set *kl_node_tls_acquire(void);

/* Performs the pending update, if any, and returns the current set. If the update fails, it is
 * logged and the old set stays. */
struct kl_tls_set *kl_node_tls_refresh(struct kl_rcu_pointer *image);

/* Loads and validates the set that a reload with config would produce, without putting it in
 * force. */
KL_MUST_USE enum kl_status kl_node_tls_try(const struct kl_config *config,
                                           struct kl_rcu_pointer *image, struct kl_tls_set **set,
                                           struct kl_error *error);
