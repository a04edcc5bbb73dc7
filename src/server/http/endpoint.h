/* The operator's HTTP endpoint, which serves the status page, metrics and health checks. It runs on
 * its own thread and makes blocking calls to the event loops, so the loops must keep running until
 * it is closed.
 * Threads: any but a loop or a worker. */
#pragma once

#include "klamm/base/status.h"
#include "klamm/config/node.h"

struct kl_rcu_pointer;
struct kl_http;
struct kl_socket_server;
struct kl_node_health;

struct kl_http_options {
    const struct kl_node_config *node; /* Holds the address to listen on. */
    struct kl_rcu_pointer *image;

    /* Either socket server may be NULL. */
    struct kl_socket_server *broker_socket_server;
    struct kl_socket_server *controller_socket_server;

    struct kl_node_health *health;
};

/* Binds the address and starts to serve. */
KL_MUST_USE enum kl_status kl_http_open(const struct kl_http_options *options,
                                        struct kl_http **http, struct kl_error *error);

/* Stops serving, after any request in progress has finished. Does nothing if http is NULL. */
void kl_http_close(struct kl_http *http);
