/* Collects the reports for each plan, hands it to a worker, and expires it. */
#include "balancer/planning.h"

#include "core/soft_state.h"
#include "klamm/config/config.h"

#define MAX_PLANS 8
#define POLL_INTERVAL_MS 20
#define REPORT_TIMEOUT_MS 15000
#define PLAN_LIFETIME_MS 600000

struct kl_plan *kl_planning_find(const struct kl_planning *planning, int64_t id)
{
    KL_EACH(plan, planning->plans) {
        if ((*plan)->id == id) {
            return *plan;
        }
    }
    return NULL;
}

void kl_planning_remove(struct kl_planning *planning, struct kl_plan *plan)
{
    size_t kept = 0;
    KL_EACH(held, planning->plans) {
        if (*held != plan) {
            planning->plans.items[kept++] = *held;
        }
    }
    planning->plans.count = kept;
    kl_plan_release(plan);
}

struct kl_plan *kl_planning_add(struct kl_operation *op,
                                const struct kl_plan_moves_request *request)
{
    struct kl_planning *planning = &op->soft->balancer.planning;
    if (planning->plans.count == MAX_PLANS) {
        if (planning->plans.items[0]->stage != KL_PLAN_READY) {
            return NULL;
        }
        kl_planning_remove(planning, planning->plans.items[0]);
    }
    /* The id fits in a double, so that every JSON reader keeps it exact. */
    const int64_t id = 1 + (int64_t)kl_rng_below(&op->soft->rng, (uint64_t)1 << 52);
    struct kl_plan *plan = kl_plan_new(id, request);
    KL_VEC_PUSH(&planning->plans, plan);
    kl_balancer_run_by(&op->soft->balancer, op->now_ms);
    return plan;
}

/* Returns the plan whose turn it is, or NULL if all are ready. */
static struct kl_plan *current_plan(const struct kl_planning *planning)
{
    KL_EACH(plan, planning->plans) {
        if ((*plan)->stage != KL_PLAN_READY) {
            return *plan;
        }
    }
    return NULL;
}

int64_t kl_planning_wanted_report(const struct kl_planning *planning, int32_t broker_id)
{
    const struct kl_plan *plan = current_plan(planning);
    if (!plan || plan->stage != KL_PLAN_COLLECTING) {
        return 0;
    }
    const struct kl_load_report *report = kl_plan_report(plan, broker_id);
    return report && report->is_complete ? 0 : plan->id;
}

void kl_planning_take_report(struct kl_planning *planning, const struct kl_image *image,
                             const struct kl_report_load_request *report)
{
    if (kl_planning_wanted_report(planning, report->broker_id) != report->report_id) {
        return;
    }
    struct kl_plan *plan = current_plan(planning);
    if (!kl_plan_report(plan, report->broker_id)) {
        KL_VEC_PUSH(&plan->reports, (struct kl_load_report){ .broker_id = report->broker_id });
    }
    struct kl_load_report *stored = kl_plan_report(plan, report->broker_id);
    stored->is_complete = report->is_last;
    stored->directories.count = 0;
    KL_EACH(directory, report->directories) {
        KL_VEC_PUSH(&stored->directories, *directory);
    }
    /* A broker that starts its report again repeats replicas, which does no harm. The limit keeps
     * that from using ever more memory. */
    KL_EACH(replica, report->replicas) {
        if (stored->replicas.count < 3 * image->partition_counts.total) {
            KL_VEC_PUSH(&stored->replicas, *replica);
        }
    }
}

static bool has_all_reports(const struct kl_planning *planning, const struct kl_image *image)
{
    KL_TREE_EACH(struct kl_node_image, broker, &image->brokers) {
        if (kl_broker_is_active(broker) && kl_node_has_balancer(broker) &&
            kl_planning_wanted_report(planning, broker->id) != 0) {
            return false;
        }
    }
    return true;
}

static void start_computing(struct kl_operation *op, struct kl_plan *plan)
{
    const struct kl_balancer *balancer = &op->soft->balancer;
    const struct kl_plan_record *last = kl_image_plan(op->image, op->arena);
    plan->previous_plan_id = last && last->state != KL_PLAN_RUNNING ? last->plan_id : 0;
    plan->image = kl_image_retain(op->image);
    plan->config = kl_config_retain(balancer->static_config);
    plan->stage = KL_PLAN_COMPUTING;
    plan->stage_since_ms = op->now_ms;
    kl_ref_acquire(&plan->ref);
    balancer->host->submit_job(balancer->host->arg, &plan->job);
}

int64_t kl_planning_step(struct kl_operation *op)
{
    struct kl_planning *planning = &op->soft->balancer.planning;
    struct kl_plan *plan = current_plan(planning);
    if (!plan) {
        while (planning->plans.count > 0) {
            const int64_t expiry_ms = planning->plans.items[0]->stage_since_ms + PLAN_LIFETIME_MS;
            if (expiry_ms > op->now_ms) {
                return expiry_ms;
            }
            kl_planning_remove(planning, planning->plans.items[0]);
        }
        return INT64_MAX;
    }
    if (plan->stage == KL_PLAN_QUEUED) {
        plan->stage = KL_PLAN_COLLECTING;
        plan->stage_since_ms = op->now_ms;
    }
    if (plan->stage == KL_PLAN_COLLECTING &&
        (has_all_reports(planning, op->image) ||
         op->now_ms - plan->stage_since_ms >= REPORT_TIMEOUT_MS)) {
        start_computing(op, plan);
    }
    return op->now_ms + POLL_INTERVAL_MS;
}

void kl_planning_fini(struct kl_planning *planning)
{
    KL_EACH(plan, planning->plans) {
        kl_plan_release(*plan);
    }
    KL_VEC_FINI(&planning->plans);
}
