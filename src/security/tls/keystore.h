/* Loads key stores and trust stores in the formats that Kafka supports: PEM, PKCS12 and JKS.
 * Threads: any that may block. */
#pragma once

#include <openssl/x509.h>

#include "klamm/base/slice.h"
#include "klamm/base/status.h"

struct kl_config;

/* A zeroed struct is empty. */
struct kl_keystore {
    EVP_PKEY *key;           /* NULL in a trust store. */
    STACK_OF(X509) *chain;   /* The key's own certificate first. */
    STACK_OF(X509) *trusted; /* In a trust store, the trust anchors. */
    bool has_key_issuer;     /* A PEM trust store contains a private key and that key's issuer. */
};

struct kl_keystore_passwords {
    const char *store; /* May be NULL, as may key. */
    const char *key;
    bool wants_key;
};

/* These load a listener's key store, a listener's trust store, and a trust store given by its
 * location. The store stays empty if none is configured. The caller must call kl_keystore_fini,
 * even after a failure. */
KL_MUST_USE enum kl_status kl_keystore_load_identity(const struct kl_config *config,
                                                     const char *listener,
                                                     struct kl_keystore *store,
                                                     struct kl_error *error);
KL_MUST_USE enum kl_status kl_keystore_load_trust(const struct kl_config *config,
                                                  const char *listener, struct kl_keystore *store,
                                                  struct kl_error *error);
KL_MUST_USE enum kl_status kl_keystore_load_trust_file(const char *location, const char *type,
                                                       const char *password,
                                                       struct kl_keystore *store,
                                                       struct kl_error *error);

/* Likewise loads the trust store that -Djavax.net.ssl.trustStore names, which replaces the system's
 * root certificates. */
KL_MUST_USE enum kl_status kl_keystore_load_jvm_trust(struct kl_keystore *store,
                                                      struct kl_error *error);
void kl_keystore_fini(struct kl_keystore *store);

/* Appends certificate to the stack, which is created if it is NULL. Consumes certificate. */
void kl_certificates_add(STACK_OF(X509) **certificates, X509 *certificate);

bool kl_jks_is_recognised(struct kl_bytes file);
KL_MUST_USE enum kl_status kl_jks_parse(struct kl_bytes file,
                                        const struct kl_keystore_passwords *passwords,
                                        struct kl_keystore *store, struct kl_error *error);
KL_MUST_USE enum kl_status kl_pkcs12_parse(struct kl_bytes file,
                                           const struct kl_keystore_passwords *passwords,
                                           struct kl_keystore *store, struct kl_error *error);
