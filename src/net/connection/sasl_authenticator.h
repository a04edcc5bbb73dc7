/* Server-side SASL authentication of a connection (KIP-43, KIP-152, KIP-368). The authenticator
 * sees every frame before the request handler does, and allows only this sequence:
 *
 *   ApiVersions, once -> SaslHandshake -> tokens -> any request, until the session expires
 *                             ^                          |
 *                             +--------------------------+
 *
 * After SaslHandshake v0, tokens are raw frames without a request header. After v1, they come in
 * SaslAuthenticate requests.
 * Threads: the connection's loop. */
#pragma once

#include "connection/conn_internal.h"

struct kl_authenticator *kl_authenticator_new(struct kl_conn *conn);

/* Accepts NULL. */
void kl_authenticator_free(struct kl_authenticator *authenticator);

/* Adjusts the size limits of the next frame: sasl.server.max.receive.size applies until
 * authentication is complete, and a raw token may be empty. */
void kl_authenticator_limit_frames(const struct kl_authenticator *authenticator,
                                   struct kl_frame_limits *limits);

/* Returns false if the call should go to the request handler. Otherwise handles and consumes the
 * call. */
bool kl_authenticator_intercept(struct kl_authenticator *authenticator, struct kl_call *call);

/* Call it with each ApiVersions reply. Only one ApiVersions request may succeed before
 * authentication. */
void kl_authenticator_on_api_versions_reply(struct kl_authenticator *authenticator,
                                            struct kl_bytes reply);
