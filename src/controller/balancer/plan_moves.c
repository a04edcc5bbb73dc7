/* Handles PlanMoves, which validates a request for a plan and later returns that plan. */
#include "balancer/usage.h"
#include "core/soft_state.h"
#include "klamm/config/config.h"
#include "klamm/controller/decisions.h"
#include "topics/replica_placement.h"

static struct kl_api_error check_broker(struct kl_operation *op,
                                        const struct kl_plan_moves_request *request)
{
    const int32_t id = request->broker_id;
    const enum kl_broker_mark mark = kl_image_broker_mark(op->image, id);
    if (mark == KL_MARK_DECOMMISSIONING && request->kind != KL_PLAN_DECOMMISSION) {
        return KL_API_ERRORF(op, INVALID_REQUEST,
                             "Broker %d is being decommissioned. Cancel that first.", id);
    }
    /* A dead broker may have been unregistered while it still had replicas. */
    const bool is_known = kl_image_broker(op->image, id) || mark != KL_MARK_NONE ||
                          (request->kind == KL_PLAN_DECOMMISSION &&
                           kl_broker_usage_count(op->image, id).replicas > 0);
    return is_known ? KL_SUCCESS
                    : KL_API_ERRORF(op, BROKER_ID_NOT_REGISTERED, "There is no broker %d.", id);
}

static struct kl_api_error check_topics(struct kl_operation *op,
                                        const struct kl_plan_moves_request *request)
{
    if (request->topics.count == 0) {
        return KL_API_ERRORF(op, INVALID_REQUEST, "The request names no topic.");
    }
    if (request->replication_factor < 1 ||
        (size_t)request->replication_factor > op->image->brokers.count) {
        return KL_API_ERRORF(op, INVALID_REPLICATION_FACTOR,
                             "The replication factor must be between 1 and %zu, the number of "
                             "registered brokers.",
                             op->image->brokers.count);
    }
    KL_EACH(name, request->topics) {
        if (!kl_image_topic(op->image, *name)) {
            return KL_API_ERRORF(op, UNKNOWN_TOPIC_OR_PARTITION, "There is no topic %.*s.",
                                 KL_STR_ARG(*name));
        }
    }
    return KL_SUCCESS;
}

/* seen holds the partitions of the earlier assignments. */
static struct kl_api_error check_assignment(struct kl_operation *op, struct kl_map *seen,
                                            struct kl_plan_moves_request_assignment *assignment)
{
    const struct kl_topic_image *topic = kl_image_topic(op->image, assignment->topic);
    const struct kl_partition_image *partition =
        topic ? kl_topic_image_partition(topic, assignment->partition_index) : NULL;
    if (!partition) {
        return kl_api_error_of(KL_WIRE_UNKNOWN_TOPIC_OR_PARTITION);
    }
    const struct kl_partition_key key = { topic->id, partition->index };
    if (kl_map_put(seen, kl_arena_bytes(op->arena, KL_BYTES_OF(key)), assignment)) {
        return KL_DUPLICATE_ENTRY;
    }
    if (kl_partition_image_is_reassigning(partition)) {
        return kl_api_error_of(KL_WIRE_REASSIGNMENT_IN_PROGRESS);
    }
    const struct kl_api_error outcome =
        kl_check_replicas(op, kl_broker_ids_of(assignment->replicas), partition->replicas);
    if (outcome.error) {
        return outcome;
    }
    KL_EACH(id, assignment->replicas) {
        if (!kl_broker_ids_contain(partition->replicas, *id) &&
            !kl_node_has_balancer(kl_image_broker(op->image, *id))) {
            return KL_API_ERRORF(op, INVALID_REPLICA_ASSIGNMENT,
                                 "Broker %d runs Apache Kafka or an earlier Klamm, and cannot be "
                                 "throttled this way. Use kafka-reassign-partitions.sh --throttle.",
                                 *id);
        }
    }
    return KL_SUCCESS;
}

static struct kl_api_error check_assignments(struct kl_operation *op,
                                             const struct kl_plan_moves_request *request)
{
    if (request->assignments.count > KL_MAX_PLAN_MOVES) {
        return KL_API_ERRORF(op, POLICY_VIOLATION, "A plan holds at most %d moves.",
                             KL_MAX_PLAN_MOVES);
    }
    struct kl_map seen = { 0 };
    struct kl_api_error outcome = KL_SUCCESS;
    KL_EACH(assignment, request->assignments) {
        outcome = check_assignment(op, &seen, assignment);
        if (outcome.error) {
            outcome.message =
                kl_arena_format(op->arena, "%.*s-%d: %.*s", KL_STR_ARG(assignment->topic),
                                assignment->partition_index, KL_STR_ARG(outcome.message));
            break;
        }
    }
    kl_map_fini(&seen);
    return outcome;
}

/* Copies the fields that the request's kind uses to checked. */
static struct kl_api_error check(struct kl_operation *op,
                                 const struct kl_plan_moves_request *request,
                                 struct kl_plan_moves_request *checked)
{
    checked->kind = request->kind;
    switch (request->kind) {
    case KL_PLAN_BALANCE:
        return KL_SUCCESS;
    case KL_PLAN_DECOMMISSION:
    case KL_PLAN_DRAIN:
    case KL_PLAN_UNDRAIN:
        checked->broker_id = request->broker_id;
        return check_broker(op, request);
    case KL_PLAN_REPLICATE:
        checked->topics = request->topics;
        checked->replication_factor = request->replication_factor;
        return check_topics(op, request);
    case KL_PLAN_REASSIGN:
        checked->assignments = request->assignments;
        return check_assignments(op, request);
    default:
        return KL_API_ERRORF(op, INVALID_REQUEST, "There is no kind of plan with the number %d.",
                             request->kind);
    }
}

static struct kl_api_error ask(struct kl_operation *op, const struct kl_plan_moves_request *request,
                               struct kl_plan_moves_response *reply)
{
    struct kl_plan_moves_request checked = kl_plan_moves_request_defaults;
    const struct kl_api_error outcome = check(op, request, &checked);
    if (outcome.error) {
        return outcome;
    }
    const struct kl_plan *plan = kl_planning_add(op, &checked);
    if (!plan) {
        return KL_API_ERRORF(op, POLICY_VIOLATION,
                             "The controller is making too many other plans. Try again shortly.");
    }
    reply->plan_id = plan->id;
    return KL_SUCCESS;
}

static struct kl_api_error decide(struct kl_operation *op, const void *message, void *response)
{
    const struct kl_plan_moves_request *request = message;
    struct kl_plan_moves_response *reply = response;
    if (request->plan_id == 0) {
        return ask(op, request, reply);
    }
    struct kl_plan *plan = kl_planning_find(&op->soft->balancer.planning, request->plan_id);
    if (!plan) {
        return KL_NO_SUCH_PLAN;
    }
    reply->plan_id = plan->id;
    if (plan->stage != KL_PLAN_READY) {
        return KL_SUCCESS;
    }
    /* The response points into the plan, which no longer changes. */
    kl_ref_acquire(&plan->ref);
    kl_arena_on_fini(op->arena, kl_plan_release, plan);
    *reply = plan->response;
    reply->plan_id = plan->id;
    reply->is_ready = true;
    reply->throttle_bytes_per_s =
        kl_config_long(kl_effective_config(op), KL_SET_KLAMM_BALANCER_THROTTLE);
    return plan->outcome;
}

KL_DEFINE_REFUSE_WITH_MESSAGE(refuse, struct kl_plan_moves_response)

const struct kl_decision kl_decide_plan_moves = {
    .api = &kl_plan_moves_schema,
    .cluster_operation = KL_ACL_DESCRIBE,
    .decide = decide,
    .refuse = refuse,
};
