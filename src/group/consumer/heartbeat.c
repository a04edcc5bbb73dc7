/* ConsumerGroupHeartbeat, with which a member of KIP-848 joins, stays, is assigned and leaves. */
#include "consumer/consumer_records.h"
#include "consumer/membership.h"
#include "consumer/migration.h"
#include "klamm/config/config.h"

/* How long one member has to come back with a pattern's matches before another is asked. */
#define MATCHING_PAUSE_MS 1000

struct heartbeat {
    struct kl_coordinator_context *context;
    struct kl_consumer_heartbeat_call *call;
    const struct kl_consumer_group_heartbeat_request *request;
    struct kl_group *group;            /* NULL until it exists. */
    struct kl_consumer_member *member; /* The sender, or the static member that it replaces. */
    struct kl_slots owned_slots;
    const struct kl_slots *owned; /* NULL if the request does not say. */
    const char *message;          /* For an error. */
};

static enum kl_wire_error refuse(struct heartbeat *heartbeat, enum kl_wire_error error,
                                 const char *message)
{
    heartbeat->message = message;
    return error;
}

static enum kl_wire_error identify(struct heartbeat *heartbeat)
{
    const struct kl_consumer_group_heartbeat_request *request = heartbeat->request;
    if (!heartbeat->group || !kl_consumer_of(heartbeat->group)) {
        return refuse(heartbeat, KL_WIRE_GROUP_ID_NOT_FOUND,
                      heartbeat->group ? "The group is not a consumer group." : NULL);
    }
    return kl_consumer_identify(heartbeat->group, request->member_id, request->instance_id,
                                &heartbeat->member);
}

static enum kl_wire_error leave(struct heartbeat *heartbeat)
{
    const enum kl_wire_error error = identify(heartbeat);
    if (error != KL_WIRE_NONE) {
        return error;
    }
    struct kl_consumer_member *member = heartbeat->member;
    if (heartbeat->request->member_epoch == KL_EPOCH_AWAY) {
        /* It keeps its assignment for the rest of its session. */
        struct kl_consumer_progress progress = member->progress;
        progress.epoch = KL_EPOCH_AWAY;
        progress.revoking.count = 0;
        kl_consumer_write_progress(heartbeat->context, member, &progress);
        kl_consumer_stop_deadline(member);
    } else {
        kl_consumer_evict(heartbeat->context, member, "left");
        kl_consumer_after_removals(heartbeat->context, heartbeat->group);
    }
    heartbeat->call->response.member_id = heartbeat->request->member_id;
    heartbeat->call->response.member_epoch = heartbeat->request->member_epoch;
    return KL_WIRE_NONE;
}

static enum kl_wire_error check_epoch(struct heartbeat *heartbeat)
{
    const struct kl_consumer_progress *progress = &heartbeat->member->progress;
    const int32_t epoch = heartbeat->request->member_epoch;
    /* The reply that raised its epoch may have been lost, which is harmless if it holds nothing
     * that it should not. */
    const bool has_missed_reply =
        epoch == progress->previous_epoch && progress->epoch > 0 && heartbeat->owned &&
        kl_slots_count_common(*heartbeat->owned, progress->assigned) == heartbeat->owned->count;
    if (epoch == progress->epoch || has_missed_reply) {
        return KL_WIRE_NONE;
    }
    return refuse(heartbeat, KL_WIRE_FENCED_MEMBER_EPOCH,
                  "That is not the member's epoch. It must give up its partitions and rejoin.");
}

/* Finds whom a joining member is, or replaces. */
static enum kl_wire_error find_place(struct heartbeat *heartbeat, struct kl_str member_id)
{
    struct kl_consumer_member *self = kl_consumer_find(heartbeat->group, member_id);
    struct kl_consumer_member *holder =
        kl_consumer_find_static(heartbeat->group, heartbeat->request->instance_id);
    if (holder && holder != self &&
        (self ||
         (holder->progress.epoch != KL_EPOCH_AWAY && !kl_consumer_is_classic(&holder->profile)))) {
        return refuse(heartbeat, KL_WIRE_UNRELEASED_INSTANCE_ID,
                      "Another member has that instance id, and has not left.");
    }
    heartbeat->member = holder ? holder : self;
    return KL_WIRE_NONE;
}

/* A join says everything, and any other request only what has changed. */
static struct kl_consumer_profile profile_after(const struct heartbeat *heartbeat)
{
    const struct kl_consumer_group_heartbeat_request *request = heartbeat->request;
    struct kl_consumer_profile profile = { 0 };
    if (heartbeat->member && request->member_epoch != 0) {
        profile = heartbeat->member->profile;
    } else if (heartbeat->member) {
        profile.instance_id = heartbeat->member->profile.instance_id;
    }
    profile.client = heartbeat->call->client;
    profile.protocols.count = 0;
    profile.session_timeout_ms = 0;
    profile.instance_id = request->instance_id.data ? request->instance_id : profile.instance_id;
    profile.rack_id = request->rack_id.data ? request->rack_id : profile.rack_id;
    profile.assignor = request->server_assignor.data ? request->server_assignor : profile.assignor;
    if (request->subscribed_topic_regex.data) {
        profile.pattern = request->subscribed_topic_regex;
    }
    if (!request->subscribed_topic_names.is_null) {
        profile.topics =
            kl_names_sorted(&heartbeat->context->scratch, request->subscribed_topic_names);
    }
    if (request->rebalance_timeout_ms >= 0) {
        profile.rebalance_timeout_ms = request->rebalance_timeout_ms;
    }
    return profile;
}

/* Topics come and go, and so do the rights to see them. */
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
    pattern->next_request_ms = context->now_ms + MATCHING_PAUSE_MS;
    return true;
}

/* A pattern that is already in use keeps its last matches if it has become too costly. */
static enum kl_wire_error check_matches(struct heartbeat *heartbeat, struct kl_str text)
{
    const struct kl_pattern_matches *matches = heartbeat->call->matches;
    if (!matches || kl_consumer_find_pattern(heartbeat->group, text)) {
        return KL_WIRE_NONE;
    }
    if (matches->fault) {
        return refuse(heartbeat, KL_WIRE_INVALID_REGULAR_EXPRESSION, matches->fault);
    }
    /* Names take less room in a record than in memory. */
    const size_t size = kl_names_size(matches->topics) -
                        (matches->topics.count * (sizeof(struct kl_str) - 2)) + text.size +
                        heartbeat->request->group_id.size + 64;
    if (size > heartbeat->context->max_record_bytes) {
        return refuse(heartbeat, KL_WIRE_INVALID_REGULAR_EXPRESSION,
                      "It matches more topics than max.message.bytes of the offsets topic holds.");
    }
    return KL_WIRE_NONE;
}

static enum kl_wire_error open_group(struct heartbeat *heartbeat)
{
    if (!heartbeat->group) {
        heartbeat->group = kl_group_create(heartbeat->context, heartbeat->request->group_id);
        return heartbeat->group ? KL_WIRE_NONE
                                : refuse(heartbeat, KL_WIRE_GROUP_MAX_SIZE_REACHED,
                                         "The broker's groups hold all of "
                                         "klamm.group.max.memory.bytes.");
    }
    const char *obstacle = kl_consumer_of(heartbeat->group)
                               ? NULL
                               : kl_migrate_to_consumer(heartbeat->context, heartbeat->group);
    return obstacle ? refuse(heartbeat, KL_WIRE_GROUP_ID_NOT_FOUND, obstacle) : KL_WIRE_NONE;
}

static void describe_assignment(struct kl_consumer_heartbeat_call *call, struct kl_slots rest)
{
    struct kl_arena *arena = call->op.arena;
    call->response.assignment =
        KL_ARENA_NEW(arena, struct kl_consumer_group_heartbeat_response_assignment);
    for (struct kl_slot_run run; kl_slots_next_run(&rest, arena, &run);) {
        *kl_consumer_group_heartbeat_response_topic_push(
            arena, &call->response.assignment->topic_partitions) =
            (struct kl_consumer_group_heartbeat_response_topic){ run.topic_id, run.partitions };
    }
}

/* A client sends every field after an error, when it cannot know what it has missed. */
static bool is_full(const struct kl_consumer_group_heartbeat_request *request)
{
    return request->rebalance_timeout_ms != -1 && !request->topic_partitions.is_null &&
           (!request->subscribed_topic_names.is_null || request->subscribed_topic_regex.data);
}

static enum kl_wire_error stay(struct heartbeat *heartbeat, const struct kl_consumer_change *change)
{
    struct kl_coordinator_context *context = heartbeat->context;
    struct kl_group *group = heartbeat->group;
    struct kl_consumer_member *member = kl_consumer_apply(context, group, change);
    const bool is_settled = member && member->progress.state == KL_PROGRESS_STABLE &&
                            member->progress.epoch == kl_consumer_of(group)->epoch;
    const struct kl_slots before = member && !is_settled
                                       ? kl_slots_copy(&context->scratch, member->progress.assigned)
                                       : (struct kl_slots){ 0 };
    if (!member || !kl_consumer_advance(
                       context, member, heartbeat->owned,
                       kl_consumer_setting(context, group, KL_GROUP_ASSIGNMENT_INTERVAL_MS))) {
        return refuse(heartbeat, KL_WIRE_UNKNOWN_SERVER_ERROR,
                      "The assignment is too large for klamm.group.max.memory.bytes, or for "
                      "max.message.bytes of the offsets topic.");
    }
    struct kl_consumer_heartbeat_call *call = heartbeat->call;
    call->response.member_id = change->member_id;
    call->response.member_epoch = member->progress.epoch;
    call->response.heartbeat_interval_ms =
        kl_consumer_setting(context, group, KL_GROUP_HEARTBEAT_INTERVAL_MS);
    if (is_full(heartbeat->request) ||
        (!is_settled && !kl_slots_equal(before, member->progress.assigned))) {
        describe_assignment(call, member->progress.assigned);
    }
    return KL_WIRE_NONE;
}

static enum kl_wire_error find_sender(struct heartbeat *heartbeat, struct kl_str member_id)
{
    if (heartbeat->request->member_epoch == 0) {
        return find_place(heartbeat, member_id);
    }
    const enum kl_wire_error error = identify(heartbeat);
    return error != KL_WIRE_NONE ? error : check_epoch(heartbeat);
}

static enum kl_wire_error join_or_stay(struct heartbeat *heartbeat)
{
    struct kl_consumer_heartbeat_call *call = heartbeat->call;
    struct kl_consumer_change change = {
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
    change.profile = profile_after(heartbeat);
    if (wants_matches(heartbeat, change.profile.pattern)) {
        call->wanted_pattern = kl_arena_str(call->op.arena, change.profile.pattern);
        return KL_WIRE_NONE;
    }
    error = check_matches(heartbeat, change.profile.pattern);
    if (error == KL_WIRE_NONE &&
        !(heartbeat->member &&
          kl_consumer_profile_equal(&heartbeat->member->profile, &change.profile))) {
        error = kl_consumer_check_room(heartbeat->context, heartbeat->group, heartbeat->member,
                                       heartbeat->request->group_id.size + change.member_id.size,
                                       &change.profile, &heartbeat->message);
    }
    error = error != KL_WIRE_NONE ? error : open_group(heartbeat);
    if (error == KL_WIRE_NONE && !heartbeat->member) {
        error = find_place(heartbeat, change.member_id); /* Among members that were classic. */
    }
    if (error != KL_WIRE_NONE) {
        return error;
    }
    if (heartbeat->member && !kl_str_equal(heartbeat->member->id, change.member_id)) {
        change.predecessor = heartbeat->member;
    }
    return stay(heartbeat, &change);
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
            kl_slots_add_topic(&context->scratch, &heartbeat.owned_slots, topic->topic_id,
                               topic->partitions, 0);
        }
        kl_slots_sort(&heartbeat.owned_slots);
        heartbeat.owned = &heartbeat.owned_slots;
    }
    call->wanted_pattern = KL_STR_NULL;
    const enum kl_wire_error error =
        call->request->member_epoch < 0 ? leave(&heartbeat) : join_or_stay(&heartbeat);
    call->response.error_code = (int16_t)error;
    call->response.error_message =
        kl_str_from(heartbeat.message ? heartbeat.message : kl_wire_error_message(error));
    kl_context_answer(context, op);
}
