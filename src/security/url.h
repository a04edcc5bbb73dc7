/* Fetches what an identity provider serves, over HTTP or from a file.
 * Threads: any that may block. */
#pragma once

#include <openssl/x509.h>

#include "klamm/base/buf.h"
#include "klamm/base/status.h"

struct kl_url_request {
    const char *url;           /* http:, https: or file: */
    STACK_OF(X509) *trusted;   /* For https; NULL for the system's roots. */
    const char *form;          /* The body of a POST; NULL for a GET. */
    const char *authorization; /* May be NULL. */
};

/* Fills an empty buffer with the body, which may be up to a MiB. Gives up after ten seconds. */
KL_MUST_USE enum kl_status kl_url_fetch(const struct kl_url_request *request, struct kl_buf *body,
                                        struct kl_error *error);

/* Appends text as a form writes it. */
void kl_url_escape(struct kl_buf *out, const char *text);
