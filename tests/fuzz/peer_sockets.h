/* The harness's end of the node's connections: every connection that the node opens to a peer, at
 * whatever address, and one client connection to the node. Data is read and requests are answered
 * only in fuzz_peer_sockets_poll. */
#pragma once

#include "klamm/base/buf.h"

/* Takes a request frame without its size prefix, and appends the response frame. Returns false to
 * hold the request, which is then passed again at each poll with is_new false. */
typedef bool fuzz_responder(void *arg, struct kl_bytes frame, bool is_new, struct kl_buf *response);

/* Starts listening. Call it once, before any node starts. */
void fuzz_peer_sockets_open(void);

/* Answers the requests that have arrived, waiting at most 1 ms for any. With a NULL responder, it
 * closes every connection instead, ready for the next node. */
void fuzz_peer_sockets_poll(fuzz_responder *respond, void *arg);

/* Sends the client's next request. Returns false if the node is not listening yet, or has closed
 * the connection. */
bool fuzz_peer_sockets_send(struct kl_bytes frame);

/* Whether the client's request is still waiting for its response. If not, *response is the
 * response, valid until the next send, or null bytes if the connection was closed. */
bool fuzz_peer_sockets_is_waiting(struct kl_bytes *response);
