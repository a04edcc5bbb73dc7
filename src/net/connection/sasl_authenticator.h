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

struct kl_login *kl_login_new(struct kl_conn *conn);

/* Harmless on NULL. */
void kl_login_free(struct kl_login *login);

/* Narrows what the connection's next frame may be. */
void kl_login_limit_frames(const struct kl_login *login, struct kl_frame_limits *limits);

/* False if the call is for the server's handler; otherwise it consumes call. */
bool kl_login_intercept(struct kl_login *login, struct kl_call *call);

/* Is shown each reply to ApiVersions, since only one may succeed before the login. */
void kl_login_note_versions(struct kl_login *login, struct kl_bytes reply);
