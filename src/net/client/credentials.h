/* The TLS and SASL credentials that this node uses to connect to other nodes. Loading them is
 * slow, so a client reuses them across connections.
 * Threads: owner only; ownership may move. */
#pragma once

#include "klamm/config/findings.h"
#include "security/listener_security.h"

/* A zeroed struct holds no credentials. */
struct kl_credentials {
    struct kl_listener_security contexts; /* The client-side TLS and SASL contexts. */
    struct kl_config *config;             /* The settings that they were loaded from. */
    unsigned generation;
    bool were_rejected; /* TLS or SASL failed with them, so load them again. */
};

enum kl_security_protocol kl_credentials_protocol(const struct kl_config *config,
                                                  bool is_for_controller);

/* Whether the credentials can be used with config without being loaded again. */
bool kl_credentials_are_fresh(const struct kl_credentials *credentials,
                              const struct kl_config *config);

/* Marks all credentials loaded so far as stale. Threads: any. */
void kl_credentials_expire_all(void);

/* Frees the logins that kl_credentials_init keeps. Threads: any. */
void kl_credentials_forget_logins(void);

/* If the SASL login cannot be loaded, this uses the last one that loaded with the same settings. A
 * failure leaves credentials zeroed. Threads: any that may block. */
KL_MUST_USE enum kl_status kl_credentials_init(struct kl_credentials *credentials,
                                               struct kl_config *config, bool is_for_controller,
                                               struct kl_error *error);
void kl_credentials_fini(struct kl_credentials *credentials);

/* Check that the SASL logins for connecting to controllers and brokers load, and that this node's
 * own listeners enable their mechanisms. The second reports only the first problem.
 * Threads: any that may block. */
void kl_credentials_check_logins(struct kl_config *config, struct kl_findings *findings);
KL_MUST_USE enum kl_status kl_credentials_check(struct kl_config *config, struct kl_error *error);
