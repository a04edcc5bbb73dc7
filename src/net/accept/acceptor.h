/* Takes sockets from the kernel as far as the quota allows, and gives them to processors. A
 * listener that must wait is not polled, so its queue stays in the kernel, in order and for free.
 * Threads: the server's home loop, except where a function says otherwise. */
#pragma once

#include "server_state.h"

/* Threads: any, before the server is shared. */
struct kl_acceptor *kl_acceptor_new(struct kl_socket_server *server);
void kl_acceptor_free(struct kl_acceptor *acceptor);

/* Starts to listen on a bound listener. Threads: any that holds the mutex. */
KL_MUST_USE enum kl_status kl_acceptor_listen(struct kl_socket_server *server,
                                              const struct kl_listener_policy *listener_policy,
                                              struct kl_error *error);

/* Closes the listener's socket. The caller holds the mutex. */
void kl_acceptor_unlisten(struct kl_listener *listener);

/* Accepts what may be accepted, and polls exactly the listeners that may go on. */
void kl_acceptor_run(struct kl_socket_server *server);

/* Closes every listening socket for good. */
void kl_acceptor_stop(struct kl_socket_server *server);

/* Gives a closed connection's slot back. With only_if_excess, it does so only if that is a needed
 * eviction, and says whether it was. Threads: any loop. */
bool kl_acceptor_release(struct kl_socket_server *server, struct kl_conn_slot slot,
                         bool only_if_excess);
