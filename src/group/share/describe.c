/* Handles ShareGroupDescribe, and lists the partitions for DescribeShareGroupOffsets. */
#include "klamm/metadata/image.h"
#include "share/share_group_internal.h"

static void describe_member(const struct kl_image *image, const struct kl_modern_member *member,
                            struct kl_arena *arena,
                            struct kl_share_group_describe_response_member *result)
{
    *result = (struct kl_share_group_describe_response_member){
        .member_id = kl_arena_str(arena, member->id),
        .rack_id = kl_arena_str(arena, member->metadata.rack_id),
        .member_epoch = member->current.epoch,
        .client_id = kl_arena_str(arena, member->metadata.client.id),
        .client_host = kl_arena_str(arena, member->metadata.client.host),
        .subscribed_topic_names = kl_names_copy(arena, member->metadata.topics),
    };
    struct kl_assignment_set rest = member->current.assigned;
    for (struct kl_assignment_topic run; kl_assignment_set_next_topic(&rest, arena, &run);) {
        const struct kl_topic_image *topic = kl_image_topic_by_id(image, run.topic_id);
        if (topic) {
            *kl_share_group_describe_response_topic_push(arena,
                                                         &result->assignment.topic_partitions) =
                (struct kl_share_group_describe_response_topic){
                    .topic_id = run.topic_id,
                    .topic_name = kl_arena_str(arena, topic->name),
                    .partitions = run.partitions,
                };
        }
    }
}

void kl_group_share_describe(struct kl_coordinator_op *op, struct kl_coordinator_context *context)
{
    struct kl_share_group_describe_response_group *result =
        KL_CONTAINER_OF(op, struct kl_share_describe_call, op)->result;
    const struct kl_group *group = kl_group_find(context->state, result->group_id);
    if (kl_share_of(group)) {
        result->group_state = kl_str_from(kl_group_state_name(kl_group_ops(group)->state(group)));
        result->group_epoch = kl_modern_of(group)->epoch;
        result->assignment_epoch = kl_modern_of(group)->assignment_epoch;
        result->assignor_name = KL_STR("simple");
        const struct kl_modern_members members = kl_modern_sorted_members(group, &context->scratch);
        result->members = kl_share_group_describe_response_member_array(op->arena, members.count);
        for (size_t i = 0; i < members.count; i++) {
            describe_member(context->image, members.items[i], op->arena, &result->members.items[i]);
        }
    } else {
        result->error_code = KL_WIRE_GROUP_ID_NOT_FOUND;
        result->error_message =
            kl_arena_format(op->arena, "Group %.*s %s.", KL_STR_ARG(result->group_id),
                            group ? "is not a share group" : "not found");
    }
    kl_context_answer(context, op);
}

void kl_group_share_list_partitions(struct kl_coordinator_op *op,
                                    struct kl_coordinator_context *context)
{
    struct kl_share_change *change = &KL_CONTAINER_OF(op, struct kl_share_offsets_call, op)->change;
    const struct kl_share_group *share =
        kl_share_of(kl_group_find(context->state, change->group_id));
    if (share) {
        change->requests = kl_share_requests_for(change->group_id, share->partitions.initialized,
                                                 KL_SHARE_READ_SUMMARY, op->arena);
    }
    kl_context_answer(context, op);
}
