/* The node's components, as request handlers reach them. The server fills this in before any
 * request arrives. A component that the node's roles do not need is NULL.
 * Threads: immutable. */
#pragma once

#include <stddef.h>
#include <stdint.h>

struct kl_request;

struct kl_services {
    int32_t node_id;
    struct kl_rcu_pointer *config; /* Publishes struct kl_config. */
    struct kl_executors *executors;
    struct kl_log_manager *log_manager;
    struct kl_authorizer *authorizer; /* NULL when none is configured. */
    struct kl_client_quotas *quotas;
    struct kl_usage *usage;

    /* The server's handlers for the status page's requests, which are already authorised, and the
     * state that they use. relay may be NULL. */
    void (*describe_node)(struct kl_request *request);
    void (*relay_overview)(struct kl_request *request);
    struct kl_reporter *reporter;
    struct kl_relay_server *relay;

    /* Set only on a node with the broker role. */
    struct kl_rcu_pointer *image; /* Publishes the broker's struct kl_image. */
    struct kl_socket_server *broker_socket_server;
    struct kl_cluster *cluster;
    struct kl_replica_manager *replicas;
    struct kl_tiering *tiering; /* NULL if the broker has no store. */
    struct kl_share_coordinator *share_coordinator;
    struct kl_persister *persister;
    struct kl_share_partition_manager *share_partitions;
    struct kl_group_coordinator *groups;
    struct kl_txn_coordinator *txns;
    struct kl_telemetry_store *telemetry;

    /* Set only on a node with the controller role. */
    struct kl_rcu_pointer *controller_image; /* Publishes the committed metadata. */
    struct kl_socket_server *controller_socket_server;
    struct kl_quorum *quorum;
    struct kl_controller *controller;
};
