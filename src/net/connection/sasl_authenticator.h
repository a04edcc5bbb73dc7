/* SASL on an accepted connection (KIP-43, KIP-152, KIP-368). It sees every frame before the
 * server's handler does, and lets through only what the peer has earned:
 *
 *   ApiVersions, once -> SaslHandshake -> tokens -> any request, until the session expires
 *                             ^                          |
 *                             +--------------------------+
 *
 * After SaslHandshake v0 the tokens are bare frames; after v1 they come in SaslAuthenticate.
 * Threads: the connection's loop. */
#pragma once

#include "connection/conn_internal.h"

struct kl_authenticator *kl_authenticator_new(struct kl_conn *conn);

/* Harmless on NULL. */
void kl_authenticator_free(struct kl_authenticator *authenticator);

/* Narrows what the connection's next frame may be. */
void kl_authenticator_limit_frames(const struct kl_authenticator *authenticator,
                                   struct kl_frame_limits *limits);

/* False if the call is for the server's handler; otherwise it consumes call. */
bool kl_authenticator_intercept(struct kl_authenticator *authenticator, struct kl_call *call);

/* Is shown each reply to ApiVersions, since only one may succeed before the login. */
void kl_authenticator_on_api_versions_reply(struct kl_authenticator *authenticator,
                                            struct kl_bytes reply);
