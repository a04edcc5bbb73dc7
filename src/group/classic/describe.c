/* Handles DescribeGroups, which describes classic groups only. */
#include "classic/classic_group.h"

static void describe_classic(const struct kl_classic_group *classic, struct kl_arena *arena,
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
            described->member_metadata =
                kl_arena_bytes(arena, kl_classic_protocol_metadata(member));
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
    if (group && group->type == KL_GROUP_TYPE_CLASSIC) {
        describe_classic(kl_classic_of(group), op->arena, result);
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
