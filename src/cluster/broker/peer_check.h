/* Checks whether a broker process, even a frozen one, is listening at an address.
 * Threads: the control loop. */
#pragma once

#include "context.h"
#include "klamm/metadata/image.h"

enum kl_peer_state {
    KL_PEER_GONE, /* The connection was refused or closed, as by a proxy with no backend. */
    /* The peer responded, or kept the connection open without responding. */
    KL_PEER_PRESENT,
    KL_PEER_UNREACHABLE, /* No connection could be made in time. */
};

struct kl_peer_check;

/* Copies endpoint, which is an inter-broker listener. on_done runs once, never inside this call,
 * and the check is then freed. */
struct kl_peer_check *kl_peer_check_start(struct kl_cluster_context *context,
                                          const struct kl_node_endpoint *endpoint,
                                          void (*on_done)(void *arg, enum kl_peer_state state),
                                          void *arg);

/* Cancels and frees a check whose on_done has not run. on_done does not run. */
void kl_peer_check_cancel(struct kl_peer_check *check);
