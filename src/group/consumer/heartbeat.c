/* Handles ConsumerGroupHeartbeat (KIP-848), with which a member joins, keeps its session, receives
 * assignments and leaves. */
#include "modern/heartbeat.h"
#include "consumer/consumer_records.h"
#include "consumer/matches.h"
#include "consumer/membership.h"
#include "consumer/migration.h"
#include "modern/target_assignment.h"

/* Returns the member's metadata after this request. */
static struct kl_consumer_metadata
updated_metadata(const struct kl_heartbeat *heartbeat,
                 const struct kl_consumer_group_heartbeat_request *request)
{
    struct kl_consumer_fields own = { 0 };
    if (heartbeat->member && heartbeat->member_epoch != 0) {
        own = *kl_consumer_fields(heartbeat->member);
    }
    own.protocols.count = 0;
    own.assignor = request->server_assignor.data ? request->server_assignor : own.assignor;
    if (request->subscribed_topic_regex.data) {
        own.pattern = request->subscribed_topic_regex;
    }
    return (struct kl_consumer_metadata){ kl_heartbeat_metadata(heartbeat), own };
}

/* Upgrades a classic group that has members. One of them may be the static member that the sender
 * replaces. */
static enum kl_wire_error upgrade_group(struct kl_heartbeat *heartbeat, size_t metadata_bytes)
{
    struct kl_group *group = heartbeat->group;
    if (!group || group->type != KL_GROUP_TYPE_CLASSIC || kl_group_is_empty(group)) {
        return KL_WIRE_NONE;
    }
    const struct kl_member_update update = { .member_id = heartbeat->member_id,
                                             .metadata_bytes = metadata_bytes };
    const enum kl_wire_error error = kl_modern_check_limits(
        heartbeat->context, heartbeat->type, group->id, &update, &heartbeat->message);
    if (error != KL_WIRE_NONE) {
        return error;
    }
    const char *failure = kl_migrate_to_consumer(heartbeat->context, group);
    return failure ? kl_heartbeat_refuse(heartbeat, KL_WIRE_GROUP_ID_NOT_FOUND, failure)
                   : kl_heartbeat_find_sender(heartbeat);
}

/* Stores the member's metadata if it has changed, and bumps the group epoch if necessary. */
static enum kl_wire_error update_member(struct kl_heartbeat *heartbeat,
                                        const struct kl_consumer_metadata *metadata,
                                        const struct kl_pattern_matches *matches)
{
    const struct kl_modern_member *old = heartbeat->member;
    bool needs_write = !old || !kl_str_equal(old->id, heartbeat->member_id);
    if (!needs_write) {
        const struct kl_consumer_metadata stored = kl_consumer_metadata_of(old);
        needs_write = !kl_consumer_metadata_equal(&stored, metadata);
    }
    bool has_changed = false;
    if (needs_write) {
        const size_t size_bytes = kl_consumer_metadata_size(metadata);
        enum kl_wire_error error = upgrade_group(heartbeat, size_bytes);
        has_changed = kl_consumer_needs_new_epoch(heartbeat->group, heartbeat->member, metadata);
        error = error != KL_WIRE_NONE
                    ? error
                    : kl_heartbeat_write_member(heartbeat, &metadata->modern, size_bytes);
        if (error != KL_WIRE_NONE) {
            return error;
        }
        kl_consumer_write_pattern_removals(heartbeat->context, heartbeat->group);
    }
    has_changed = (matches && kl_matches_store(heartbeat->context, heartbeat->member, matches)) ||
                  has_changed;
    kl_target_maybe_bump_epoch(heartbeat->context, heartbeat->group, has_changed);
    return KL_WIRE_NONE;
}

static void describe_assignment(struct kl_consumer_heartbeat_call *call,
                                struct kl_assignment_set rest)
{
    struct kl_arena *arena = call->op.arena;
    call->response.assignment =
        KL_ARENA_NEW(arena, struct kl_consumer_group_heartbeat_response_assignment);
    for (struct kl_assignment_topic run; kl_assignment_set_next_topic(&rest, arena, &run);) {
        *kl_consumer_group_heartbeat_response_topic_push(
            arena, &call->response.assignment->topic_partitions) =
            (struct kl_consumer_group_heartbeat_response_topic){ run.topic_id, run.partitions };
    }
}

/* Whether the request has every field, as a client's does when it joins and after an error. The
 * client may have missed a response, so it is sent its assignment again. */
static bool is_full_request(const struct kl_consumer_group_heartbeat_request *request)
{
    return request->rebalance_timeout_ms != -1 && !request->topic_partitions.is_null &&
           (!request->subscribed_topic_names.is_null || request->subscribed_topic_regex.data);
}

static enum kl_wire_error join_or_heartbeat(struct kl_heartbeat *heartbeat,
                                            struct kl_consumer_heartbeat_call *call)
{
    if (heartbeat->member_id.size == 0) {
        heartbeat->member_id =
            kl_arena_str(call->op.arena, kl_str_from(kl_uuid_format(kl_uuid_random()).text));
    }
    enum kl_wire_error error = kl_heartbeat_find_sender(heartbeat);
    if (error != KL_WIRE_NONE) {
        return error;
    }
    const struct kl_consumer_metadata metadata = updated_metadata(heartbeat, call->request);
    if (!call->matches && kl_matches_are_wanted(heartbeat, metadata.own.pattern)) {
        call->wanted_pattern = kl_arena_str(call->op.arena, metadata.own.pattern);
        return KL_WIRE_NONE;
    }
    error = call->matches ? kl_matches_check(heartbeat, call->matches) : KL_WIRE_NONE;
    error = error != KL_WIRE_NONE ? error : update_member(heartbeat, &metadata, call->matches);
    error = error != KL_WIRE_NONE ? error : kl_heartbeat_reconcile(heartbeat, true);
    if (error != KL_WIRE_NONE) {
        return error;
    }
    call->response.member_id = heartbeat->member_id;
    call->response.member_epoch = heartbeat->member->current.epoch;
    call->response.heartbeat_interval_ms = kl_heartbeat_interval_ms(heartbeat);
    if (is_full_request(call->request) || heartbeat->has_assignment_changed) {
        describe_assignment(call, heartbeat->member->current.assigned);
    }
    return KL_WIRE_NONE;
}

static enum kl_wire_error leave(struct kl_heartbeat *heartbeat,
                                struct kl_consumer_heartbeat_call *call)
{
    const enum kl_wire_error error = kl_heartbeat_leave(heartbeat);
    if (error == KL_WIRE_NONE) {
        call->response.member_id = heartbeat->member_id;
        call->response.member_epoch = heartbeat->member_epoch;
    }
    return error;
}

void kl_group_consumer_heartbeat(struct kl_coordinator_op *op,
                                 struct kl_coordinator_context *context)
{
    struct kl_consumer_heartbeat_call *call =
        KL_CONTAINER_OF(op, struct kl_consumer_heartbeat_call, op);
    const struct kl_consumer_group_heartbeat_request *request = call->request;
    struct kl_assignment_set owned = { 0 };
    KL_EACH(topic, request->topic_partitions) {
        kl_assignment_set_add_topic(&context->scratch, &owned, topic->topic_id, topic->partitions,
                                    0);
    }
    kl_assignment_set_sort(&owned);
    struct kl_heartbeat heartbeat = {
        .context = context,
        .type = KL_GROUP_TYPE_CONSUMER,
        .group_id = request->group_id,
        .member_id = request->member_id,
        .member_epoch = request->member_epoch,
        .sent = {
            .instance_id = request->instance_id,
            .rack_id = request->rack_id,
            .client = call->client,
            .topics = request->subscribed_topic_names,
            .rebalance_timeout_ms = request->rebalance_timeout_ms,
        },
        .owned = request->topic_partitions.is_null ? NULL : &owned,
    };
    call->wanted_pattern = KL_STR_NULL;
    const enum kl_wire_error error =
        request->member_epoch < 0 ? leave(&heartbeat, call) : join_or_heartbeat(&heartbeat, call);
    call->response.error_code = (int16_t)error;
    call->response.error_message = kl_heartbeat_error_message(&heartbeat, error, op->arena);
    kl_context_answer(context, op);
}
