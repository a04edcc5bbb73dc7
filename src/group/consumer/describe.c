/* Handles ConsumerGroupDescribe (KIP-848). */
#include "consumer/consumer_group_internal.h"
#include "klamm/metadata/image.h"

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
    if (group && kl_consumer_of(group)) {
        describe_consumer(context, kl_consumer_of(group), op->arena, result);
    } else {
        result->error_code = KL_WIRE_GROUP_ID_NOT_FOUND;
        result->error_message =
            kl_arena_format(op->arena, "Group %.*s %s.", KL_STR_ARG(result->group_id),
                            group ? "is not a consumer group" : "not found");
    }
    kl_context_answer(context, op);
}
