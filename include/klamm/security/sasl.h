/* Runs SASL exchanges for servers and clients, without socket I/O: the caller passes tokens in and
 * sends the tokens that come out. The connection handles Kafka's framing, timeouts and
 * re-authentication.
 * Threads: a context is immutable and reference-counted, and any thread may use it. An exchange has
 * one owner, which may hand it to a worker for one step. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "klamm/base/buf.h"
#include "klamm/config/findings.h"

struct kl_arena;
struct kl_rcu_pointer;
struct kl_config;
struct kl_sasl;
struct kl_sasl_context;

/* Creates a server context with the listener's enabled mechanisms, and loads their users, keytab
 * and signing keys. image points to the current kl_image, for SCRAM credentials and delegation
 * tokens, and may be NULL. Threads: any that may block. */
KL_MUST_USE enum kl_status kl_sasl_server_context_new(const struct kl_config *config,
                                                      const char *listener,
                                                      struct kl_rcu_pointer *image,
                                                      struct kl_sasl_context **context,
                                                      struct kl_error *error);

/* Creates a client context with this node's own credentials for mechanism on the listener. Threads:
 * any that may block. */
KL_MUST_USE enum kl_status kl_sasl_client_context_new(const struct kl_config *config,
                                                      const char *listener, const char *mechanism,
                                                      struct kl_sasl_context **context,
                                                      struct kl_error *error);

/* Loads each of the listener's mechanisms as kl_sasl_server_context_new does, and reports every
 * one that fails. Threads: any that may block. */
void kl_sasl_server_check(const struct kl_config *config, const char *listener,
                          struct kl_findings *findings);

void kl_sasl_context_retain(struct kl_sasl_context *context);
void kl_sasl_context_release(struct kl_sasl_context *context);

/* The path of the node's JAAS file, or NULL. It lives as long as both config and arena. */
const char *kl_sasl_jaas_path(const struct kl_config *config, struct kl_arena *arena);

/* The mechanisms' names, which live as long as the context. A client's context has one. */
const struct kl_str *kl_sasl_mechanisms(const struct kl_sasl_context *context, size_t *count);

/* Starts an exchange, and retains context. Returns NULL if the context does not have mechanism. On
 * a client, host is the server's host name; on a server it is NULL. Never blocks. */
struct kl_sasl *kl_sasl_new(struct kl_sasl_context *context, struct kl_str mechanism,
                            const char *host);
void kl_sasl_free(struct kl_sasl *sasl);

/* Whether the next step may hash a password, read a file or use the network, and so must run on a
 * worker. */
bool kl_sasl_step_blocks(const struct kl_sasl *sasl);

/* Processes the peer's token, and appends this side's token to reply. A client starts with an empty
 * token. Returns:
 *   KL_AGAIN  send reply, even if it is empty, and call again with the peer's next token
 *   KL_OK     success; a server sends reply, and a client sends it only if it is not empty
 *   other     failure; error is for the log and not for the peer, and contains no secret */
KL_MUST_USE enum kl_status kl_sasl_step(struct kl_sasl *sasl, struct kl_bytes token,
                                        struct kl_buf *reply, struct kl_error *error);

/* After a failed step on a server: the error message to send to the client. It lives as long as
 * sasl. */
const char *kl_sasl_client_error(const struct kl_sasl *sasl);

/* After a successful exchange on a server: the user name, which lives as long as sasl, and the
 * wall-clock time at which the credential expires, or INT64_MAX if it does not. */
const char *kl_sasl_user(const struct kl_sasl *sasl);
int64_t kl_sasl_expiry_ms(const struct kl_sasl *sasl);

/* After a successful exchange on a server: the id of the delegation token that the client logged in
 * with, which lives as long as sasl, or a null string. */
struct kl_str kl_sasl_token_id(const struct kl_sasl *sasl);
