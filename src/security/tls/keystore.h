/* Key stores and trust stores, in the formats that Kafka takes: PEM, PKCS12 and JKS.
 * Threads: any that may block. */
#pragma once

#include <openssl/x509.h>

#include "klamm/base/slice.h"
#include "klamm/base/status.h"

struct kl_config;

/* A zeroed one is empty. */
struct kl_keystore {
    EVP_PKEY *key;           /* NULL in a trust store. */
    STACK_OF(X509) *chain;   /* The key's own certificate first. */
    STACK_OF(X509) *trusted; /* In a trust store, the trust anchors. */
    bool has_key_issuer;     /* A PEM trust store has a private key, and trusts its issuer. */
};

struct kl_keystore_passwords {
    const char *store; /* May be NULL, as may key. */
    const char *key;
    bool wants_key;
};

/* These read what a listener's ssl.keystore.* or ssl.truststore.* settings name, or the same
 * given directly, and leave the store empty if that is nothing. The caller finishes the store, also
 * after a failure. */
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

/* The same for -Djavax.net.ssl.trustStore, which takes the place of the system's roots. */
KL_MUST_USE enum kl_status kl_keystore_load_jvm_trust(struct kl_keystore *store,
                                                      struct kl_error *error);
void kl_keystore_fini(struct kl_keystore *store);

/* Consumes certificate. */
void kl_certificates_add(STACK_OF(X509) **certificates, X509 *certificate);

bool kl_jks_is_recognised(struct kl_bytes file);
KL_MUST_USE enum kl_status kl_jks_parse(struct kl_bytes file,
                                        const struct kl_keystore_passwords *passwords,
                                        struct kl_keystore *store, struct kl_error *error);
KL_MUST_USE enum kl_status kl_pkcs12_parse(struct kl_bytes file,
                                           const struct kl_keystore_passwords *passwords,
                                           struct kl_keystore *store, struct kl_error *error);
