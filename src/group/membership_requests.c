/* The requests of classic members: finds the group and hands each to its protocol. */
#include "classic/requests.h"
#include "consumer/classic_requests.h"
#include "consumer/migration.h"
#include "klamm/base/logging.h"

void kl_group_join(struct kl_coordinator_op *op, struct kl_coordinator_context *context)
{
    struct kl_join_call *call = KL_CONTAINER_OF(op, struct kl_join_call, op);
    const struct kl_join_group_request *request = call->request;
    if (request->protocols.count > KL_GROUP_MAX_PROTOCOLS) {
        KL_LOG_LIMITED(GROUP, WARN, "group %.*s: a member offers %zu protocols; the limit is %d",
                       KL_STR_ARG(request->group_id), request->protocols.count,
                       KL_GROUP_MAX_PROTOCOLS);
        kl_join_refuse(context, call, KL_WIRE_INCONSISTENT_GROUP_PROTOCOL);
        return;
    }
    struct kl_group *group = kl_group_find(context->state, request->group_id);
    if ((!group || (group->consumer && kl_group_is_empty(group))) && request->member_id.size > 0) {
        kl_join_refuse(context, call, KL_WIRE_UNKNOWN_MEMBER_ID);
        return;
    }
    group = group ? group : kl_group_create(context, request->group_id);
    if (!group) {
        kl_join_refuse(context, call, KL_WIRE_GROUP_MAX_SIZE_REACHED);
        return;
    }
    if (group->consumer && kl_group_is_empty(group)) {
        kl_migrate_to_classic(context, group, false);
    }
    const struct kl_protocols protocols = kl_protocols_of_request(request, &context->scratch);
    if (group->consumer) {
        kl_mixed_join(context, group, call, protocols);
    } else {
        kl_classic_join(context, group, call, protocols);
    }
}

void kl_group_sync(struct kl_coordinator_op *op, struct kl_coordinator_context *context)
{
    struct kl_sync_call *call = KL_CONTAINER_OF(op, struct kl_sync_call, op);
    struct kl_group *group = kl_group_find(context->state, call->request->group_id);
    enum kl_wire_error error = KL_WIRE_UNKNOWN_MEMBER_ID;
    if (group) {
        error = group->consumer ? kl_mixed_sync(context, group, call)
                                : kl_classic_sync(context, group, call);
    }
    if (error != KL_WIRE_NONE) {
        call->response.error_code = (int16_t)error;
        kl_context_answer(context, op);
    }
}

void kl_group_heartbeat(struct kl_coordinator_op *op, struct kl_coordinator_context *context)
{
    struct kl_heartbeat_call *call = KL_CONTAINER_OF(op, struct kl_heartbeat_call, op);
    struct kl_group *group = kl_group_find(context->state, call->request->group_id);
    call->error = KL_WIRE_UNKNOWN_MEMBER_ID;
    if (group) {
        call->error = group->consumer ? kl_mixed_heartbeat(context, group, call->request)
                                      : kl_classic_heartbeat(context, group, call->request);
    }
    kl_context_answer(context, op);
}

void kl_group_leave(struct kl_coordinator_op *op, struct kl_coordinator_context *context)
{
    struct kl_leave_call *call = KL_CONTAINER_OF(op, struct kl_leave_call, op);
    struct kl_group *group = kl_group_find(context->state, call->group_id);
    if (group && group->consumer) {
        kl_mixed_leave(context, group, call);
    } else if (group) {
        kl_classic_leave(context, group, call);
    } else {
        KL_EACH(member, call->members) {
            member->error_code = KL_WIRE_UNKNOWN_MEMBER_ID;
        }
    }
    kl_context_answer(context, op);
}
