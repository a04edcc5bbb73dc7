/* What this node proves itself with when it connects to another. Loading takes a while, so a
 * client keeps its credentials from one connection to the next.
 * Threads: owner only; ownership may move. */
#pragma once

#include "security/listener_security.h"

/* Zeroed is none. */
struct kl_credentials {
    struct kl_listener_security contexts; /* The client's side of each. */
    struct kl_config *config;             /* What they were loaded from. */
    unsigned generation;
    bool were_rejected; /* A peer refused them. */
};

enum kl_security_protocol kl_credentials_protocol(const struct kl_config *config,
                                                  bool is_for_controller);

/* Whether they may be used under config without being loaded again. */
bool kl_credentials_are_fresh(const struct kl_credentials *credentials,
                              const struct kl_config *config);

/* Makes all that were loaded so far stale. Threads: any. */
void kl_credentials_expire_all(void);

/* A failure leaves credentials zeroed. Threads: any that may block. */
KL_MUST_USE enum kl_status kl_credentials_init(struct kl_credentials *credentials,
                                               struct kl_config *config, bool is_for_controller,
                                               struct kl_error *error);
void kl_credentials_fini(struct kl_credentials *credentials);

/* Whether this node could prove itself to the peers that it may have to call, and whether its own
 * listeners would take that mechanism. Threads: any that may block. */
KL_MUST_USE enum kl_status kl_credentials_check(struct kl_config *config, struct kl_error *error);
