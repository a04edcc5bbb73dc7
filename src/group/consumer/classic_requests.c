/* Handles JoinGroup, SyncGroup, Heartbeat and LeaveGroup for consumer groups. */
#include "consumer/classic_requests.h"

#include "classic/consumer_protocol.h"
#include "classic/requests.h"
#include "consumer/classic_codec.h"
#include "consumer/membership.h"
#include "consumer/migration.h"
#include "consumer/reconciliation.h"
#include "consumer/target_assignment.h"

/* Validates a JoinGroup, and fills in the rest of *change, and *owned, from its subscription. */
static enum kl_wire_error check_join(struct kl_coordinator_context *context,
                                     const struct kl_group *group,
                                     const struct kl_join_group_request *request,
                                     struct kl_consumer_member_update *change,
                                     struct kl_assignment_set *owned)
{
    const struct kl_consumer_group *consumer = kl_consumer_of(group);
    const struct kl_protocols protocols = change->metadata.protocols;
    if (!kl_str_equal(request->protocol_type, KL_CONSUMER_PROTOCOL_TYPE) ||
        !kl_protocols_first_common(protocols, &consumer->protocol_counts,
                                   consumer->classic_count) ||
        !kl_classic_codec_read_subscription(context, protocols.items[0].metadata, &change->metadata,
                                            owned)) {
        return KL_WIRE_INCONSISTENT_GROUP_PROTOCOL;
    }
    struct kl_consumer_member *known = NULL;
    const enum kl_wire_error error =
        kl_consumer_validate_member(group, request->member_id, request->group_instance_id, &known);
    if (request->member_id.size == 0) {
        change->replaced = request->group_instance_id.data ? known : NULL;
    } else if (request->group_instance_id.data && error != KL_WIRE_NONE) {
        return error;
    }
    const char *message = NULL;
    return kl_consumer_check_limits(context, group, known, group->id.size + change->member_id.size,
                                    &change->metadata, &message);
}

static enum kl_wire_error join_member(struct kl_coordinator_context *context,
                                      struct kl_group *group, struct kl_join_call *call,
                                      const struct kl_consumer_member_update *change,
                                      const struct kl_assignment_set *owned)
{
    /* Ignore the assignment interval: a classic member without a new assignment would only rejoin
     * at once. */
    struct kl_consumer_member *member = kl_consumer_update_member(context, group, change);
    if (!member || !kl_consumer_assign_and_reconcile(context, member, owned, 0)) {
        return KL_WIRE_UNKNOWN_SERVER_ERROR;
    }
    call->response.generation_id = member->current.epoch;
    call->response.protocol_type = KL_CONSUMER_PROTOCOL_TYPE;
    call->response.protocol_name = change->metadata.protocols.items[0].name;
    kl_consumer_cancel_rebalance_timer(member);
    kl_consumer_start_rebalance_timer(context, member);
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
    struct kl_consumer_member_update change = {
        .member_id = request->member_id.size > 0 ? request->member_id : kl_join_new_member_id(call),
        .metadata = {
            .instance_id = request->group_instance_id,
            .client = call->client,
            .rebalance_timeout_ms = request->rebalance_timeout_ms >= 0
                                        ? request->rebalance_timeout_ms
                                        : request->session_timeout_ms,
            .protocols = kl_protocols_of_request(request, &context->scratch),
            .session_timeout_ms = request->session_timeout_ms,
        },
    };
    struct kl_assignment_set owned;
    enum kl_wire_error error = check_join(context, group, request, &change, &owned);
    if (error == KL_WIRE_NONE) {
        /* A consumer group accepts any member id, so the new id need not be recorded as pending. */
        error = kl_join_needs_member_id(call) ? KL_WIRE_MEMBER_ID_REQUIRED
                                              : join_member(context, group, call, &change, &owned);
    }
    if (error != KL_WIRE_NONE && error != KL_WIRE_MEMBER_ID_REQUIRED) {
        kl_join_reject(context, call, error);
        return;
    }
    call->response.error_code = (int16_t)error;
    call->response.member_id = change.member_id;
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
                                                         struct kl_consumer_member **member)
{
    const enum kl_wire_error error =
        kl_consumer_validate_member(group, member_id, instance_id, member);
    if (error != KL_WIRE_NONE) {
        return error;
    }
    if (!kl_consumer_is_classic(&(*member)->metadata)) {
        return KL_WIRE_UNKNOWN_MEMBER_ID;
    }
    return generation == (*member)->current.epoch ? KL_WIRE_NONE : KL_WIRE_ILLEGAL_GENERATION;
}

enum kl_wire_error kl_consumer_classic_sync(struct kl_coordinator_context *context,
                                            struct kl_group *group, struct kl_sync_call *call)
{
    const struct kl_sync_group_request *request = call->request;
    struct kl_consumer_member *member = NULL;
    const enum kl_wire_error error = validate_member_and_generation(
        group, request->member_id, request->group_instance_id, request->generation_id, &member);
    if (error != KL_WIRE_NONE) {
        return error;
    }
    if ((request->protocol_type.data &&
         !kl_str_equal(request->protocol_type, KL_CONSUMER_PROTOCOL_TYPE)) ||
        (request->protocol_name.data &&
         !kl_protocols_find(member->metadata.protocols, request->protocol_name))) {
        return KL_WIRE_INCONSISTENT_GROUP_PROTOCOL;
    }
    kl_consumer_renew_session(context, member);
    /* A member with unrevoked partitions is expected to have an old epoch, and needs this response
     * to learn which partitions to revoke. */
    if (member->current.epoch != kl_consumer_of(group)->epoch &&
        member->current.state != KL_MEMBER_UNREVOKED_PARTITIONS) {
        kl_consumer_start_rebalance_timer(context, member);
        return KL_WIRE_REBALANCE_IN_PROGRESS;
    }
    kl_consumer_cancel_rebalance_timer(member);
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
    struct kl_consumer_member *member = NULL;
    const enum kl_wire_error error = validate_member_and_generation(
        group, request->member_id, request->group_instance_id, request->generation_id, &member);
    if (error != KL_WIRE_NONE) {
        return error;
    }
    kl_consumer_renew_session(context, member);
    /* Make the member rejoin if it has reconciliation to do. Topic changes count too, because there
     * is no group leader to notice them. */
    const struct kl_consumer_group *consumer = kl_consumer_of(group);
    if (member->current.epoch != consumer->epoch ||
        member->current.state == KL_MEMBER_UNREVOKED_PARTITIONS ||
        kl_reconcile_are_partitions_released(member) ||
        kl_target_have_topics_changed(context, group)) {
        kl_consumer_start_rebalance_timer(context, member);
        return KL_WIRE_REBALANCE_IN_PROGRESS;
    }
    return KL_WIRE_NONE;
}

void kl_consumer_classic_leave(struct kl_coordinator_context *context, struct kl_group *group,
                               struct kl_leave_call *call)
{
    bool has_any_left = false;
    KL_EACH(entry, call->members) {
        struct kl_consumer_member *member = NULL;
        const enum kl_wire_error error =
            kl_consumer_validate_member(group, entry->member_id, entry->group_instance_id, &member);
        /* An admin client removes a static member by instance id, with an empty member id. */
        if (error == KL_WIRE_NONE || (member && entry->member_id.size == 0)) {
            kl_consumer_fence_member(context, member, "left");
            has_any_left = true;
        } else {
            entry->error_code = (int16_t)error;
        }
    }
    if (has_any_left) {
        kl_consumer_after_removals(context, group);
    }
}
