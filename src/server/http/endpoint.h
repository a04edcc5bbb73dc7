/* The operator's HTTP endpoint, which serves the status page, metrics and health checks. Each
 * connection has a thread, so that a page which waits for another node does not hold up a health
 * check. Those threads make blocking calls to the event loops, so the loops must keep running until
 * the endpoint is closed.
 * Threads: any but a loop or a worker. */
#pragma once

#include "klamm/base/status.h"
#include "klamm/config/node.h"

struct kl_gatherer;
struct kl_http;

struct kl_http_options {
    const struct kl_node_config *node; /* Holds the address, the token and the choice of TLS. */
    const struct kl_gatherer *gatherer;
};

/* Binds the address and starts to serve. */
KL_MUST_USE enum kl_status kl_http_open(const struct kl_http_options *options,
                                        struct kl_http **http, struct kl_error *error);

/* Stops serving, after the requests in progress have finished. Does nothing if http is NULL. */
void kl_http_close(struct kl_http *http);
