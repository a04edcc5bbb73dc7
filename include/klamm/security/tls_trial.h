/* Runs a TLS handshake in memory between two contexts, to find the problems that two nodes with
 * those contexts would have.
 * Threads: any that may block. */
#pragma once

#include "klamm/security/tls.h"

enum kl_tls_problem {
    KL_TLS_UNTRUSTED = 1 << 0,
    KL_TLS_WRONG_PURPOSE = 1 << 1, /* The key usage does not allow this role, client or server. */
    KL_TLS_WRONG_HOST = 1 << 2,
    KL_TLS_OUT_OF_DATE = 1 << 3,
    KL_TLS_UNMAPPED = 1 << 4, /* None of ssl.principal.mapping.rules applies. */
    KL_TLS_INVALID = 1 << 5,
};

struct kl_tls_problems {
    unsigned server; /* The problems with each certificate, as enum kl_tls_problem bits. */
    unsigned client;
    bool has_failed; /* Failed for another reason, such as no cipher suite in common. */
};

/* The handshake continues past a bad certificate, so *found gets every problem. The call fails if
 * any problem is not in tolerated. host is the name that the client connects to, or NULL to skip
 * host name verification. */
KL_MUST_USE enum kl_status kl_tls_try_handshake(const struct kl_tls_context *client,
                                                const struct kl_tls_context *server,
                                                const char *host, struct kl_tls_problems tolerated,
                                                struct kl_tls_problems *found,
                                                struct kl_error *error);
