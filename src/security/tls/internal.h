/* The inside of a TLS context, which its sessions read.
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

    /* Of the rules for trusting clients. A session resumes only under the same ones. */
    uint8_t trust_digest[SHA256_DIGEST_LENGTH];
};

/* Tells a client's session which server it addresses, and whether the certificate must name it. */
bool kl_tls_expect_host(SSL *openssl, const char *host, bool is_checked);
