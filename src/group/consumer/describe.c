/* Handles ConsumerGroupDescribe (KIP-848). */
#include "consumer/consumer_group_internal.h"
#include "klamm/metadata/image.h"

static struct kl_consumer_group_describe_response_assignment
describe_assignment(const struct kl_image *image, struct kl_arena *arena,
                    struct kl_assignment_set rest)
{
    struct kl_consumer_group_describe_response_assignment assignment = { 0 };
    for (struct kl_assignment_topic run; kl_assignment_set_next_topic(&rest, arena, &run);) {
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

/* A member owns its assigned partitions and those that it has not revoked yet. */
static struct kl_assignment_set owned_partitions(struct kl_coordinator_context *context,
                                                 const struct kl_modern_member *member)
{
    struct kl_assignment_set held =
        kl_assignment_set_copy(&context->scratch, member->current.assigned);
    KL_EACH(entry, member->current.pending_revocation) {
        kl_assignment_set_add(&context->scratch, &held, *entry);
    }
    kl_assignment_set_sort(&held);
    return held;
}

static void describe_consumer(struct kl_coordinator_context *context, const struct kl_group *group,
                              struct kl_arena *arena,
                              struct kl_consumer_group_describe_response_group *result)
{
    const struct kl_consumer_group *consumer = kl_consumer_of(group);
    result->group_state = kl_str_from(kl_group_state_name(kl_group_ops(group)->state(group)));
    result->group_epoch = consumer->modern.epoch;
    result->assignment_epoch = consumer->modern.assignment_epoch;
    result->assignor_name =
        kl_arena_str(arena, kl_consumer_select_assignor(consumer, context->config));
    const struct kl_modern_members members = kl_modern_sorted_members(group, &context->scratch);
    result->members = kl_consumer_group_describe_response_member_array(arena, members.count);
    for (size_t i = 0; i < members.count; i++) {
        const struct kl_modern_member *member = members.items[i];
        const struct kl_modern_metadata *metadata = &member->metadata;
        const struct kl_str pattern = kl_consumer_fields(member)->pattern;
        result->members.items[i] = (struct kl_consumer_group_describe_response_member){
            .member_id = kl_arena_str(arena, member->id),
            .instance_id = kl_arena_str(arena, metadata->instance_id),
            .rack_id = kl_arena_str(arena, metadata->rack_id),
            .member_epoch = member->current.epoch,
            .client_id = kl_arena_str(arena, metadata->client.id),
            .client_host = kl_arena_str(arena, metadata->client.host),
            .subscribed_topic_names = kl_names_copy(arena, metadata->topics),
            .subscribed_topic_regex = pattern.size > 0 ? kl_arena_str(arena, pattern) : KL_STR(""),
            .assignment =
                describe_assignment(context->image, arena, owned_partitions(context, member)),
            .target_assignment = describe_assignment(context->image, arena, member->target),
            .member_type = (int8_t)!metadata->is_classic,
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
        describe_consumer(context, group, op->arena, result);
    } else {
        result->error_code = KL_WIRE_GROUP_ID_NOT_FOUND;
        result->error_message =
            kl_arena_format(op->arena, "Group %.*s %s.", KL_STR_ARG(result->group_id),
                            group ? "is not a consumer group" : "not found");
    }
    kl_context_answer(context, op);
}
