/* Dispatches JoinGroup, SyncGroup, Heartbeat and LeaveGroup to the handlers of the group's type. */
#include "classic/requests.h"
#include "klamm/base/logging.h"

void kl_group_join(struct kl_coordinator_op *op, struct kl_coordinator_context *context)
{
    struct kl_join_call *call = KL_CONTAINER_OF(op, struct kl_join_call, op);
    const struct kl_join_group_request *request = call->request;
    if (request->protocols.count > KL_GROUP_MAX_PROTOCOLS) {
        KL_LOG_LIMITED(GROUP, WARN, "group %.*s: a member offers %zu protocols; the limit is %d",
                       KL_STR_ARG(request->group_id), request->protocols.count,
                       KL_GROUP_MAX_PROTOCOLS);
        kl_join_reject(context, call, KL_WIRE_INCONSISTENT_GROUP_PROTOCOL);
        return;
    }
    struct kl_group *group = kl_group_find(context->state, request->group_id);
    if (!group && request->member_id.size > 0) {
        kl_join_reject(context, call, KL_WIRE_UNKNOWN_MEMBER_ID);
        return;
    }
    group = group ? group : kl_group_create(context, request->group_id);
    if (!group) {
        kl_join_reject(context, call, KL_WIRE_GROUP_MAX_SIZE_REACHED);
        return;
    }
    kl_group_ops(group)->join(context, group, call);
}

void kl_group_sync(struct kl_coordinator_op *op, struct kl_coordinator_context *context)
{
    struct kl_sync_call *call = KL_CONTAINER_OF(op, struct kl_sync_call, op);
    struct kl_group *group = kl_group_find(context->state, call->request->group_id);
    const enum kl_wire_error error =
        group ? kl_group_ops(group)->sync(context, group, call) : KL_WIRE_UNKNOWN_MEMBER_ID;
    if (error != KL_WIRE_NONE) {
        call->response.error_code = (int16_t)error;
        kl_context_answer(context, op);
    }
}

void kl_group_heartbeat(struct kl_coordinator_op *op, struct kl_coordinator_context *context)
{
    struct kl_heartbeat_call *call = KL_CONTAINER_OF(op, struct kl_heartbeat_call, op);
    struct kl_group *group = kl_group_find(context->state, call->request->group_id);
    call->error = group ? kl_group_ops(group)->heartbeat(context, group, call->request)
                        : KL_WIRE_UNKNOWN_MEMBER_ID;
    kl_context_answer(context, op);
}

void kl_group_leave(struct kl_coordinator_op *op, struct kl_coordinator_context *context)
{
    struct kl_leave_call *call = KL_CONTAINER_OF(op, struct kl_leave_call, op);
    struct kl_group *group = kl_group_find(context->state, call->group_id);
    if (group) {
        kl_group_ops(group)->leave(context, group, call);
    } else {
        KL_EACH(member, call->members) {
            member->error_code = KL_WIRE_UNKNOWN_MEMBER_ID;
        }
    }
    kl_context_answer(context, op);
}
