/* The TLS and SASL contexts with which a listener authenticates its connections.
 * Threads: immutable. */
#pragma once

#include "klamm/config/node.h"
#include "klamm/security/sasl.h"
#include "security/tls_set.h"

/* A zeroed struct means PLAINTEXT. */
struct kl_listener_security {
    struct kl_tls_context *tls;
    struct kl_sasl_context *sasl;
    size_t max_sasl_frame_bytes;
};

static inline bool kl_protocol_has_tls(enum kl_security_protocol protocol)
{
    return protocol == KL_PROTOCOL_SSL || protocol == KL_PROTOCOL_SASL_SSL;
}

static inline bool kl_protocol_has_sasl(enum kl_security_protocol protocol)
{
    return protocol == KL_PROTOCOL_SASL_PLAINTEXT || protocol == KL_PROTOCOL_SASL_SSL;
}

/* If the listener uses TLS, replaces security->tls with the listener's context from set. Fails
 * if set has no such context. */
KL_MUST_USE enum kl_status kl_listener_security_take_tls(struct kl_listener_security *security,
                                                         const struct kl_listener_config *listener,
                                                         const struct kl_tls_set *set,
                                                         struct kl_error *error);

/* Loads the listener's SASL context. On failure, security is unchanged.
 * Threads: any that may block. */
KL_MUST_USE enum kl_status kl_listener_security_load_sasl(struct kl_listener_security *security,
                                                          const struct kl_config *config,
                                                          const struct kl_listener_config *listener,
                                                          struct kl_rcu_pointer *image,
                                                          struct kl_error *error);

void kl_listener_security_copy(struct kl_listener_security *to,
                               const struct kl_listener_security *from);
void kl_listener_security_fini(struct kl_listener_security *security);

bool kl_security_settings_differ(const struct kl_config *a, const struct kl_config *b);

/* Whether the two configs differ in a security setting, or in which listeners use TLS. */
bool kl_tls_settings_differ(const struct kl_config *a, const struct kl_config *b);
