/* Fetches a document, such as an OAuth provider's key set or token, from an HTTP or file URL.
 * Threads: any that may block. */
#pragma once

#include <openssl/x509.h>
#include <stdatomic.h>

#include "klamm/base/buf.h"
#include "klamm/base/status.h"

struct kl_url_request {
    const char *url;                 /* http:, https: or file: */
    STACK_OF(X509) *trusted;         /* The trusted certificates; NULL for the system's. */
    const char *form;                /* The body of a POST; NULL for a GET. */
    const char *authorization;       /* The Authorization header's value. May be NULL. */
    const atomic_bool *is_cancelled; /* Setting it ends a fetch within a second. May be NULL. */
};

/* Reads the response body, of at most 1 MiB, into body, which must be empty. An HTTP request times
 * out after ten seconds, and uses the proxy that the JVM options name. */
KL_MUST_USE enum kl_status kl_url_fetch(const struct kl_url_request *request, struct kl_buf *body,
                                        struct kl_error *error);

/* Appends text, percent-encoded for a form body. */
void kl_url_escape(struct kl_buf *out, const char *text);
