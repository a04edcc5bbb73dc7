#include "consumer/classic_requests.h"

#include "classic/consumer_protocol.h"
#include "classic/requests.h"
#include "consumer/classic_codec.h"
#include "consumer/membership.h"
#include "consumer/migration.h"
#include "consumer/reconciliation.h"
#include "consumer/target_assignment.h"

/* Completes the change from the subscription, which also says what the member owns. */
static enum kl_wire_error check_join(struct kl_coordinator_context *context,
                                     const struct kl_group *group,
                                     const struct kl_join_group_request *request,
                                     struct kl_consumer_change *change, struct kl_slots *owned)
{
    const struct kl_consumer_group *consumer = kl_consumer_of(group);
    const struct kl_protocols protocols = change->profile.protocols;
    if (!kl_str_equal(request->protocol_type, KL_CONSUMER_PROTOCOL_TYPE) ||
        !kl_protocols_first_common(protocols, &consumer->offers, consumer->classic_count) ||
        !kl_embedded_read_subscription(context, protocols.items[0].metadata, &change->profile,
                                       owned)) {
        return KL_WIRE_INCONSISTENT_GROUP_PROTOCOL;
    }
    struct kl_consumer_member *known = NULL;
    const enum kl_wire_error error =
        kl_consumer_identify(group, request->member_id, request->group_instance_id, &known);
    if (request->member_id.size == 0) {
        change->predecessor = request->group_instance_id.data ? known : NULL;
    } else if (request->group_instance_id.data && error != KL_WIRE_NONE) {
        return error;
    }
    const char *message = NULL;
    return kl_consumer_check_room(context, group, known, group->id.size + change->member_id.size,
                                  &change->profile, &message);
}

static enum kl_wire_error admit(struct kl_coordinator_context *context, struct kl_group *group,
                                struct kl_join_call *call, const struct kl_consumer_change *change,
                                const struct kl_slots *owned)
{
    /* A classic member cannot be told to wait for the assignor: it would only ask again. */
    struct kl_consumer_member *member = kl_consumer_apply(context, group, change);
    if (!member || !kl_consumer_advance(context, member, owned, 0)) {
        return KL_WIRE_UNKNOWN_SERVER_ERROR;
    }
    call->response.generation_id = member->progress.epoch;
    call->response.protocol_type = KL_CONSUMER_PROTOCOL_TYPE;
    call->response.protocol_name = change->profile.protocols.items[0].name;
    kl_consumer_stop_deadline(member);
    kl_consumer_start_deadline(context, member);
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
    struct kl_consumer_change change = {
        .member_id = request->member_id.size > 0 ? request->member_id : kl_join_new_member_id(call),
        .profile = {
            .instance_id = request->group_instance_id,
            .client = call->client,
            .rebalance_timeout_ms = request->rebalance_timeout_ms >= 0
                                        ? request->rebalance_timeout_ms
                                        : request->session_timeout_ms,
            .protocols = kl_protocols_of_request(request, &context->scratch),
            .session_timeout_ms = request->session_timeout_ms,
        },
    };
    struct kl_slots owned;
    enum kl_wire_error error = check_join(context, group, request, &change, &owned);
    if (error == KL_WIRE_NONE) {
        /* Any id may join a consumer group, so this one need not be remembered. */
        error = kl_join_needs_member_id(call) ? KL_WIRE_MEMBER_ID_REQUIRED
                                              : admit(context, group, call, &change, &owned);
    }
    if (error != KL_WIRE_NONE && error != KL_WIRE_MEMBER_ID_REQUIRED) {
        kl_join_refuse(context, call, error);
        return;
    }
    call->response.error_code = (int16_t)error;
    call->response.member_id = change.member_id;
    kl_context_answer(context, &call->op);
}

void kl_mixed_join(struct kl_coordinator_context *context, struct kl_group *group,
                   struct kl_join_call *call)
{
    if (kl_group_is_empty(group)) {
        if (call->request->member_id.size > 0) {
            kl_join_refuse(context, call, KL_WIRE_UNKNOWN_MEMBER_ID);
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

static enum kl_wire_error identify_in_generation(const struct kl_group *group,
                                                 struct kl_str member_id, struct kl_str instance_id,
                                                 int32_t generation,
                                                 struct kl_consumer_member **member)
{
    const enum kl_wire_error error = kl_consumer_identify(group, member_id, instance_id, member);
    if (error != KL_WIRE_NONE) {
        return error;
    }
    if (!kl_consumer_is_classic(&(*member)->profile)) {
        return KL_WIRE_UNKNOWN_MEMBER_ID;
    }
    return generation == (*member)->progress.epoch ? KL_WIRE_NONE : KL_WIRE_ILLEGAL_GENERATION;
}

enum kl_wire_error kl_mixed_sync(struct kl_coordinator_context *context, struct kl_group *group,
                                 struct kl_sync_call *call)
{
    const struct kl_sync_group_request *request = call->request;
    struct kl_consumer_member *member = NULL;
    const enum kl_wire_error error = identify_in_generation(
        group, request->member_id, request->group_instance_id, request->generation_id, &member);
    if (error != KL_WIRE_NONE) {
        return error;
    }
    if ((request->protocol_type.data &&
         !kl_str_equal(request->protocol_type, KL_CONSUMER_PROTOCOL_TYPE)) ||
        (request->protocol_name.data &&
         !kl_protocols_find(member->profile.protocols, request->protocol_name))) {
        return KL_WIRE_INCONSISTENT_GROUP_PROTOCOL;
    }
    kl_consumer_renew(context, member);
    /* One that is revoking is behind on purpose, and needs this reply to know what to give up. */
    if (member->progress.epoch != kl_consumer_of(group)->epoch &&
        member->progress.state != KL_PROGRESS_REVOKING) {
        kl_consumer_start_deadline(context, member);
        return KL_WIRE_REBALANCE_IN_PROGRESS;
    }
    kl_consumer_stop_deadline(member);
    call->response.protocol_type = request->protocol_type;
    call->response.protocol_name = request->protocol_name;
    call->response.assignment = kl_embedded_write_assignment(context, call->op.arena, member);
    kl_context_answer(context, &call->op);
    return KL_WIRE_NONE;
}

enum kl_wire_error kl_mixed_heartbeat(struct kl_coordinator_context *context,
                                      struct kl_group *group,
                                      const struct kl_heartbeat_request *request)
{
    struct kl_consumer_member *member = NULL;
    const enum kl_wire_error error = identify_in_generation(
        group, request->member_id, request->group_instance_id, request->generation_id, &member);
    if (error != KL_WIRE_NONE) {
        return error;
    }
    kl_consumer_renew(context, member);
    /* With no leader to watch the topics, the members must be told of a change in them too. */
    const struct kl_consumer_group *consumer = kl_consumer_of(group);
    if (member->progress.epoch != consumer->epoch ||
        member->progress.state == KL_PROGRESS_REVOKING || kl_reconcile_can_finish(member) ||
        kl_target_have_topics_changed(context, group)) {
        kl_consumer_start_deadline(context, member);
        return KL_WIRE_REBALANCE_IN_PROGRESS;
    }
    return KL_WIRE_NONE;
}

void kl_mixed_leave(struct kl_coordinator_context *context, struct kl_group *group,
                    struct kl_leave_call *call)
{
    bool has_any_left = false;
    KL_EACH(entry, call->members) {
        struct kl_consumer_member *member = NULL;
        const enum kl_wire_error error =
            kl_consumer_identify(group, entry->member_id, entry->group_instance_id, &member);
        /* An administrator names a static member by its instance id alone. */
        if (error == KL_WIRE_NONE || (member && entry->member_id.size == 0)) {
            kl_consumer_evict(context, member, "left");
            has_any_left = true;
        } else {
            entry->error_code = (int16_t)error;
        }
    }
    if (has_any_left) {
        kl_consumer_after_removals(context, group);
    }
}
