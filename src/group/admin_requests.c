/* Describing, listing and deleting groups. */
#include "consumer/membership.h"
#include "klamm/base/logging.h"
#include "klamm/metadata/image.h"
#include "subscriptions.h"

static void describe_classic(const struct kl_classic *classic, struct kl_arena *arena,
                             struct kl_describe_groups_response_group *result)
{
    const bool is_stable = classic->state == KL_GROUP_STABLE;
    result->group_state = kl_str_from(kl_group_state_name(classic->state));
    result->protocol_type = kl_arena_str(arena, classic->protocol_type);
    if (is_stable) {
        result->protocol_data = kl_arena_str(arena, classic->protocol);
    }
    result->members = kl_describe_groups_response_member_array(arena, classic->members.count);
    struct kl_describe_groups_response_member *described = result->members.items;
    KL_CLASSIC_EACH(member, classic) {
        described->member_id = kl_arena_str(arena, member->id);
        described->group_instance_id = kl_arena_str(arena, member->instance_id);
        described->client_id = kl_arena_str(arena, member->client_id);
        described->client_host = kl_arena_str(arena, member->client_host);
        if (is_stable) {
            described->member_metadata = kl_arena_bytes(arena, kl_classic_metadata(member));
            described->member_assignment = kl_arena_bytes(arena, member->assignment);
        }
        described++;
    }
}

void kl_group_describe(struct kl_coordinator_op *op, struct kl_coordinator_context *context)
{
    const struct kl_describe_call *call = KL_CONTAINER_OF(op, struct kl_describe_call, op);
    struct kl_describe_groups_response_group *result = call->result;
    const struct kl_group *group = kl_group_find(context->state, result->group_id);
    if (group && !group->consumer) {
        describe_classic(&group->classic, op->arena, result);
    } else {
        result->group_state = KL_STR("Dead");
        if (call->version >= 6) {
            result->error_code = KL_WIRE_GROUP_ID_NOT_FOUND;
            result->error_message =
                kl_arena_format(op->arena, "Group %.*s %s.", KL_STR_ARG(result->group_id),
                                group ? "is not a classic group" : "not found");
        }
    }
    kl_context_answer(context, op);
}

static struct kl_consumer_group_describe_response_assignment
describe_slots(const struct kl_image *image, struct kl_arena *arena, struct kl_slots rest)
{
    struct kl_consumer_group_describe_response_assignment assignment = { 0 };
    for (struct kl_slot_run run; kl_slots_next_run(&rest, arena, &run);) {
        const struct kl_topic_image *topic = kl_image_topic_by_id(image, run.topic_id);
        if (topic) {
            *kl_consumer_group_describe_response_topic_push(arena, &assignment.topic_partitions) =
                (struct kl_consumer_group_describe_response_topic){
                    .topic_id = run.topic_id,
                    .topic_name = kl_arena_str(arena, topic->name),
                    .partitions = run.partitions,
                };
        }
    }
    return assignment;
}

/* A partition is the member's until it has let go. */
static struct kl_slots held_by(struct kl_coordinator_context *context,
                               const struct kl_consumer_member *member)
{
    struct kl_slots held = kl_slots_copy(&context->scratch, member->progress.assigned);
    KL_EACH(slot, member->progress.revoking) {
        kl_slots_add(&context->scratch, &held, *slot);
    }
    kl_slots_sort(&held);
    return held;
}

static void describe_consumer(struct kl_coordinator_context *context,
                              const struct kl_consumer_group *consumer, struct kl_arena *arena,
                              struct kl_consumer_group_describe_response_group *result)
{
    result->group_state = kl_str_from(kl_group_state_name(kl_consumer_state(consumer)));
    result->group_epoch = consumer->epoch;
    result->assignment_epoch = consumer->assignment_epoch;
    result->assignor_name =
        kl_arena_str(arena, kl_consumer_elect_assignor(consumer, context->config));
    const struct kl_consumer_roster roster = kl_consumer_roster(consumer, &context->scratch);
    result->members = kl_consumer_group_describe_response_member_array(arena, roster.count);
    for (size_t i = 0; i < roster.count; i++) {
        const struct kl_consumer_member *member = roster.items[i];
        const struct kl_consumer_profile *profile = &member->profile;
        result->members.items[i] = (struct kl_consumer_group_describe_response_member){
            .member_id = kl_arena_str(arena, member->id),
            .instance_id = kl_arena_str(arena, profile->instance_id),
            .rack_id = kl_arena_str(arena, profile->rack_id),
            .member_epoch = member->progress.epoch,
            .client_id = kl_arena_str(arena, profile->client.id),
            .client_host = kl_arena_str(arena, profile->client.host),
            .subscribed_topic_names = kl_names_copy(arena, profile->topics),
            .subscribed_topic_regex =
                profile->pattern.size > 0 ? kl_arena_str(arena, profile->pattern) : KL_STR(""),
            .assignment = describe_slots(context->image, arena, held_by(context, member)),
            .target_assignment = describe_slots(context->image, arena, member->target),
            .member_type = (int8_t)!kl_consumer_is_classic(profile),
        };
    }
}

void kl_group_consumer_describe(struct kl_coordinator_op *op,
                                struct kl_coordinator_context *context)
{
    const struct kl_consumer_describe_call *call =
        KL_CONTAINER_OF(op, struct kl_consumer_describe_call, op);
    struct kl_consumer_group_describe_response_group *result = call->result;
    const struct kl_group *group = kl_group_find(context->state, result->group_id);
    if (group && group->consumer) {
        describe_consumer(context, group->consumer, op->arena, result);
    } else {
        result->error_code = KL_WIRE_GROUP_ID_NOT_FOUND;
        result->error_message =
            kl_arena_format(op->arena, "Group %.*s %s.", KL_STR_ARG(result->group_id),
                            group ? "is not a consumer group" : "not found");
    }
    kl_context_answer(context, op);
}

void kl_group_delete(struct kl_coordinator_op *op, struct kl_coordinator_context *context)
{
    const struct kl_delete_call *call = KL_CONTAINER_OF(op, struct kl_delete_call, op);
    struct kl_group *group = kl_group_find(context->state, call->result->group_id);
    if (!group) {
        call->result->error_code = KL_WIRE_GROUP_ID_NOT_FOUND;
    } else if (!kl_group_is_empty(group)) {
        call->result->error_code = KL_WIRE_NON_EMPTY_GROUP;
    } else {
        KL_LOG_LIMITED(GROUP, INFO, "deleting group %.*s", KL_STR_ARG(group->id));
        kl_group_erase(context, group);
    }
    kl_context_answer(context, op);
}

/* An empty list names everything. */
static bool names(struct kl_str_array list, const char *name)
{
    KL_EACH(item, list) {
        if (kl_str_is_nocase(kl_str_trim(*item), name)) {
            return true;
        }
    }
    return list.count == 0;
}

struct kl_group_filter kl_group_filter_parse(const struct kl_list_groups_request *request)
{
    struct kl_group_filter filter = {
        .classic = names(request->types_filter, "classic"),
        .consumer = names(request->types_filter, "consumer"),
    };
    for (unsigned state = 0; state < KL_GROUP_STATE_COUNT; state++) {
        if (names(request->states_filter, kl_group_state_name((enum kl_group_state)state))) {
            filter.states |= 1U << state;
        }
    }
    return filter;
}

void kl_group_list(struct kl_coordinator_op *op, struct kl_coordinator_context *context)
{
    struct kl_list_call *call = KL_CONTAINER_OF(op, struct kl_list_call, op);
    const struct kl_group_shard *shard = context->state;
    KL_MAP_EACH(struct kl_group, group, &shard->groups) {
        const struct kl_group_summary summary = kl_group_summarise(group);
        const bool has_type = group->consumer ? call->filter.consumer : call->filter.classic;
        if (!has_type || !(call->filter.states & (1U << summary.state))) {
            continue;
        }
        struct kl_list_groups_response_group *listed =
            kl_list_groups_response_group_push(op->arena, &call->groups);
        listed->group_id = kl_arena_str(op->arena, group->id);
        listed->protocol_type = group->consumer
                                    ? KL_CONSUMER_PROTOCOL_TYPE
                                    : kl_arena_str(op->arena, group->classic.protocol_type);
        listed->group_state = kl_str_from(kl_group_state_name(summary.state));
        listed->group_type = kl_str_from(summary.type);
    }
    kl_context_answer(context, op);
}
