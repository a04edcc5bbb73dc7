/* Handles ListGroups and DeleteGroups, for groups of every type. */
#include "group.h"
#include "klamm/base/logging.h"

void kl_group_delete(struct kl_coordinator_op *op, struct kl_coordinator_context *context)
{
    struct kl_delete_call *call = KL_CONTAINER_OF(op, struct kl_delete_call, op);
    struct kl_group *group = kl_group_find(context->state, call->result->group_id);
    if (!group) {
        call->result->error_code = KL_WIRE_GROUP_ID_NOT_FOUND;
    } else if (!kl_group_is_empty(group)) {
        call->result->error_code = KL_WIRE_NON_EMPTY_GROUP;
    } else if (kl_group_ops(group)->begin_deletion) {
        kl_group_ops(group)->begin_deletion(context, group, call);
    } else {
        KL_LOG_LIMITED(GROUP, INFO, "deleting group %.*s", KL_STR_ARG(group->id));
        kl_group_write_deletion(context, group);
    }
    kl_context_answer(context, op);
}

/* Whether a ListGroups filter includes name, ignoring case. An empty filter includes every name. */
static bool filter_matches(struct kl_str_array list, const char *name)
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
    struct kl_group_filter filter = { 0 };
    for (unsigned type = 0; type < KL_GROUP_TYPE_COUNT; type++) {
        if (filter_matches(request->types_filter, kl_group_types[type]->name)) {
            filter.types |= 1U << type;
        }
    }
    for (unsigned state = 0; state < KL_GROUP_STATE_COUNT; state++) {
        if (filter_matches(request->states_filter,
                           kl_group_state_name((enum kl_group_state)state))) {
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
        if (!(call->filter.types & (1U << group->type)) ||
            !(call->filter.states & (1U << summary.state))) {
            continue;
        }
        struct kl_list_groups_response_group *listed =
            kl_list_groups_response_group_push(op->arena, &call->groups);
        listed->group_id = kl_arena_str(op->arena, group->id);
        listed->protocol_type = kl_arena_str(op->arena, kl_group_ops(group)->protocol_type(group));
        listed->group_state = kl_str_from(kl_group_state_name(summary.state));
        listed->group_type = kl_str_from(summary.type);
    }
    kl_context_answer(context, op);
}
