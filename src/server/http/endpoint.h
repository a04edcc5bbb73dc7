/* The operator's HTTP endpoint: the status page, metrics and health checks. It has a thread of
 * its own, from which it calls on the loops, so they must run for as long as it is open.
 * Threads: any that is neither a loop's nor a worker. */
#pragma once

#include "klamm/base/status.h"
#include "klamm/config/node.h"

struct kl_rcu_pointer;
struct kl_http;
struct kl_socket_server;
struct kl_node_health;

struct kl_http_options {
    const struct kl_node_config *node; /* Gives the address. */
    struct kl_rcu_pointer *image;

    /* Either may be NULL. */
    struct kl_socket_server *broker_socket_server;
    struct kl_socket_server *controller_socket_server;

    struct kl_node_health *health;
};

/* Binds the address and starts to serve. */
KL_MUST_USE enum kl_status kl_http_open(const struct kl_http_options *options,
                                        struct kl_http **http, struct kl_error *error);

/* Waits for the request in hand. Harmless on NULL. */
void kl_http_close(struct kl_http *http);
