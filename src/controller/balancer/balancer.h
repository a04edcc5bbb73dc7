/* The balancer's part of the active controller's in-memory state, and its timer. While there is no
 * plan, no decommission and no klamm.balancer.enable, it never runs.
 * Threads: the control loop. */
#pragma once

#include "balancer/absences.h"
#include "balancer/automatic.h"
#include "balancer/planning.h"
#include "balancer/progress.h"
#include "balancer/usage.h"
#include "klamm/controller/core.h"

struct kl_balancer {
    const struct kl_controller_host *host;
    struct kl_config *static_config;

    int64_t run_at_ms;
    bool is_executing;
    struct kl_absences absences;
    struct kl_broker_usages usages;
    struct kl_planning planning;
    struct kl_progress progress;
    struct kl_automatic automatic;
};

/* Retains host and static_config. */
void kl_balancer_init(struct kl_balancer *balancer, const struct kl_controller_host *host,
                      struct kl_config *static_config);

/* Drops everything, when the node stops being the active controller. */
void kl_balancer_reset(struct kl_balancer *balancer);

/* Call when op has changed the metadata, and with before NULL on activation. */
void kl_balancer_on_change(struct kl_operation *op, const struct kl_image *before);

/* Call at run_at_ms. */
void kl_balancer_run(struct kl_operation *op);

static inline void kl_balancer_run_by(struct kl_balancer *balancer, int64_t at_ms)
{
    balancer->run_at_ms = KL_MIN(balancer->run_at_ms, at_ms);
}
