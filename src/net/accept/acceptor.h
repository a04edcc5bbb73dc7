/* The acceptor accepts sockets within the connection quotas, and assigns them to processors. A
 * listener that is at a limit is not polled, so its pending connections wait in the kernel's
 * backlog, in order and at no cost to the broker.
 * Threads: the server's acceptor loop, except where a function says otherwise. */
#pragma once

#include "server_state.h"

/* Threads: any, while no other thread uses the server. */
struct kl_acceptor *kl_acceptor_new(struct kl_socket_server *server);
void kl_acceptor_free(struct kl_acceptor *acceptor);

/* Starts listening on a bound listener. Threads: any that holds the server's mutex. */
KL_MUST_USE enum kl_status kl_acceptor_listen(struct kl_socket_server *server,
                                              const struct kl_listener_policy *listener_policy,
                                              struct kl_error *error);

/* Closes the listener's socket. The caller holds the server's mutex. */
void kl_acceptor_unlisten(struct kl_listener *listener);

/* Accepts pending sockets as far as the quotas allow, polls only the listeners that are not
 * blocked, and starts LRU eviction if the broker is over max.connections. */
void kl_acceptor_run(struct kl_socket_server *server);

/* Closes every listening socket permanently. */
void kl_acceptor_stop(struct kl_socket_server *server);

/* Releases a connection's quota slot, and wakes the acceptor if that unblocks a listener. With
 * only_if_excess, releases the slot only if the broker still needs an eviction. Returns whether
 * the slot was released. Threads: any loop. */
bool kl_acceptor_release(struct kl_socket_server *server, struct kl_conn_slot slot,
                         bool only_if_excess);
