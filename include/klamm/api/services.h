/* What request handlers may call. The server fills this in before any request arrives; a part
 * that the node's roles do not need is NULL.
 * Threads: immutable. */
#pragma once

#include <stddef.h>
#include <stdint.h>

struct kl_services {
    int32_t node_id;
    struct kl_rcu_pointer *config; /* Of struct kl_config. */
    struct kl_workers *workers;
    struct kl_workers *decompressors; /* For batches that take too long to check on a loop. */
    struct kl_log_manager *log_manager;
    struct kl_authorizer *authorizer; /* NULL when none is configured. */
    struct kl_client_quotas *quotas;

    /* A broker's. */
    struct kl_rcu_pointer *image; /* Of struct kl_image. */
    struct kl_socket_server *broker_socket_server;
    struct kl_cluster *cluster;
    struct kl_replica_manager *replicas;
    struct kl_group_coordinator *groups;
    struct kl_txn_coordinator *txns;

    /* A controller's. */
    struct kl_rcu_pointer *controller_image; /* What the quorum has committed. */
    struct kl_socket_server *controller_socket_server;
    struct kl_quorum *quorum;
    struct kl_controller *controller;
};
