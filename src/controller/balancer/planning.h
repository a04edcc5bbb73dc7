/* The few plans that the controller holds in memory. One at a time collects the brokers' reports,
 * which heartbeat responses ask for, and then goes to a worker. A plan expires some minutes after
 * it is ready. Threads: the control loop. */
#pragma once

#include "balancer/plan.h"

#define KL_NO_SUCH_PLAN             \
    ((struct kl_api_error){         \
        KL_WIRE_RESOURCE_NOT_FOUND, \
        KL_STR("The plan has expired, or the controller has changed. Ask for a new plan.") })

/* A zeroed struct has no plans. */
struct kl_planning {
    KL_VEC(struct kl_plan *) plans; /* Oldest first. */
};

/* Adds a plan, in place of the oldest ready one if necessary. Returns NULL if too many plans are
 * still being made. The result is valid until the next call of a function here. */
struct kl_plan *kl_planning_add(struct kl_operation *op,
                                const struct kl_plan_moves_request *request);

/* Returns NULL if there is no such plan. */
struct kl_plan *kl_planning_find(const struct kl_planning *planning, int64_t id);

void kl_planning_remove(struct kl_planning *planning, struct kl_plan *plan);

/* The id of the report that the broker should send now, or 0. */
int64_t kl_planning_wanted_report(const struct kl_planning *planning, int32_t broker_id);

/* Takes one part of a report that was asked for. */
void kl_planning_take_report(struct kl_planning *planning, const struct kl_image *image,
                             const struct kl_report_load_request *report);

/* Moves the plans through their stages. Returns when it must be called again. */
int64_t kl_planning_step(struct kl_operation *op);

/* Leaves planning empty. A plan that a worker is computing is freed by that worker. */
void kl_planning_fini(struct kl_planning *planning);
