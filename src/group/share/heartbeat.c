/* Handles ShareGroupHeartbeat (KIP-932), with which a member joins, keeps its session, receives
 * assignments and leaves. */
#include "modern/heartbeat.h"
#include "modern/target_assignment.h"
#include "share/share_group_internal.h"

/* A member that is about to get its first partitions is told to come back this soon, so that it
 * does not sit idle for a whole heartbeat interval. */
#define WAITING_INTERVAL_MS 100

/* Unlike the other modern types, a share group cannot take over an empty classic group, because it
 * has no use for committed offsets. */
static enum kl_wire_error check_join(struct kl_heartbeat *heartbeat)
{
    const struct kl_share_group *share = kl_share_of(heartbeat->group);
    if (heartbeat->group && !share) {
        return kl_heartbeat_refuse(heartbeat, KL_WIRE_GROUP_ID_NOT_FOUND,
                                   "The group is not a share group.");
    }
    if (share &&
        kl_share_pending_change(heartbeat->context, share) >= KL_SHARE_CHANGE_ALTER_OFFSETS) {
        return kl_heartbeat_refuse(heartbeat, KL_WIRE_COORDINATOR_LOAD_IN_PROGRESS,
                                   "The group's offsets are being reset or deleted.");
    }
    return KL_WIRE_NONE;
}

/* Stores the member's metadata if it has changed, and bumps the group epoch if necessary. */
static enum kl_wire_error update_member(struct kl_heartbeat *heartbeat)
{
    const struct kl_modern_metadata metadata = kl_heartbeat_metadata(heartbeat);
    const struct kl_modern_member *old = heartbeat->member;
    const bool has_new_topics = !old || !kl_names_equal(old->metadata.topics, metadata.topics);
    if (!old || !kl_modern_metadata_equal(&old->metadata, &metadata)) {
        const enum kl_wire_error error =
            kl_heartbeat_write_member(heartbeat, &metadata, kl_modern_metadata_size(&metadata));
        if (error != KL_WIRE_NONE) {
            return error;
        }
    }
    kl_target_maybe_bump_epoch(heartbeat->context, heartbeat->group, has_new_topics);
    return KL_WIRE_NONE;
}

static void describe_assignment(struct kl_share_heartbeat_call *call, struct kl_assignment_set rest)
{
    struct kl_arena *arena = call->op.arena;
    call->response.assignment =
        KL_ARENA_NEW(arena, struct kl_share_group_heartbeat_response_assignment);
    for (struct kl_assignment_topic run; kl_assignment_set_next_topic(&rest, arena, &run);) {
        *kl_share_group_heartbeat_response_topic_push(
            arena, &call->response.assignment->topic_partitions) =
            (struct kl_share_group_heartbeat_response_topic){ run.topic_id, run.partitions };
    }
}

static enum kl_wire_error respond(struct kl_heartbeat *heartbeat,
                                  struct kl_share_heartbeat_call *call)
{
    const struct kl_share_group *share = kl_share_of(heartbeat->group);
    const struct kl_modern_member *member = heartbeat->member;
    const bool is_idle = member->current.assigned.count == 0;
    const bool is_changing =
        kl_share_pending_change(heartbeat->context, share) != KL_SHARE_CHANGE_NONE;
    const bool is_waiting = is_idle && (is_changing || !kl_modern_is_reconciled(member));
    if (is_idle && !is_waiting && share->refusal) {
        return kl_heartbeat_refuse(heartbeat, KL_WIRE_GROUP_MAX_SIZE_REACHED, share->refusal);
    }
    const int32_t interval_ms = kl_heartbeat_interval_ms(heartbeat);
    call->response.member_id = heartbeat->member_id;
    call->response.member_epoch = member->current.epoch;
    call->response.heartbeat_interval_ms =
        is_waiting ? KL_MIN(interval_ms, WAITING_INTERVAL_MS) : interval_ms;
    return KL_WIRE_NONE;
}

static enum kl_wire_error join_or_heartbeat(struct kl_heartbeat *heartbeat,
                                            struct kl_share_heartbeat_call *call)
{
    enum kl_wire_error error = kl_heartbeat_find_sender(heartbeat);
    error = error != KL_WIRE_NONE ? error : check_join(heartbeat);
    if (error != KL_WIRE_NONE) {
        return error;
    }
    /* A client sends its topics when it joins and after an error. Then, and if it sends its
     * previous epoch, it may have missed an assignment. */
    const bool may_have_missed_reply = !call->request->subscribed_topic_names.is_null ||
                                       !heartbeat->member ||
                                       heartbeat->member_epoch != heartbeat->member->current.epoch;
    error = update_member(heartbeat);
    error = error != KL_WIRE_NONE ? error : kl_heartbeat_reconcile(heartbeat, true);
    if (error != KL_WIRE_NONE) {
        return error;
    }
    kl_share_begin_due_change(heartbeat->context, heartbeat->group, &call->change, call->op.arena);
    error = respond(heartbeat, call);
    if (error == KL_WIRE_NONE && (may_have_missed_reply || heartbeat->has_assignment_changed)) {
        describe_assignment(call, heartbeat->member->current.assigned);
    }
    return error;
}

static enum kl_wire_error leave(struct kl_heartbeat *heartbeat,
                                struct kl_share_heartbeat_call *call)
{
    const enum kl_wire_error error = kl_heartbeat_leave(heartbeat);
    if (error == KL_WIRE_NONE) {
        call->response.member_id = heartbeat->member_id;
        call->response.member_epoch = heartbeat->member_epoch;
    }
    return error;
}

void kl_group_share_heartbeat(struct kl_coordinator_op *op, struct kl_coordinator_context *context)
{
    static const struct kl_assignment_set nothing = { 0 };
    struct kl_share_heartbeat_call *call = KL_CONTAINER_OF(op, struct kl_share_heartbeat_call, op);
    const struct kl_share_group_heartbeat_request *request = call->request;
    struct kl_heartbeat heartbeat = {
        .context = context,
        .type = KL_GROUP_TYPE_SHARE,
        .group_id = request->group_id,
        .member_id = request->member_id,
        .member_epoch = request->member_epoch,
        .sent = {
            .rack_id = request->rack_id,
            .client = call->client,
            .topics = request->subscribed_topic_names,
            .rebalance_timeout_ms = -1,
        },
        .owned = &nothing,
    };
    const enum kl_wire_error error =
        request->member_epoch < 0 ? leave(&heartbeat, call) : join_or_heartbeat(&heartbeat, call);
    call->response.error_code = (int16_t)error;
    call->response.error_message = kl_heartbeat_error_message(&heartbeat, error, op->arena);
    kl_context_answer(context, op);
}
