/* The client handshake prepares a new outgoing connection for requests. It loads the
 * credentials, starts TLS, sends ApiVersions, and authenticates with SASL. It queues one request
 * at a time on the socket; its owner does the I/O.
 *
 * Each step returns KL_AGAIN if the handshake continues, KL_OK if it is complete, KL_DENIED if
 * TLS or SASL failed, or KL_INVALID for a malformed or unexpected response.
 * Threads: the client's loop. */
#pragma once

#include "client/client_socket.h"
#include "client/credentials.h"

struct kl_client_handshake;

/* Starts the handshake. Retains options, sock and credentials, and loads the credentials if they
 * are stale. on_progress reports the result of each step that completes asynchronously, such as
 * a worker job. */
struct kl_client_handshake *kl_client_handshake_start(
    const struct kl_client_options *options, struct kl_client_socket *sock,
    struct kl_credentials *credentials,
    void (*on_progress)(void *arg, enum kl_status status, const struct kl_error *error), void *arg);

/* on_progress does not run again. Accepts NULL. */
void kl_client_handshake_free(struct kl_client_handshake *handshake);

/* Handles a response from the peer, and takes the next step. Consumes response. */
KL_MUST_USE enum kl_status kl_client_handshake_continue(struct kl_client_handshake *handshake,
                                                        struct kl_response *response,
                                                        struct kl_error *error);

/* Whether the SASL session expires soon (KIP-368). If so, the owner must re-authenticate before
 * it sends another request, which resumes the completed handshake at the SASL step. */
bool kl_client_handshake_needs_reauthentication(const struct kl_client_handshake *handshake,
                                                int64_t now_ms);
void kl_client_handshake_reauthenticate(struct kl_client_handshake *handshake);

/* The highest of versions that both this node and the peer support; -1 if there is none, or
 * ApiVersions has not been answered yet. */
int16_t kl_client_handshake_version(const struct kl_client_handshake *handshake,
                                    const struct kl_api_schema *api, struct kl_versions versions);
