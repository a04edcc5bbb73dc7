/* Asks for the controller's own plans, starts them, and logs why. */
#include "balancer/automatic.h"

#include "balancer/execution.h"
#include "balancer/metrics.h"
#include "core/soft_state.h"
#include "klamm/base/logging.h"
#include "klamm/config/config.h"

static bool is_enabled(struct kl_operation *op)
{
    return kl_config_bool(kl_effective_config(op), KL_SET_KLAMM_BALANCER_ENABLE);
}

static void describe_history(struct kl_operation *op, struct kl_plan *plan, int64_t interval_ms)
{
    const struct kl_balancer *balancer = &op->soft->balancer;
    const struct kl_plan_record *last = kl_image_plan(op->image, op->arena);
    plan->history = (struct kl_balancer_history){
        .interval_ms = interval_ms,
        .since_last_plan_ms = last ? op->wall_ms - last->end_timestamp : INT64_MAX,
        .last_plan_state = last ? (enum kl_plan_state)last->state : KL_PLAN_DONE,
        .was_uneven = balancer->automatic.was_uneven,
    };
    const int64_t timeout_ms =
        kl_config_long(kl_effective_config(op), KL_SET_KLAMM_BALANCER_BROKER_TIMEOUT_MS);
    KL_EACH(absence, balancer->absences.all) {
        if (op->now_ms - absence->since_ms >= timeout_ms) {
            *kl_i32_push(&plan->arena, &plan->gone_brokers) = absence->broker_id;
        }
    }
}

/* A decommission that cannot go on must not keep the checks from running, so the two alternate. */
static void ask_for_plan(struct kl_operation *op, int32_t decommission_id, int64_t interval_ms)
{
    struct kl_automatic *automatic = &op->soft->balancer.automatic;
    const bool is_check = is_enabled(op) && (decommission_id < 0 || !automatic->was_check);
    if (!is_check && decommission_id < 0) {
        return;
    }
    struct kl_plan_moves_request request = kl_plan_moves_request_defaults;
    if (!is_check) {
        request.kind = KL_PLAN_DECOMMISSION;
        request.broker_id = decommission_id;
    }
    struct kl_plan *plan = kl_planning_add(op, &request);
    if (plan) {
        automatic->plan_id = plan->id;
        automatic->was_check = plan->is_check = is_check;
        describe_history(op, plan, interval_ms);
    }
}

static void start(struct kl_operation *op, const struct kl_plan *plan)
{
    struct kl_plan_record record = kl_plan_record_defaults;
    record.plan_id = plan->id;
    record.kind = plan->request.kind;
    record.is_automatic = true;
    record.broker_id = plan->request.broker_id;
    /* The rest of a decommission keeps the limits that the operator chose for it. */
    const struct kl_plan_record *last = kl_image_plan(op->image, op->arena);
    const bool continues = last && record.broker_id >= 0 && last->broker_id == record.broker_id;
    record.throttle_bytes_per_s = continues ? last->throttle_bytes_per_s : -1;
    record.max_moves_per_broker = continues ? last->max_moves_per_broker : -1;
    kl_execution_start(op, &record, plan->moves);
}

static struct kl_str reason_to_start(struct kl_operation *op, const struct kl_plan *plan)
{
    if (plan->request.kind == KL_PLAN_RESTORE) {
        KL_EACH(broker, plan->response.brokers) {
            if (!broker->is_live && broker->after.replicas < broker->before.replicas) {
                return kl_arena_format(op->arena, "broker %d is gone", broker->broker_id);
            }
        }
    }
    if (plan->request.kind == KL_PLAN_RELIEVE) {
        return KL_STR("a log directory is nearly full");
    }
    return kl_arena_format(op->arena, "the goal \"%s\" is not met",
                           plan->response.moves.items[0].reason.data);
}

/* Logs the decision, unless it is to go on waiting for the same reason. */
static void report(struct kl_operation *op, const struct kl_plan *plan, struct kl_str decision)
{
    struct kl_automatic *automatic = &op->soft->balancer.automatic;
    const struct kl_str status = plan->response.unmet.count == 0
                                     ? decision
                                     : kl_arena_format(op->arena, "%s. %s", decision.data,
                                                       plan->response.unmet.items[0].why.data);
    if (!kl_str_equal(status, automatic->status) || (plan->moves.count > 0 && plan->may_start)) {
        KL_INFO(CONTROLLER, "balancer: %s", status.data);
    }
    kl_str_free(automatic->status);
    automatic->status = kl_str_dup(status);
}

static void conclude_check(struct kl_operation *op, const struct kl_plan *plan)
{
    const bool has_moves = plan->moves.count > 0;
    op->soft->balancer.automatic.was_uneven = has_moves && !plan->may_start;
    if (has_moves && plan->may_start) {
        kl_balancer_count_check(KL_CHECK_STARTED);
        report(op, plan,
               kl_arena_format(op->arena, "starting %zu moves to %s, because %s", plan->moves.count,
                               kl_plan_kind_name(plan->request.kind),
                               reason_to_start(op, plan).data));
        start(op, plan);
    } else if (has_moves || plan->waits_because) {
        kl_balancer_count_check(KL_CHECK_WAITING);
        report(op, plan,
               kl_arena_format(op->arena, "waiting, because %s",
                               has_moves ? "the next check must confirm that the cluster is uneven"
                                         : plan->waits_because));
    } else {
        kl_balancer_count_check(KL_CHECK_BALANCED);
        report(op, plan, KL_STR("nothing to move"));
    }
}

static void conclude_decommission(struct kl_operation *op, const struct kl_plan *plan)
{
    const int32_t id = plan->request.broker_id;
    if (kl_image_broker_mark(op->image, id) != KL_MARK_DECOMMISSIONING) {
        return;
    }
    if (plan->moves.count > 0) {
        KL_INFO(CONTROLLER, "broker %d is being decommissioned and still has replicas", id);
        start(op, plan);
    } else if (plan->response.unmet.count > 0) {
        KL_LOG_LIMITED(CONTROLLER, WARN, "cannot finish decommissioning broker %d: %s", id,
                       plan->response.unmet.items[0].why.data);
    }
}

void kl_automatic_suspend(struct kl_operation *op)
{
    struct kl_balancer *balancer = &op->soft->balancer;
    struct kl_plan *plan = kl_planning_find(&balancer->planning, balancer->automatic.plan_id);
    if (plan) {
        kl_planning_remove(&balancer->planning, plan);
    }
    balancer->automatic.plan_id = 0;
    balancer->automatic.idle_since_ms = op->now_ms;
}

void kl_automatic_step(struct kl_operation *op, int32_t decommission_id)
{
    struct kl_balancer *balancer = &op->soft->balancer;
    struct kl_automatic *automatic = &balancer->automatic;
    const struct kl_plan *plan = kl_planning_find(&balancer->planning, automatic->plan_id);
    const int64_t interval_ms =
        kl_config_long(kl_effective_config(op), KL_SET_KLAMM_BALANCER_INTERVAL_MS);
    if (plan && plan->stage == KL_PLAN_READY) {
        if (!plan->is_check) {
            conclude_decommission(op, plan);
        } else if (is_enabled(op)) {
            conclude_check(op, plan);
        }
        kl_automatic_suspend(op);
    } else if (automatic->idle_since_ms == 0) {
        automatic->idle_since_ms = op->now_ms;
    } else if (!plan && op->now_ms - automatic->idle_since_ms >= interval_ms) {
        ask_for_plan(op, decommission_id, interval_ms);
    }
}

void kl_automatic_fini(struct kl_automatic *automatic)
{
    kl_str_free(automatic->status);
    *automatic = (struct kl_automatic){ 0 };
}
