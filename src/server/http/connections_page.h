/* The /connections page: each listener's connection counts, limits and top clients.
 * Threads: any but a loop or a worker, while the loops run. */
#pragma once

#include "klamm/base/buf.h"

struct kl_socket_server;

/* Appends the page's JSON to out. Either socket server may be NULL. */
void kl_http_describe_connections(struct kl_socket_server *broker_socket_server,
                                  struct kl_socket_server *controller_socket_server,
                                  struct kl_buf *out);
