/* This node's view of cluster health, and its own readiness. It runs the checks in
 * klamm/server/health.h, and exports their result as klamm_health_problems.
 * Threads: any but a loop. */
#pragma once

#include "health/quorum_poll.h"
#include "klamm/metadata/image.h"

struct kl_node_health_options {
    const struct kl_node_config *node;
    struct kl_rcu_pointer *image;
    struct kl_log_manager *log_manager;
    struct kl_quorum_poll *quorum;
    struct kl_tiering *tiering; /* NULL unless the node is a broker with a store. */

    /* Returns NULL once the node has started, or else a static string that says what it is waiting
     * for. */
    const char *(*why_starting)(void *arg);
    void *arg;
};

struct kl_node_health;

struct kl_node_health *kl_node_health_new(const struct kl_node_health_options *options);
void kl_node_health_free(struct kl_node_health *node_health);

/* Adds all the cluster's problems that this node knows of to health. */
void kl_node_health_check_cluster(struct kl_node_health *node_health, const struct kl_image *image,
                                  struct kl_health *health);

/* Returns NULL if the node has started and serves clients, or else what it is waiting for. */
const char *kl_node_health_why_not_serving(struct kl_node_health *node_health);

/* Returns NULL if the node is ready, or else the reason: it is still starting, or has a problem of
 * its own. Other nodes' problems are ignored, so that one failure cannot take every node out of a
 * load balancer. */
const char *kl_node_health_why_unready(struct kl_node_health *node_health, struct kl_arena *arena);
