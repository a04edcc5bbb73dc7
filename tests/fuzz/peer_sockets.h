/* Every socket of the node's that leads to this thread: those that it opens to its peers, wherever
 * it believes them to be, and one client's. Nothing happens on them outside fuzz_switchboard_turn.
 */
#pragma once

#include "klamm/base/buf.h"

/* Takes a request's frame, without its size, and appends the response's. Returns false to hold the
 * request, which is then offered again at each turn with is_new unset. */
typedef bool fuzz_responder(void *arg, struct kl_bytes frame, bool is_new, struct kl_buf *response);

/* Once, before any node starts. */
void fuzz_switchboard_open(void);

/* Serves what has come, waiting a millisecond at most. Without a responder, it hangs up on all, and
 * is ready for the next node. */
void fuzz_switchboard_turn(fuzz_responder *respond, void *arg);

/* Sends the client's next request. False if the node does not listen yet, or has hung up. */
bool fuzz_switchboard_send(struct kl_bytes frame);

/* Whether that request is still under way; and if not, its response, or null. That lasts until the
 * next send. */
bool fuzz_switchboard_is_waiting(struct kl_bytes *response);
