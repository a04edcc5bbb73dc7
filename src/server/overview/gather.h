/* Asks every node for its report, and builds the description of the whole cluster that the status
 * page shows.
 * Threads: any but a loop. */
#pragma once

#include "health/node_health.h"
#include "report/query.h"
#include "report/reporter.h"

struct kl_node_clients;

struct kl_gatherer {
    const struct kl_services *services;
    struct kl_rcu_pointer *image;
    struct kl_node_health *health;
    struct kl_quorum_poll *quorum;
    struct kl_reporter *reporter;
    struct kl_node_clients
        *clients; /* NULL on a node without the broker role, which can ask no other. */
};

/* Returns a new JSON object. A node that has just hung delays it by two seconds. */
json_t *kl_gather_overview(const struct kl_gatherer *gatherer, const struct kl_status_query *query);
