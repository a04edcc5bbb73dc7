/* The fields of a TLS context, which sessions and the trial handshake read.
 * Threads: immutable. */
#pragma once

#include <openssl/sha.h>
#include <openssl/ssl.h>

#include "klamm/base/ref.h"
#include "klamm/security/tls.h"

struct kl_tls_context {
    struct kl_ref ref;
    enum kl_tls_side side;
    SSL_CTX *openssl;
    struct kl_name_rules *subject_rules;
    struct kl_ticket_ring *tickets; /* NULL on a client. */
    bool checks_host;
    int64_t expiry_ms;

    /* A digest of the verify mode and the trusted certificates. A session is resumed only under a
     * context with the same digest. */
    uint8_t trust_digest[SHA256_DIGEST_LENGTH];
};

/* Sets the server name (SNI) on a client's session and, if is_checked, requires the server's
 * certificate to match host. */
bool kl_tls_expect_host(SSL *openssl, const char *host, bool is_checked);
