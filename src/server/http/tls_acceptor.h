/* Accepts the HTTP listener's connections when it has TLS.
 *
 * libmicrohttpd's own TLS is GnuTLS, which would honour none of the ssl.* settings. So a thread of
 * this module decrypts with the node's own TLS context, and gives libmicrohttpd one end of a socket
 * pair. A connection that does not start with TLS is passed on as it is, for the health checks.
 * Threads: any but a loop or a worker. */
#pragma once

#include <sys/socket.h>

#include "klamm/base/status.h"

struct kl_tls_acceptor;

/* Consumes fd. It is an AF_UNIX socket if the client uses TLS. Runs on the acceptor's thread. */
typedef void kl_tls_accepted_fn(void *arg, int fd, const struct sockaddr *peer, socklen_t size);

/* Consumes the listening socket. */
KL_MUST_USE enum kl_status kl_tls_acceptor_open(int fd, kl_tls_accepted_fn *on_accepted, void *arg,
                                                struct kl_tls_acceptor **acceptor,
                                                struct kl_error *error);

/* Closes the listening socket and the TLS connections. Accepts NULL. */
void kl_tls_acceptor_close(struct kl_tls_acceptor *acceptor);
