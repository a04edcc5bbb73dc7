/* The plans that the controller makes by itself, at most one for each klamm.balancer.interval.ms:
 * the checks of klamm.balancer.enable, and the rest of a decommission whose plan left replicas
 * behind.
 * Threads: the control loop. */
#pragma once

#include "klamm/controller/operation.h"

/* A zeroed struct is ready for use. */
struct kl_automatic {
    int64_t idle_since_ms; /* When the last check or plan ended; 0 before the first step. */
    int64_t plan_id;       /* The plan that is being made, or 0. */
    bool was_check;        /* The last plan asked for was a check, not a decommission. */
    bool was_uneven;
    struct kl_str status; /* What the last check decided and why. On the heap, or null. */
};

/* Call while no plan is running. decommission_id is a broker that is being decommissioned and still
 * has replicas, or -1. */
void kl_automatic_step(struct kl_operation *op, int32_t decommission_id);

/* Call while a plan is running. */
void kl_automatic_suspend(struct kl_operation *op);

/* Leaves automatic zeroed. */
void kl_automatic_fini(struct kl_automatic *automatic);
