/* Handles DescribeMoves, which reports the progress of the running plan and the brokers' marks. */
#include "balancer/execution.h"
#include "balancer/move.h"
#include "balancer/records.h"
#include "core/soft_state.h"
#include "klamm/config/config.h"
#include "klamm/controller/decisions.h"

static void describe_running_moves(struct kl_operation *op,
                                   struct kl_describe_moves_response *reply)
{
    const struct kl_moves running = kl_image_running_moves(op->image, op->arena);
    KL_EACH(move, running) {
        const struct kl_topic_image *topic = kl_image_topic_by_id(op->image, move->topic_id);
        if (topic) {
            *kl_describe_moves_response_running_move_push(op->arena, &reply->running) =
                (struct kl_describe_moves_response_running_move){
                    .topic = kl_arena_str(op->arena, topic->name),
                    .partition_index = move->partition_index,
                    .old_replicas = move->old_replicas,
                    .new_replicas = move->new_replicas,
                    .total_bytes = move->copy_bytes,
                    .copied_bytes = kl_progress_copied_bytes(&op->soft->balancer.progress, move),
                    .waiting_for = kl_move_examine(op, move).why,
                };
        }
    }
}

static void describe_plan(struct kl_operation *op, const struct kl_plan_record *plan,
                          struct kl_describe_moves_response *reply)
{
    reply->plan_id = plan->plan_id;
    reply->kind = plan->kind;
    reply->state = plan->state;
    reply->is_automatic = plan->is_automatic;
    reply->broker_id = plan->broker_id;
    reply->throttle_bytes_per_s = plan->throttle_bytes_per_s;
    reply->max_moves_per_broker = plan->max_moves_per_broker;
    reply->total_moves = plan->total_moves;
    reply->done_moves = plan->done_moves;
    reply->failed_moves = plan->failed_moves;
    reply->total_bytes = plan->total_bytes;
    reply->copied_bytes = kl_execution_copied_bytes(op, plan);
    reply->failures = plan->failures;
    if (plan->state == KL_PLAN_RUNNING) {
        reply->remaining_ms = kl_progress_remaining_ms(&op->soft->balancer.progress, plan,
                                                       reply->copied_bytes, op->now_ms);
        describe_running_moves(op, reply);
    }
}

static struct kl_api_error decide(struct kl_operation *op, const void *request, void *response)
{
    (void)request;
    struct kl_describe_moves_response *reply = response;
    const struct kl_plan_record *plan = kl_image_plan(op->image, op->arena);
    if (plan) {
        describe_plan(op, plan, reply);
    }
    const struct kl_broker_ids marked = kl_marked_brokers(op->image, op->arena);
    KL_EACH(id, marked) {
        const struct kl_broker_usage usage =
            kl_broker_usages_get(&op->soft->balancer.usages, op->image, *id);
        *kl_describe_moves_response_marked_broker_push(op->arena, &reply->marked_brokers) =
            (struct kl_describe_moves_response_marked_broker){
                .broker_id = *id,
                .mark = (int8_t)kl_image_broker_mark(op->image, *id),
                .is_live = kl_broker_is_active(kl_image_broker(op->image, *id)),
                .replicas = usage.replicas,
                .leaders = usage.leaders,
            };
    }
    if (kl_config_bool(kl_effective_config(op), KL_SET_KLAMM_BALANCER_ENABLE)) {
        const struct kl_str status = op->soft->balancer.automatic.status;
        reply->balancer_status =
            status.data ? kl_arena_str(op->arena, status) : KL_STR("waiting for its first check");
    }
    return KL_SUCCESS;
}

KL_DEFINE_REFUSE_WITH_MESSAGE(refuse, struct kl_describe_moves_response)

const struct kl_decision kl_decide_describe_moves = {
    .api = &kl_describe_moves_schema,
    .cluster_operation = KL_ACL_DESCRIBE,
    .decide = decide,
    .refuse = refuse,
};
