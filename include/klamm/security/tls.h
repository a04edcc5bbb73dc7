/* TLS without I/O: the caller moves bytes between a session and its socket.
 * Threads: a context is immutable and counted, for any thread; a session has one owner. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "klamm/base/buf.h"
#include "klamm/base/status.h"

struct kl_config;
struct kl_tls;
struct kl_tls_context;

/* A session may hold back this much of a record that has not arrived in full. */
#define KL_TLS_RECORD_BYTES ((size_t)16384)

enum kl_tls_side {
    KL_TLS_SERVER,
    KL_TLS_CLIENT,
};

/* Reads the ssl.* settings of the named listener, and the stores that they name. previous may be
 * NULL; if not, sessions that it issued can be resumed under the new context, as long as the
 * rules for trusting clients are the same. Threads: any that may block. */
KL_MUST_USE enum kl_status kl_tls_context_new(const struct kl_config *config, const char *listener,
                                              enum kl_tls_side side,
                                              const struct kl_tls_context *previous,
                                              struct kl_tls_context **context,
                                              struct kl_error *error);
void kl_tls_context_retain(struct kl_tls_context *context);
void kl_tls_context_release(struct kl_tls_context *context);

/* When the first certificate of our own chain expires, on the wall clock; -1 without a chain. */
int64_t kl_tls_context_expiry_ms(const struct kl_tls_context *context);

/* Retains context. host is the name or address that a client checks the server's certificate
 * against, and NULL on a server. */
struct kl_tls *kl_tls_new(struct kl_tls_context *context, const char *host);
void kl_tls_free(struct kl_tls *tls);

/* Takes all of received, and advances the handshake; a client begins with no bytes. Puts what
 * they decrypt to in plain, which has room for received.size + KL_TLS_RECORD_BYTES. Appends what
 * must be sent, an alert after a failure included, to to_send. KL_CLOSED after the peer's
 * close_notify, and KL_DENIED or KL_INVALID on failure; *plain_size is set in every case. */
KL_MUST_USE enum kl_status kl_tls_receive(struct kl_tls *tls, struct kl_bytes received,
                                          uint8_t *plain, size_t *plain_size,
                                          struct kl_buf *to_send, struct kl_error *error);

bool kl_tls_is_established(const struct kl_tls *tls);

/* About what a server's session holds while its handshake waits for the client. */
size_t kl_tls_handshake_bytes(const struct kl_tls *tls);

/* Appends all of plain, encrypted, to to_send. The session is established. */
KL_MUST_USE enum kl_status kl_tls_send(struct kl_tls *tls, struct kl_bytes plain,
                                       struct kl_buf *to_send, struct kl_error *error);

/* Appends a close_notify, if the session is in a state to send one. */
void kl_tls_shutdown(struct kl_tls *tls, struct kl_buf *to_send);

/* The client's certificate under ssl.principal.mapping.rules, as a heap string; NULL if it
 * showed none. KL_DENIED if no rule applies. The session is established. */
KL_MUST_USE enum kl_status kl_tls_peer_name(const struct kl_tls *tls, char **name,
                                            struct kl_error *error);
