/* Handles JoinGroup, SyncGroup, Heartbeat and LeaveGroup for consumer groups. */
#include "consumer/classic_requests.h"

#include "classic/consumer_protocol.h"
#include "classic/requests.h"
#include "consumer/classic_codec.h"
#include "consumer/consumer_records.h"
#include "consumer/membership.h"
#include "consumer/migration.h"
#include "modern/reconciliation.h"
#include "modern/target_assignment.h"

struct join {
    struct kl_member_update update;
    struct kl_consumer_metadata metadata;
    struct kl_assignment_set owned;
};

/* Validates a JoinGroup, and fills in the rest of *join from its subscription. */
static enum kl_wire_error check_join(struct kl_coordinator_context *context,
                                     const struct kl_group *group,
                                     const struct kl_join_group_request *request, struct join *join)
{
    const struct kl_consumer_group *consumer = kl_consumer_of(group);
    const struct kl_protocols protocols = join->metadata.own.protocols;
    /* Check the size first, because the owned partitions take many times more once decoded. */
    if (kl_protocols_size(protocols) > context->max_record_bytes) {
        return KL_WIRE_INVALID_REQUEST;
    }
    if (!kl_str_equal(request->protocol_type, KL_CONSUMER_PROTOCOL_TYPE) ||
        !kl_protocols_first_common(protocols, &consumer->protocol_counts,
                                   consumer->classic_count) ||
        !kl_classic_codec_read_subscription(context, protocols.items[0].metadata,
                                            &join->metadata.modern, &join->owned)) {
        return KL_WIRE_INCONSISTENT_GROUP_PROTOCOL;
    }
    const enum kl_wire_error error = kl_modern_validate_member(
        group, request->member_id, request->group_instance_id, &join->update.member);
    if (request->member_id.size > 0 && request->group_instance_id.data && error != KL_WIRE_NONE) {
        return error;
    }
    join->update.metadata = &join->metadata.modern;
    join->update.metadata_bytes = kl_consumer_metadata_size(&join->metadata);
    const char *message = NULL;
    return kl_modern_check_limits(context, group->type, group->id, &join->update, &message);
}

static enum kl_wire_error join_member(struct kl_coordinator_context *context,
                                      struct kl_group *group, struct kl_join_call *call,
                                      const struct join *join)
{
    const bool has_changed =
        kl_consumer_needs_new_epoch(group, join->update.member, &join->metadata);
    struct kl_modern_member *member =
        kl_modern_write_update(context, group->type, group, &join->update);
    if (!member) {
        return KL_WIRE_UNKNOWN_SERVER_ERROR;
    }
    kl_consumer_write_pattern_removals(context, group);
    kl_target_maybe_bump_epoch(context, group, has_changed);
    /* Ignore the assignment interval: a classic member without a new assignment would only rejoin
     * at once. */
    if (!kl_target_update(context, group, 0) ||
        !kl_modern_reconcile(context, member, &join->owned)) {
        return KL_WIRE_UNKNOWN_SERVER_ERROR;
    }
    call->response.generation_id = member->current.epoch;
    call->response.protocol_type = KL_CONSUMER_PROTOCOL_TYPE;
    call->response.protocol_name = join->metadata.own.protocols.items[0].name;
    kl_modern_cancel_rebalance_timer(member);
    kl_modern_start_rebalance_timer(context, member);
    if (kl_migration_should_downgrade(context, group)) {
        kl_migrate_to_classic(context, group, false);
    }
    if (group->type == KL_GROUP_TYPE_CLASSIC) {
        call->response.protocol_name = kl_arena_str(call->op.arena, kl_classic_of(group)->protocol);
    }
    return KL_WIRE_NONE;
}

static void join_consumer_group(struct kl_coordinator_context *context, struct kl_group *group,
                                struct kl_join_call *call)
{
    const struct kl_join_group_request *request = call->request;
    struct join join = {
        .update.member_id = request->member_id.size > 0 ? request->member_id : kl_join_new_member_id(call),
        .metadata.modern = {
            .instance_id = request->group_instance_id,
            .client = call->client,
            .rebalance_timeout_ms = request->rebalance_timeout_ms >= 0
                                        ? request->rebalance_timeout_ms
                                        : request->session_timeout_ms,
            .is_classic = true,
            .session_timeout_ms = request->session_timeout_ms,
        },
        .metadata.own.protocols = kl_protocols_of_request(request, &context->scratch),
    };
    enum kl_wire_error error = check_join(context, group, request, &join);
    if (error == KL_WIRE_NONE) {
        /* A consumer group accepts any member id, so the new id need not be recorded as pending. */
        error = kl_join_needs_member_id(call) ? KL_WIRE_MEMBER_ID_REQUIRED
                                              : join_member(context, group, call, &join);
    }
    if (error != KL_WIRE_NONE && error != KL_WIRE_MEMBER_ID_REQUIRED) {
        kl_join_reject(context, call, error);
        return;
    }
    call->response.error_code = (int16_t)error;
    call->response.member_id = join.update.member_id;
    kl_context_answer(context, &call->op);
}

void kl_consumer_classic_join(struct kl_coordinator_context *context, struct kl_group *group,
                              struct kl_join_call *call)
{
    if (kl_group_is_empty(group)) {
        if (call->request->member_id.size > 0) {
            kl_join_reject(context, call, KL_WIRE_UNKNOWN_MEMBER_ID);
            return;
        }
        kl_migrate_to_classic(context, group, false);
    }
    if (group->type == KL_GROUP_TYPE_CLASSIC) {
        kl_classic_join(context, group, call);
    } else {
        join_consumer_group(context, group, call);
    }
}

static enum kl_wire_error validate_member_and_generation(const struct kl_group *group,
                                                         struct kl_str member_id,
                                                         struct kl_str instance_id,
                                                         int32_t generation,
                                                         struct kl_modern_member **member)
{
    const enum kl_wire_error error =
        kl_modern_validate_member(group, member_id, instance_id, member);
    if (error != KL_WIRE_NONE) {
        return error;
    }
    if (!(*member)->metadata.is_classic) {
        return KL_WIRE_UNKNOWN_MEMBER_ID;
    }
    return generation == (*member)->current.epoch ? KL_WIRE_NONE : KL_WIRE_ILLEGAL_GENERATION;
}

enum kl_wire_error kl_consumer_classic_sync(struct kl_coordinator_context *context,
                                            struct kl_group *group, struct kl_sync_call *call)
{
    const struct kl_sync_group_request *request = call->request;
    struct kl_modern_member *member = NULL;
    const enum kl_wire_error error = validate_member_and_generation(
        group, request->member_id, request->group_instance_id, request->generation_id, &member);
    if (error != KL_WIRE_NONE) {
        return error;
    }
    if ((request->protocol_type.data &&
         !kl_str_equal(request->protocol_type, KL_CONSUMER_PROTOCOL_TYPE)) ||
        (request->protocol_name.data &&
         !kl_protocols_find(kl_consumer_fields(member)->protocols, request->protocol_name))) {
        return KL_WIRE_INCONSISTENT_GROUP_PROTOCOL;
    }
    kl_modern_renew_session(context, member);
    /* A member with unrevoked partitions is expected to have an old epoch, and needs this response
     * to learn which partitions to revoke. */
    if (member->current.epoch != kl_modern_of(group)->epoch &&
        member->current.state != KL_MEMBER_UNREVOKED_PARTITIONS) {
        kl_modern_start_rebalance_timer(context, member);
        return KL_WIRE_REBALANCE_IN_PROGRESS;
    }
    kl_modern_cancel_rebalance_timer(member);
    call->response.protocol_type = request->protocol_type;
    call->response.protocol_name = request->protocol_name;
    call->response.assignment = kl_classic_codec_write_assignment(context, call->op.arena, member);
    kl_context_answer(context, &call->op);
    return KL_WIRE_NONE;
}

enum kl_wire_error kl_consumer_classic_heartbeat(struct kl_coordinator_context *context,
                                                 struct kl_group *group,
                                                 const struct kl_heartbeat_request *request)
{
    struct kl_modern_member *member = NULL;
    const enum kl_wire_error error = validate_member_and_generation(
        group, request->member_id, request->group_instance_id, request->generation_id, &member);
    if (error != KL_WIRE_NONE) {
        return error;
    }
    kl_modern_renew_session(context, member);
    /* Make the member rejoin if it has reconciliation to do. Topic changes count too, because there
     * is no group leader to notice them. */
    const struct kl_consumer_group *consumer = kl_consumer_of(group);
    if (member->current.epoch != consumer->modern.epoch ||
        member->current.state == KL_MEMBER_UNREVOKED_PARTITIONS ||
        kl_reconcile_are_partitions_released(member) ||
        kl_target_have_topics_changed(context, group)) {
        kl_modern_start_rebalance_timer(context, member);
        return KL_WIRE_REBALANCE_IN_PROGRESS;
    }
    return KL_WIRE_NONE;
}

void kl_consumer_classic_leave(struct kl_coordinator_context *context, struct kl_group *group,
                               struct kl_leave_call *call)
{
    bool has_any_left = false;
    KL_EACH(entry, call->members) {
        struct kl_modern_member *member = NULL;
        const enum kl_wire_error error =
            kl_modern_validate_member(group, entry->member_id, entry->group_instance_id, &member);
        /* An admin client removes a static member by instance id, with an empty member id. */
        if (error == KL_WIRE_NONE || (member && entry->member_id.size == 0)) {
            kl_modern_fence_member(context, member, "left");
            has_any_left = true;
        } else {
            entry->error_code = (int16_t)error;
        }
    }
    if (has_any_left) {
        kl_modern_after_removals(context, group);
    }
}
