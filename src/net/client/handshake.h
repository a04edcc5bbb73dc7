/* What a client does on a new connection before it can carry requests: it loads its credentials,
 * starts TLS, asks for the peer's versions, and logs in with SASL. The greeting queues one request
 * at a time on the wire, and its owner does the I/O.
 *
 * Each move ends in KL_AGAIN, in KL_OK once the greeting is over, or in a failure: KL_DENIED for
 * one of TLS or SASL, and KL_INVALID for a response that makes no sense.
 * Threads: the client's loop. */
#pragma once

#include "client/client_socket.h"
#include "client/credentials.h"

struct kl_client_handshake;

/* Retains options, wire and credentials, which it loads if they are not fresh. on_progress reports
 * each move that comes of a worker's job. */
struct kl_client_handshake *kl_client_handshake_start(
    const struct kl_client_options *options, struct kl_client_socket *sock,
    struct kl_credentials *credentials,
    void (*on_progress)(void *arg, enum kl_status status, const struct kl_error *error), void *arg);

/* on_progress does not run again. Harmless on NULL. */
void kl_client_handshake_free(struct kl_client_handshake *handshake);

/* Consumes response. */
KL_MUST_USE enum kl_status kl_client_handshake_continue(struct kl_client_handshake *handshake,
                                                        struct kl_response *response,
                                                        struct kl_error *error);

/* Whether the SASL session is near its end, so that kl_client_handshake_reauthenticate must come
 * before another request. Renewing makes a greeting that was over go on. */
bool kl_client_handshake_needs_reauthentication(const struct kl_client_handshake *handshake,
                                                int64_t now_ms);
void kl_client_handshake_reauthenticate(struct kl_client_handshake *handshake);

/* The highest of versions that both we and the peer are known to speak, or -1. */
int16_t kl_client_handshake_version(const struct kl_client_handshake *handshake,
                                    const struct kl_api_schema *api, struct kl_versions versions);
