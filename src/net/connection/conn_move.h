/* Moves connections from one processor to another. A saturated processor's move has two phases:
 *
 * 1. The source measures the traffic of its most recently used connections, and chooses those that
 *    would even the load out.
 * 2. Each of those starts no more calls. Once it has sent its last reply, it passes to the target
 *    with its socket, its TLS and SASL state and its unread input.
 *
 * A connection that moves to the loop which does its requests' work needs only the second.
 *
 * Threads: the source's loop, except where a function says otherwise. */
#pragma once

#include "connection/processor.h"

struct kl_conn;

/* excess is the part of the source's load by which it exceeds the target's, from 0 to 1. Does
 * nothing if the source is draining, or is already moving connections. Threads: any. */
void kl_conn_move_start(struct kl_processor *source, struct kl_processor *target, double excess);

/* Moves one connection to the processor with that loop. Does nothing if the connection must stay,
 * if its processor is already moving others, or if the loop balancer does not admit it. */
void kl_conn_move_to_loop(struct kl_conn *conn, const struct kl_loop *loop);

/* Call when a connection in KL_CONN_MOVING has handled an event, and so may be ready to leave. */
void kl_conn_move_continue(struct kl_processor *source);

/* Ends the processor's move, if it has one. The connections that have not left yet stay. */
void kl_conn_move_cancel(struct kl_processor *source);
