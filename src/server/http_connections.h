/* The JSON that /connections serves.
 * Threads: any that is neither a loop's nor a worker, while the loops run. */
#pragma once

#include "klamm/base/buf.h"

struct kl_net;

/* Either server may be NULL. */
void kl_http_describe_connections(struct kl_net *broker_net, struct kl_net *controller_net,
                                  struct kl_buf *out);
