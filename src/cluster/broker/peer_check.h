/* Finds out whether a broker process exists at an address, even a frozen one.
 * Threads: the control loop. */
#pragma once

#include "context.h"
#include "klamm/metadata/image.h"

enum kl_peer_state {
    KL_PEER_GONE,        /* The connection was refused or closed, as by a proxy with no backend. */
    KL_PEER_PRESENT,     /* It answered, or kept the connection open without answering. */
    KL_PEER_UNREACHABLE, /* No connection could be made in time. */
};

struct kl_peer_check;

/* endpoint is an inter-broker listener, and is copied. on_done runs once, later, and ends the
 * check. */
struct kl_peer_check *kl_peer_check_start(struct kl_cluster_context *context,
                                          const struct kl_node_endpoint *endpoint,
                                          void (*on_done)(void *arg, enum kl_peer_state state),
                                          void *arg);

/* Consumes a check that has not ended. on_done does not run. */
void kl_peer_check_cancel(struct kl_peer_check *check);
