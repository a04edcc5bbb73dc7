/* Chooses the next step of a migration from what each node runs. It does no I/O.
 * Threads: any. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

#include "klamm/base/arena.h"
#include "klamm/base/vec.h"

enum kl_software {
    KL_SOFTWARE_UNKNOWN,
    KL_SOFTWARE_KAFKA,
    KL_SOFTWARE_KLAMM,
};

/* "Kafka", "Klamm" or "unknown". */
const char *kl_software_name(enum kl_software software);

struct kl_migration_node {
    int32_t id;
    bool is_broker;
    bool is_voter;
    bool is_combined; /* One process has both roles. Otherwise a node with both is split. */
    enum kl_software broker;
};

struct kl_migration_state {
    KL_VEC(struct kl_migration_node) nodes; /* Sorted by id. */
    enum kl_software quorum;                /* Unknown if it has no leader. */
    int32_t leader_id;
    bool is_healthy;
};

struct kl_next_step {
    /* For scripts: wait, split, swap-node, swap-controllers, merge or done. */
    const char *action;
    int32_t node_id; /* -1 if the step is not about one node. */
    const char *advice;
};

/* The step that brings the cluster closer to running only target. The advice is in arena. */
struct kl_next_step kl_next_step_towards(const struct kl_migration_state *state,
                                         enum kl_software target, struct kl_arena *arena);
