/* Decides when the balancer runs, and runs its parts in order. */
#include "balancer/balancer.h"

#include "balancer/decommission.h"
#include "balancer/execution.h"
#include "balancer/metrics.h"
#include "core/soft_state.h"
#include "klamm/config/config.h"

#define TICK_MS 1000
/* The pause before a running plan goes on after a change. It also paces leader changes. */
#define STEP_DELAY_MS 50

void kl_balancer_init(struct kl_balancer *balancer, const struct kl_controller_host *host,
                      struct kl_config *static_config)
{
    *balancer = (struct kl_balancer){ .host = host,
                                      .static_config = static_config,
                                      .run_at_ms = INT64_MAX };
}

void kl_balancer_reset(struct kl_balancer *balancer)
{
    kl_absences_fini(&balancer->absences);
    kl_broker_usages_fini(&balancer->usages);
    kl_planning_fini(&balancer->planning);
    kl_progress_fini(&balancer->progress);
    kl_automatic_fini(&balancer->automatic);
    kl_balancer_update_gauges(NULL, 0);
    kl_balancer_init(balancer, balancer->host, balancer->static_config);
}

static bool needs_ticks(struct kl_operation *op)
{
    return kl_running_plan(op) || kl_has_decommissions(op->image, op->arena) ||
           kl_config_bool(kl_effective_config(op), KL_SET_KLAMM_BALANCER_ENABLE);
}

void kl_balancer_on_change(struct kl_operation *op, const struct kl_image *before)
{
    struct kl_balancer *balancer = &op->soft->balancer;
    kl_broker_usages_update(&balancer->usages, op->image);
    const bool may_have_new_work = !before || !kl_tree_same(&before->configs, &op->image->configs);
    if (balancer->is_executing || (may_have_new_work && needs_ticks(op))) {
        kl_balancer_run_by(balancer, op->now_ms + STEP_DELAY_MS);
    }
}

static void execute(struct kl_operation *op, struct kl_plan_record *plan)
{
    struct kl_balancer *balancer = &op->soft->balancer;
    kl_automatic_suspend(op);
    if (kl_execution_step(op, plan)) {
        kl_balancer_run_by(balancer, op->now_ms + STEP_DELAY_MS);
    }
    if (plan->state == KL_PLAN_RUNNING) {
        const int64_t copied_bytes = kl_execution_copied_bytes(op, plan);
        kl_progress_remaining_ms(&balancer->progress, plan, copied_bytes, op->now_ms);
        kl_balancer_update_gauges(plan, copied_bytes);
    } else {
        kl_balancer_update_gauges(NULL, 0);
    }
}

void kl_balancer_run(struct kl_operation *op)
{
    struct kl_balancer *balancer = &op->soft->balancer;
    balancer->run_at_ms = INT64_MAX;
    kl_absences_update(&balancer->absences, op->image, op->now_ms);

    struct kl_plan_record *plan = kl_running_plan(op);
    balancer->is_executing = plan != NULL;
    if (plan) {
        execute(op, plan);
    } else {
        kl_balancer_update_gauges(NULL, 0);
    }
    const int32_t unfinished_decommission_id = kl_finish_decommissions(op);
    if (!plan) {
        kl_automatic_step(op, unfinished_decommission_id);
        kl_operation_refresh(op);
    }
    kl_balancer_run_by(balancer, kl_planning_step(op));

    if (needs_ticks(op)) {
        kl_balancer_run_by(balancer, op->now_ms + TICK_MS);
    } else {
        /* Without ticks, these would miss a broker's return and keep an outdated time. */
        kl_absences_fini(&balancer->absences);
        kl_automatic_fini(&balancer->automatic);
    }
}
