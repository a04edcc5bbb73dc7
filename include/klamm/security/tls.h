/* TLS contexts and sessions, without socket I/O: the caller moves the bytes between a session and
 * its socket.
 * Threads: a context is immutable and reference-counted, and any thread may use it. A session has
 * one owner. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "klamm/base/buf.h"
#include "klamm/config/findings.h"

struct kl_config;
struct kl_tls;
struct kl_tls_context;

/* A session may buffer this many bytes of a TLS record that has only partly arrived. */
#define KL_TLS_RECORD_BYTES ((size_t)16384)

enum kl_tls_side {
    KL_TLS_SERVER,
    KL_TLS_CLIENT,
};

/* Creates a context from the listener's ssl.* settings, and the key store and trust store that they
 * name. previous is the context being replaced, or NULL. Its sessions can be resumed under the new
 * context if ssl.client.auth and the trusted certificates are unchanged. Threads: any that may
 * block. */
KL_MUST_USE enum kl_status kl_tls_context_new(const struct kl_config *config, const char *listener,
                                              enum kl_tls_side side,
                                              const struct kl_tls_context *previous,
                                              struct kl_tls_context **context,
                                              struct kl_error *error);

/* Runs the steps of kl_tls_context_new, and reports each one that fails. Also warns of weak and
 * expired trust anchors. Returns whether all passed. Threads: any that may block. */
bool kl_tls_context_check(const struct kl_config *config, const char *listener,
                          enum kl_tls_side side, struct kl_findings *findings);

void kl_tls_context_retain(struct kl_tls_context *context);
void kl_tls_context_release(struct kl_tls_context *context);

/* The earliest expiry, as a wall-clock time, of the certificates in this side's chain. -1 if there
 * is no chain. */
int64_t kl_tls_context_expiry_ms(const struct kl_tls_context *context);

/* Creates a session, and retains context. On a client, host is the name or address that the
 * server's certificate is checked against; on a server it is NULL. */
struct kl_tls *kl_tls_new(struct kl_tls_context *context, const char *host);
void kl_tls_free(struct kl_tls *tls);

/* Consumes all of received, and advances the handshake; a client starts by passing no bytes. Writes
 * the decrypted data to plain, which must have room for received.size + KL_TLS_RECORD_BYTES.
 * Appends the bytes that must be sent, including any alert after a failure, to to_send. Returns
 * KL_CLOSED after the peer's close_notify, and KL_DENIED or KL_INVALID on failure. *plain_size is
 * set in every case. */
KL_MUST_USE enum kl_status kl_tls_receive(struct kl_tls *tls, struct kl_bytes received,
                                          uint8_t *plain, size_t *plain_size,
                                          struct kl_buf *to_send, struct kl_error *error);

bool kl_tls_is_established(const struct kl_tls *tls);

/* An estimate of the memory that a server's session uses while its handshake waits for the
 * client. */
size_t kl_tls_handshake_bytes(const struct kl_tls *tls);

/* Encrypts all of plain, and appends the result to to_send. The session must be established. */
KL_MUST_USE enum kl_status kl_tls_send(struct kl_tls *tls, struct kl_bytes plain,
                                       struct kl_buf *to_send, struct kl_error *error);

/* Appends a close_notify, if the session is in a state to send one. */
void kl_tls_shutdown(struct kl_tls *tls, struct kl_buf *to_send);

/* Maps the subject of the client's certificate to a principal name with
 * ssl.principal.mapping.rules. The caller frees *name, which is NULL if the client sent no
 * certificate. Returns KL_DENIED if no rule matches. The session must be established. */
KL_MUST_USE enum kl_status kl_tls_peer_name(const struct kl_tls *tls, char **name,
                                            struct kl_error *error);
