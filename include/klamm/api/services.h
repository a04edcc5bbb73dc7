/* What request handlers may call. The server fills this in before any request arrives; a part
 * that the node's roles do not need is NULL.
 * Threads: immutable. */
#pragma once

#include <stddef.h>
#include <stdint.h>

struct kl_services {
    int32_t node_id;
    struct kl_cell *config; /* Of struct kl_config. */
    struct kl_workers *workers;
    struct kl_workers *expanders; /* For batches that take too long to check on a loop. */
    struct kl_store *store;
    struct kl_authorizer *authorizer; /* NULL when none is configured. */
    struct kl_client_quotas *quotas;

    /* A broker's. */
    struct kl_cell *image; /* Of struct kl_image. */
    struct kl_net *broker_net;
    struct kl_cluster *cluster;
    struct kl_replicas *replicas;
    struct kl_groups *groups;
    struct kl_txns *txns;

    /* A controller's. */
    struct kl_cell *controller_image; /* What the quorum has committed. */
    struct kl_net *controller_net;
    struct kl_quorum *quorum;
    struct kl_controller *controller;
};
