/* Applies klamm/server/health.h to what this node knows, and exports the result as a metric.
 * Threads: the HTTP thread. */
#pragma once

#include "health/quorum_poll.h"
#include "klamm/metadata/image.h"

struct kl_node_health_options {
    const struct kl_node_config *node;
    struct kl_rcu_pointer *image;
    struct kl_log_manager *log_manager;
    struct kl_quorum_poll *quorum;

    /* NULL once the node has started, or else a few constant words on what it waits for. */
    const char *(*why_starting)(void *arg);
    void *arg;
};

struct kl_node_health;

/* Threads of both: any, while the HTTP thread does not run. */
struct kl_node_health *kl_node_health_new(const struct kl_node_health_options *options);
void kl_node_health_free(struct kl_node_health *node_health);

/* Adds the problems of the whole cluster. */
void kl_node_health_check_cluster(struct kl_node_health *node_health, const struct kl_image *image,
                                  struct kl_health *health);

/* NULL once the node has started, and so answers clients. */
const char *kl_node_health_why_not_serving(struct kl_node_health *node_health);

/* NULL unless this node is starting or is itself the cause of a problem. Other nodes' problems
 * never count, so that one failure cannot take every node out of a load balancer. */
const char *kl_node_health_why_unready(struct kl_node_health *node_health, struct kl_arena *arena);
