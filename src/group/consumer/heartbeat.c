/* Handles ConsumerGroupHeartbeat (KIP-848), with which a member joins, keeps its session, receives
 * assignments and leaves. */
#include "consumer/consumer_records.h"
#include "consumer/membership.h"
#include "consumer/migration.h"
#include "klamm/config/config.h"

/* After one heartbeat is asked to match a regular expression again, no other is asked for this
 * long. */
#define MATCH_REQUEST_INTERVAL_MS 1000

struct heartbeat {
    struct kl_coordinator_context *context;
    struct kl_consumer_heartbeat_call *call;
    const struct kl_consumer_group_heartbeat_request *request;
    struct kl_group *group;            /* NULL if the group does not exist yet. */
    struct kl_consumer_member *member; /* The sender, or the static member that it replaces. */
    struct kl_assignment_set owned_set;
    /* The partitions that the member reports owning; NULL if the request omits them. */
    const struct kl_assignment_set *owned;
    const char *message; /* The response's error message, or NULL for the default. */
};

static enum kl_wire_error refuse(struct heartbeat *heartbeat, enum kl_wire_error error,
                                 const char *message)
{
    heartbeat->message = message;
    return error;
}

static enum kl_wire_error validate_member(struct heartbeat *heartbeat)
{
    const struct kl_consumer_group_heartbeat_request *request = heartbeat->request;
    if (!heartbeat->group || !kl_consumer_of(heartbeat->group)) {
        return refuse(heartbeat, KL_WIRE_GROUP_ID_NOT_FOUND,
                      heartbeat->group ? "The group is not a consumer group." : NULL);
    }
    return kl_consumer_validate_member(heartbeat->group, request->member_id, request->instance_id,
                                       &heartbeat->member);
}

static enum kl_wire_error leave(struct heartbeat *heartbeat)
{
    const enum kl_wire_error error = validate_member(heartbeat);
    if (error != KL_WIRE_NONE) {
        return error;
    }
    struct kl_consumer_member *member = heartbeat->member;
    if (heartbeat->request->member_epoch == KL_LEAVE_GROUP_STATIC_EPOCH) {
        /* A static member that leaves temporarily keeps its assignment until its session
         * expires. */
        struct kl_current_assignment current = member->current;
        current.epoch = KL_LEAVE_GROUP_STATIC_EPOCH;
        current.pending_revocation.count = 0;
        kl_consumer_write_current_assignment(heartbeat->context, member, &current);
        kl_consumer_cancel_rebalance_timer(member);
    } else {
        kl_consumer_fence_member(heartbeat->context, member, "left");
        kl_consumer_after_removals(heartbeat->context, heartbeat->group);
    }
    heartbeat->call->response.member_id = heartbeat->request->member_id;
    heartbeat->call->response.member_epoch = heartbeat->request->member_epoch;
    return KL_WIRE_NONE;
}

static enum kl_wire_error check_epoch(struct heartbeat *heartbeat)
{
    const struct kl_current_assignment *current = &heartbeat->member->current;
    const int32_t epoch = heartbeat->request->member_epoch;
    /* The response that bumped the member's epoch may have been lost. Accept the previous epoch if
     * every partition that the member owns is still assigned to it. */
    const bool has_missed_reply =
        epoch == current->previous_epoch && current->epoch > 0 && heartbeat->owned &&
        kl_assignment_set_count_common(*heartbeat->owned, current->assigned) ==
            heartbeat->owned->count;
    if (epoch == current->epoch || has_missed_reply) {
        return KL_WIRE_NONE;
    }
    return refuse(heartbeat, KL_WIRE_FENCED_MEMBER_EPOCH,
                  "That is not the member's epoch. It must give up its partitions and rejoin.");
}

/* For a join, finds the existing member with this member id, or the static member that the sender
 * replaces. Fails if the instance id is still in use. */
static enum kl_wire_error find_joining_member(struct heartbeat *heartbeat, struct kl_str member_id)
{
    struct kl_consumer_member *self = kl_consumer_find(heartbeat->group, member_id);
    struct kl_consumer_member *holder =
        kl_consumer_find_static(heartbeat->group, heartbeat->request->instance_id);
    if (holder && holder != self &&
        (self || (holder->current.epoch != KL_LEAVE_GROUP_STATIC_EPOCH &&
                  !kl_consumer_is_classic(&holder->metadata)))) {
        return refuse(heartbeat, KL_WIRE_UNRELEASED_INSTANCE_ID,
                      "Another member has that instance id, and has not left.");
    }
    heartbeat->member = holder ? holder : self;
    return KL_WIRE_NONE;
}

/* Returns the member's metadata after this request. A join sends every field; other heartbeats send
 * only the fields that changed. */
static struct kl_consumer_metadata updated_metadata(const struct heartbeat *heartbeat)
{
    const struct kl_consumer_group_heartbeat_request *request = heartbeat->request;
    struct kl_consumer_metadata metadata = { 0 };
    if (heartbeat->member && request->member_epoch != 0) {
        metadata = heartbeat->member->metadata;
    } else if (heartbeat->member) {
        metadata.instance_id = heartbeat->member->metadata.instance_id;
    }
    metadata.client = heartbeat->call->client;
    metadata.protocols.count = 0;
    metadata.session_timeout_ms = 0;
    metadata.instance_id = request->instance_id.data ? request->instance_id : metadata.instance_id;
    metadata.rack_id = request->rack_id.data ? request->rack_id : metadata.rack_id;
    metadata.assignor =
        request->server_assignor.data ? request->server_assignor : metadata.assignor;
    if (request->subscribed_topic_regex.data) {
        metadata.pattern = request->subscribed_topic_regex;
    }
    if (!request->subscribed_topic_names.is_null) {
        metadata.topics =
            kl_names_sorted(&heartbeat->context->scratch, request->subscribed_topic_names);
    }
    if (request->rebalance_timeout_ms >= 0) {
        metadata.rebalance_timeout_ms = request->rebalance_timeout_ms;
    }
    return metadata;
}

/* Whether the caller must match the regular expression: it is new, topics have changed, or the
 * refresh interval has passed. The periodic refresh picks up ACL changes. */
static bool wants_matches(const struct heartbeat *heartbeat, struct kl_str text)
{
    const struct kl_coordinator_context *context = heartbeat->context;
    if (text.size == 0 || heartbeat->call->matches) {
        return false;
    }
    struct kl_consumer_pattern *pattern = kl_consumer_find_pattern(heartbeat->group, text);
    if (!pattern) {
        return true;
    }
    const int64_t refresh_ms =
        kl_config_long(context->config, KL_SET_GROUP_CONSUMER_REGEX_REFRESH_INTERVAL_MS);
    const bool is_stale = pattern->image_offset < heartbeat->group->shard->topics_offset ||
                          pattern->matched_wall_ms <= context->wall_ms - refresh_ms;
    if (!is_stale || context->now_ms < pattern->next_request_ms) {
        return false;
    }
    pattern->next_request_ms = context->now_ms + MATCH_REQUEST_INTERVAL_MS;
    return true;
}

/* Rejects a new regular expression that failed to match or matches too many topics. One that is
 * already in use is not rejected, and keeps its previous matches. */
static enum kl_wire_error check_matches(struct heartbeat *heartbeat, struct kl_str text)
{
    const struct kl_pattern_matches *matches = heartbeat->call->matches;
    if (!matches || kl_consumer_find_pattern(heartbeat->group, text)) {
        return KL_WIRE_NONE;
    }
    if (matches->fault) {
        return refuse(heartbeat, KL_WIRE_INVALID_REGULAR_EXPRESSION, matches->fault);
    }
    /* Estimate the record's size. A name needs 2 bytes of overhead in a record, instead of a
     * kl_str. */
    const size_t size = kl_names_size(matches->topics) -
                        (matches->topics.count * (sizeof(struct kl_str) - 2)) + text.size +
                        heartbeat->request->group_id.size + 64;
    if (size > heartbeat->context->max_record_bytes) {
        return refuse(heartbeat, KL_WIRE_INVALID_REGULAR_EXPRESSION,
                      "It matches more topics than max.message.bytes of the offsets topic holds.");
    }
    return KL_WIRE_NONE;
}

static enum kl_wire_error create_or_upgrade_group(struct heartbeat *heartbeat)
{
    if (!heartbeat->group) {
        heartbeat->group = kl_group_create(heartbeat->context, heartbeat->request->group_id);
        return heartbeat->group ? KL_WIRE_NONE
                                : refuse(heartbeat, KL_WIRE_GROUP_MAX_SIZE_REACHED,
                                         "The broker's groups have reached "
                                         "klamm.group.max.memory.bytes.");
    }
    const char *failure = kl_consumer_of(heartbeat->group)
                              ? NULL
                              : kl_migrate_to_consumer(heartbeat->context, heartbeat->group);
    return failure ? refuse(heartbeat, KL_WIRE_GROUP_ID_NOT_FOUND, failure) : KL_WIRE_NONE;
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

static enum kl_wire_error update_and_reconcile(struct heartbeat *heartbeat,
                                               const struct kl_consumer_member_update *change)
{
    struct kl_coordinator_context *context = heartbeat->context;
    struct kl_group *group = heartbeat->group;
    struct kl_consumer_member *member = kl_consumer_update_member(context, group, change);
    const bool is_reconciled = member && member->current.state == KL_MEMBER_STABLE &&
                               member->current.epoch == kl_consumer_of(group)->epoch;
    const struct kl_assignment_set before =
        member && !is_reconciled
            ? kl_assignment_set_copy(&context->scratch, member->current.assigned)
            : (struct kl_assignment_set){ 0 };
    if (!member || !kl_consumer_assign_and_reconcile(
                       context, member, heartbeat->owned,
                       kl_consumer_setting(context, group, KL_GROUP_ASSIGNMENT_INTERVAL_MS))) {
        return refuse(heartbeat, KL_WIRE_UNKNOWN_SERVER_ERROR,
                      "The assignment is too large for klamm.group.max.memory.bytes, or for "
                      "max.message.bytes of the offsets topic.");
    }
    struct kl_consumer_heartbeat_call *call = heartbeat->call;
    call->response.member_id = change->member_id;
    call->response.member_epoch = member->current.epoch;
    call->response.heartbeat_interval_ms =
        kl_consumer_setting(context, group, KL_GROUP_HEARTBEAT_INTERVAL_MS);
    if (is_full_request(heartbeat->request) ||
        (!is_reconciled && !kl_assignment_set_equal(before, member->current.assigned))) {
        describe_assignment(call, member->current.assigned);
    }
    return KL_WIRE_NONE;
}

static enum kl_wire_error find_sender(struct heartbeat *heartbeat, struct kl_str member_id)
{
    if (heartbeat->request->member_epoch == 0) {
        return find_joining_member(heartbeat, member_id);
    }
    const enum kl_wire_error error = validate_member(heartbeat);
    return error != KL_WIRE_NONE ? error : check_epoch(heartbeat);
}

static enum kl_wire_error join_or_heartbeat(struct heartbeat *heartbeat)
{
    struct kl_consumer_heartbeat_call *call = heartbeat->call;
    struct kl_consumer_member_update change = {
        .member_id = heartbeat->request->member_id,
        .matches = call->matches,
    };
    if (change.member_id.size == 0) {
        change.member_id =
            kl_arena_str(call->op.arena, kl_str_from(kl_uuid_format(kl_uuid_random()).text));
    }
    enum kl_wire_error error = find_sender(heartbeat, change.member_id);
    if (error != KL_WIRE_NONE) {
        return error;
    }
    change.metadata = updated_metadata(heartbeat);
    if (wants_matches(heartbeat, change.metadata.pattern)) {
        call->wanted_pattern = kl_arena_str(call->op.arena, change.metadata.pattern);
        return KL_WIRE_NONE;
    }
    error = check_matches(heartbeat, change.metadata.pattern);
    if (error == KL_WIRE_NONE &&
        !(heartbeat->member &&
          kl_consumer_metadata_equal(&heartbeat->member->metadata, &change.metadata))) {
        error = kl_consumer_check_limits(heartbeat->context, heartbeat->group, heartbeat->member,
                                         heartbeat->request->group_id.size + change.member_id.size,
                                         &change.metadata, &heartbeat->message);
    }
    error = error != KL_WIRE_NONE ? error : create_or_upgrade_group(heartbeat);
    if (error == KL_WIRE_NONE && !heartbeat->member) {
        /* An upgrade may have just converted a classic member that the sender replaces. */
        error = find_joining_member(heartbeat, change.member_id);
    }
    if (error != KL_WIRE_NONE) {
        return error;
    }
    if (heartbeat->member && !kl_str_equal(heartbeat->member->id, change.member_id)) {
        change.replaced = heartbeat->member;
    }
    return update_and_reconcile(heartbeat, &change);
}

void kl_group_consumer_heartbeat(struct kl_coordinator_op *op,
                                 struct kl_coordinator_context *context)
{
    struct kl_consumer_heartbeat_call *call =
        KL_CONTAINER_OF(op, struct kl_consumer_heartbeat_call, op);
    struct heartbeat heartbeat = {
        .context = context,
        .call = call,
        .request = call->request,
        .group = kl_group_find(context->state, call->request->group_id),
    };
    if (!call->request->topic_partitions.is_null) {
        KL_EACH(topic, call->request->topic_partitions) {
            kl_assignment_set_add_topic(&context->scratch, &heartbeat.owned_set, topic->topic_id,
                                        topic->partitions, 0);
        }
        kl_assignment_set_sort(&heartbeat.owned_set);
        heartbeat.owned = &heartbeat.owned_set;
    }
    call->wanted_pattern = KL_STR_NULL;
    const enum kl_wire_error error =
        call->request->member_epoch < 0 ? leave(&heartbeat) : join_or_heartbeat(&heartbeat);
    call->response.error_code = (int16_t)error;
    call->response.error_message =
        kl_str_from(heartbeat.message ? heartbeat.message : kl_wire_error_message(error));
    kl_context_answer(context, op);
}
