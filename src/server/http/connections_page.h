/* The JSON that /connections serves.
 * Threads: any that is neither a loop's nor a worker, while the loops run. */
#pragma once

#include "klamm/base/buf.h"

struct kl_socket_server;

/* Either server may be NULL. */
void kl_http_describe_connections(struct kl_socket_server *broker_socket_server,
                                  struct kl_socket_server *controller_socket_server,
                                  struct kl_buf *out);
