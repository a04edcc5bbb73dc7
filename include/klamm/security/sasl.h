/* SASL exchanges without I/O, for both sides: tokens in, tokens out. Kafka's framing, deadlines
 * and re-authentication belong to the connection.
 * Threads: a context is immutable and counted, for any thread. An exchange has one owner, which
 * may lend it to a worker for a step. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "klamm/base/buf.h"
#include "klamm/base/status.h"

struct kl_rcu_pointer;
struct kl_config;
struct kl_sasl;
struct kl_sasl_context;

/* The named listener's enabled mechanisms, with their users, keytab and keys. image holds the
 * newest kl_image, for SCRAM credentials, and may be NULL. Threads: any that may block. */
KL_MUST_USE enum kl_status kl_sasl_server_context_new(const struct kl_config *config,
                                                      const char *listener,
                                                      struct kl_rcu_pointer *image,
                                                      struct kl_sasl_context **context,
                                                      struct kl_error *error);

/* This node's own credentials for mechanism on the named listener. Threads: any that may block. */
KL_MUST_USE enum kl_status kl_sasl_client_context_new(const struct kl_config *config,
                                                      const char *listener, const char *mechanism,
                                                      struct kl_sasl_context **context,
                                                      struct kl_error *error);
void kl_sasl_context_retain(struct kl_sasl_context *context);
void kl_sasl_context_release(struct kl_sasl_context *context);

/* The mechanisms' names, which live as long as the context. A client's context has one. */
const struct kl_str *kl_sasl_mechanisms(const struct kl_sasl_context *context, size_t *count);

/* Retains context. NULL if mechanism is not one of its own. host is the server that a client
 * addresses, and NULL on a server. Never blocks. */
struct kl_sasl *kl_sasl_new(struct kl_sasl_context *context, struct kl_str mechanism,
                            const char *host);
void kl_sasl_free(struct kl_sasl *sasl);

/* Whether the next step may hash a password, read a file or use the network, and so belongs on
 * a worker. */
bool kl_sasl_step_blocks(const struct kl_sasl *sasl);

/* Takes the peer's token and appends ours to reply; a client begins with an empty token.
 *   KL_AGAIN  send reply, even if it is empty, and step again with the peer's next token
 *   KL_OK     done; a server sends reply, and a client does so only if it is not empty
 *   other     failed; error is for the operator alone, and holds no secret */
KL_MUST_USE enum kl_status kl_sasl_step(struct kl_sasl *sasl, struct kl_bytes token,
                                        struct kl_buf *reply, struct kl_error *error);

/* After a failed step on a server: what the client may be told. It lives as long as sasl. */
const char *kl_sasl_refusal(const struct kl_sasl *sasl);

/* After a server's last step: the user's name, which lives as long as sasl, and when the
 * credential expires on the wall clock, or INT64_MAX. */
const char *kl_sasl_user(const struct kl_sasl *sasl);
int64_t kl_sasl_expiry_ms(const struct kl_sasl *sasl);
