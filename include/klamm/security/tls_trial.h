/* A TLS handshake in memory between two contexts, which shows what would go wrong between two
 * nodes that used them.
 * Threads: any that may block. */
#pragma once

#include "klamm/security/tls.h"

enum kl_tls_problem {
    KL_TLS_UNTRUSTED = 1 << 0,
    KL_TLS_WRONG_PURPOSE = 1 << 1, /* The key usage forbids this side of a connection. */
    KL_TLS_WRONG_HOST = 1 << 2,
    KL_TLS_OUT_OF_DATE = 1 << 3,
    KL_TLS_UNMAPPED = 1 << 4, /* None of ssl.principal.mapping.rules applies. */
    KL_TLS_INVALID = 1 << 5,
};

struct kl_tls_problems {
    unsigned server; /* With the server's certificate, as bits of enum kl_tls_problem. */
    unsigned client;
    bool has_failed; /* For another reason, such as no cipher suite in common. */
};

/* The handshake goes on past a bad certificate, so *found gets every problem. Fails if one of them
 * is not in tolerated. host is what the client connects to, or NULL to check no name. */
KL_MUST_USE enum kl_status kl_tls_try_handshake(const struct kl_tls_context *client,
                                                const struct kl_tls_context *server,
                                                const char *host, struct kl_tls_problems tolerated,
                                                struct kl_tls_problems *found,
                                                struct kl_error *error);
