/* The TLS contexts in force in this process; see klamm/net/security.h. The caller releases each
 * set that it is given. image holds the newest kl_image, and may be NULL.
 * Threads: any that may block. */
#pragma once

#include "security/tls_set.h"

struct kl_rcu_pointer;

/* NULL in a process that runs no node. */
struct kl_tls_set *kl_node_tls_acquire(void);

/* First carries out the pending update, if there is one. A refused update is logged. */
struct kl_tls_set *kl_node_tls_refresh(struct kl_rcu_pointer *image);

/* What a renewal with config would give. Changes nothing. */
KL_MUST_USE enum kl_status kl_node_tls_try(const struct kl_config *config,
                                           struct kl_rcu_pointer *image, struct kl_tls_set **set,
                                           struct kl_error *error);
