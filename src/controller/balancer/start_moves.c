/* Handles StartMoves and CancelMoves, which carry out a plan that was shown and stop it. */
#include "balancer/execution.h"
#include "balancer/move.h"
#include "balancer/records.h"
#include "core/soft_state.h"
#include "klamm/base/logging.h"
#include "klamm/controller/decisions.h"
#include "partitions/bulk_update.h"

/* Sets or removes the mark, and makes the plan's leader changes. After a drain, the broker also
 * loses any partition that it has come to lead since the plan was made. */
static struct kl_api_error change_drain(struct kl_operation *op, const struct kl_plan *plan)
{
    const int32_t id = plan->request.broker_id;
    const bool is_drain = plan->request.kind == KL_PLAN_DRAIN;
    if (kl_image_broker_mark(op->image, id) == KL_MARK_DECOMMISSIONING) {
        return KL_API_ERRORF(op, INVALID_REQUEST, "Broker %d is being decommissioned.", id);
    }
    kl_emit_broker_mark(op, id, is_drain ? KL_MARK_DRAINED : KL_MARK_NONE);
    kl_operation_refresh(op);
    KL_EACH(move, plan->moves) {
        kl_move_elect_leader(op, move);
    }
    kl_update_partitions(op, id, NULL, NULL);
    if (kl_operation_takes_effect(op)) {
        KL_INFO(CONTROLLER, "%s broker %d, with %zu leader changes",
                is_drain ? "drained" : "undrained", id, plan->moves.count);
    }
    return KL_SUCCESS;
}

static void change_limits(struct kl_operation *op, struct kl_plan_record *running,
                          const struct kl_start_moves_request *request)
{
    if (request->throttle_bytes_per_s >= 0) {
        running->throttle_bytes_per_s = request->throttle_bytes_per_s;
    }
    if (request->max_moves_per_broker > 0) {
        running->max_moves_per_broker = request->max_moves_per_broker;
    }
    kl_emit_plan(op, running);
}

static struct kl_api_error start(struct kl_operation *op, const void *message, void *response)
{
    (void)response;
    const struct kl_start_moves_request *request = message;
    if (request->throttle_bytes_per_s < -1 || request->max_moves_per_broker < -1 ||
        request->max_moves_per_broker == 0) {
        return KL_API_ERRORF(
            op, INVALID_REQUEST,
            "The throttle must not be negative, and the moves for each broker must "
            "be at least 1.");
    }
    /* A request that is sent again after a failover finds its plan here, perhaps already ended. */
    struct kl_plan_record *last = kl_image_plan(op->image, op->arena);
    if (last && last->plan_id == request->plan_id) {
        if (last->state == KL_PLAN_RUNNING) {
            change_limits(op, last, request);
        }
        return KL_SUCCESS;
    }
    const struct kl_plan *plan = kl_planning_find(&op->soft->balancer.planning, request->plan_id);
    if (!plan || plan->stage != KL_PLAN_READY || plan->outcome.error) {
        return KL_NO_SUCH_PLAN;
    }
    if (plan->request.kind == KL_PLAN_DRAIN || plan->request.kind == KL_PLAN_UNDRAIN) {
        return change_drain(op, plan);
    }
    if (last && last->state == KL_PLAN_RUNNING) {
        return KL_API_ERRORF(op, REASSIGNMENT_IN_PROGRESS,
                             "A plan to %s is running. Wait for it to end, or cancel it.",
                             kl_plan_kind_name(last->kind));
    }
    /* Each plan counts on the free space that it was made with. */
    if (last && last->plan_id != plan->previous_plan_id) {
        return KL_API_ERRORF(op, RESOURCE_NOT_FOUND,
                             "Another plan has run since this one was made. Ask for a new plan.");
    }
    if (plan->request.kind == KL_PLAN_DECOMMISSION) {
        kl_emit_broker_mark(op, plan->request.broker_id, KL_MARK_DECOMMISSIONING);
    }
    struct kl_plan_record record = kl_plan_record_defaults;
    record.plan_id = plan->id;
    record.kind = plan->request.kind;
    record.broker_id = plan->request.broker_id;
    record.throttle_bytes_per_s = request->throttle_bytes_per_s;
    record.max_moves_per_broker = request->max_moves_per_broker;
    kl_execution_start(op, &record, plan->moves);
    return KL_SUCCESS;
}

KL_DEFINE_REFUSE_WITH_MESSAGE(refuse_start, struct kl_start_moves_response)

const struct kl_decision kl_decide_start_moves = {
    .api = &kl_start_moves_schema,
    .cluster_operation = KL_ACL_ALTER,
    .may_span_batches = true,
    .decide = start,
    .refuse = refuse_start,
};

static struct kl_api_error cancel(struct kl_operation *op, const void *message, void *response)
{
    (void)response;
    int32_t broker_id = ((const struct kl_cancel_moves_request *)message)->broker_id;
    struct kl_plan_record *plan = kl_running_plan(op);
    if (broker_id >= 0 && kl_image_broker_mark(op->image, broker_id) != KL_MARK_DECOMMISSIONING) {
        return KL_API_ERRORF(op, NO_REASSIGNMENT_IN_PROGRESS,
                             "Broker %d is not being decommissioned.", broker_id);
    }
    if (broker_id < 0 && !plan) {
        return KL_API_ERRORF(op, NO_REASSIGNMENT_IN_PROGRESS, "No plan is running.");
    }
    /* Only a decommission has a broker id. */
    const bool cancels_plan = plan && (broker_id < 0 || plan->broker_id == broker_id);
    broker_id = cancels_plan ? plan->broker_id : broker_id;
    if (broker_id >= 0) {
        kl_emit_broker_mark(op, broker_id, kl_image_mark_before_decommission(op->image, broker_id));
        kl_operation_refresh(op);
        KL_INFO(CONTROLLER, "cancelled the decommission of broker %d", broker_id);
    }
    if (cancels_plan) {
        kl_execution_cancel(op, plan);
    }
    return KL_SUCCESS;
}

KL_DEFINE_REFUSE_WITH_MESSAGE(refuse_cancel, struct kl_cancel_moves_response)

const struct kl_decision kl_decide_cancel_moves = {
    .api = &kl_cancel_moves_schema,
    .cluster_operation = KL_ACL_ALTER,
    .decide = cancel,
    .refuse = refuse_cancel,
};
