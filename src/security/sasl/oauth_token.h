/* This process's own OAuth tokens. All connections with the same endpoint and client share one
 * token, which also outlives a reload of their credentials.
 *
 * A token from an endpoint is renewed in the background at half its lifetime. If that fails, the
 * token stays in use until it expires, and the renewal is retried. A token in a file is read at
 * each login, and the previous one is used if the file cannot be read.
 * Threads: any, except where a function says otherwise. */
#pragma once

#include "url.h"

struct kl_token_source;

/* Copies request. The caller must release the result. */
struct kl_token_source *kl_token_source_acquire(const struct kl_url_request *request);
void kl_token_source_release(struct kl_token_source *source);

/* Appends a token to out. It waits for the endpoint only if it has no token that is still valid.
 * Threads: any that may block. */
KL_MUST_USE enum kl_status kl_token_source_get(struct kl_token_source *source, struct kl_buf *out,
                                               struct kl_error *error);

/* Asks for an early renewal, because a peer refused the token. The token stays in use until then,
 * since the fault may be that peer's. */
void kl_token_source_renew_soon(struct kl_token_source *source);
