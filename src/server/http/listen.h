/* Opens the HTTP endpoint's listening socket.
 * Threads: any that may block. */
#pragma once

#include "klamm/base/status.h"
#include "klamm/config/node.h"

/* Binds klamm.http.listener, and logs the address. The socket does not block. */
KL_MUST_USE enum kl_status kl_http_listen(const struct kl_node_config *node, int *fd,
                                          struct kl_error *error);
