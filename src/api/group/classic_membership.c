/* Handles the classic group protocol's JoinGroup, SyncGroup, Heartbeat and LeaveGroup. */
#include "group/handlers.h"
#include "klamm/config/config.h"
#include "request_memory.h"

struct join {
    struct kl_join_call call;
    struct kl_request *request;
    bool is_over_budget;
};

static void refuse_join(struct kl_request *request, enum kl_wire_error error)
{
    const struct kl_join_group_request *body = request->body;
    struct kl_join_group_response response = kl_join_group_response_defaults;
    response.error_code = (int16_t)error;
    response.protocol_name = KL_STR_NULL;
    response.member_id = body->member_id;
    kl_request_finish(request, &response);
}

/* Runs the join, and charges the response's member list to the memory budget. A group leader that
 * repeats its JoinGroup gets every member's metadata each time, and could do so on many connections
 * at once. */
static void join_and_charge(struct kl_coordinator_op *op, struct kl_coordinator_context *context)
{
    struct join *join = KL_CONTAINER_OF(op, struct join, call.op);
    size_t charged_bytes = 0;
    op->arena = kl_arena_new_child(op->arena);
    kl_group_join(op, context);
    join->is_over_budget = join->call.response.members.count > 0 &&
                           !kl_request_reserve_results(join->request, op->arena, &charged_bytes);
}

static void on_joined(struct kl_coordinator_op *op)
{
    struct join *join = KL_CONTAINER_OF(op, struct join, call.op);
    if (join->is_over_budget) {
        kl_request_close_over_budget(join->request);
    } else if (op->error == KL_WIRE_NONE) {
        kl_request_finish(join->request, &join->call.response);
    } else {
        refuse_join(join->request, op->error);
    }
}

static bool is_session_timeout_allowed(const struct kl_request *request, int32_t timeout_ms)
{
    const struct kl_config *config = kl_request_config(request);
    return timeout_ms >= kl_config_int(config, KL_SET_GROUP_MIN_SESSION_TIMEOUT_MS) &&
           timeout_ms <= kl_config_int(config, KL_SET_GROUP_MAX_SESSION_TIMEOUT_MS);
}

void kl_api_join_group(struct kl_request *request)
{
    const struct kl_join_group_request *body = request->body;
    enum kl_wire_error error = kl_api_check_group(request, KL_ACL_READ, body->group_id);
    if (error == KL_WIRE_NONE && !is_session_timeout_allowed(request, body->session_timeout_ms)) {
        error = KL_WIRE_INVALID_SESSION_TIMEOUT;
    }
    if (error != KL_WIRE_NONE) {
        refuse_join(request, error);
        return;
    }
    struct join *join = KL_ARENA_NEW(request->arena, struct join);
    join->request = request;
    join->call = (struct kl_join_call){
        .op = { .run = join_and_charge, .done = on_joined, .may_write = true },
        .version = request->version,
        .client = kl_api_group_client(request),
        .request = body,
        .response = kl_join_group_response_defaults,
    };
    join->call.response.protocol_name = KL_STR_NULL;
    kl_api_submit_to_group(request, body->group_id, &join->call.op);
}

struct sync {
    struct kl_sync_call call;
    struct kl_request *request;
};

static void refuse_sync(struct kl_request *request, enum kl_wire_error error)
{
    struct kl_sync_group_response response = kl_sync_group_response_defaults;
    response.error_code = (int16_t)error;
    kl_request_finish(request, &response);
}

static void on_synced(struct kl_coordinator_op *op)
{
    struct sync *sync = KL_CONTAINER_OF(op, struct sync, call.op);
    if (op->error == KL_WIRE_NONE) {
        kl_request_finish(sync->request, &sync->call.response);
    } else if (op->error == KL_WIRE_COORDINATOR_LOAD_IN_PROGRESS) {
        /* Older clients treat COORDINATOR_LOAD_IN_PROGRESS in a SyncGroup response as fatal.
         * REBALANCE_IN_PROGRESS makes them rejoin instead. */
        refuse_sync(sync->request, KL_WIRE_REBALANCE_IN_PROGRESS);
    } else {
        refuse_sync(sync->request, op->error);
    }
}

void kl_api_sync_group(struct kl_request *request)
{
    const struct kl_sync_group_request *body = request->body;
    const bool lacks_protocol =
        request->version >= 5 && !(body->protocol_type.data && body->protocol_name.data);
    const enum kl_wire_error error = lacks_protocol
                                         ? KL_WIRE_INCONSISTENT_GROUP_PROTOCOL
                                         : kl_api_check_group(request, KL_ACL_READ, body->group_id);
    if (error != KL_WIRE_NONE) {
        refuse_sync(request, error);
        return;
    }
    struct sync *sync = KL_ARENA_NEW(request->arena, struct sync);
    sync->request = request;
    sync->call = (struct kl_sync_call){
        .op = { .run = kl_group_sync, .done = on_synced, .may_write = true },
        .request = body,
        .response = kl_sync_group_response_defaults,
    };
    kl_api_submit_to_group(request, body->group_id, &sync->call.op);
}

struct heartbeat {
    struct kl_heartbeat_call call;
    struct kl_request *request;
};

static void answer_heartbeat(struct kl_request *request, enum kl_wire_error error)
{
    struct kl_heartbeat_response response = { .error_code = (int16_t)error };
    kl_request_finish(request, &response);
}

static void on_heartbeat_done(struct kl_coordinator_op *op)
{
    const struct heartbeat *heartbeat = KL_CONTAINER_OF(op, struct heartbeat, call.op);
    enum kl_wire_error error = op->error == KL_WIRE_NONE ? heartbeat->call.error : op->error;
    if (error == KL_WIRE_COORDINATOR_LOAD_IN_PROGRESS) {
        /* Reporting success is safe, because all session timeouts restart when the shard has
         * loaded. */
        error = KL_WIRE_NONE;
    }
    answer_heartbeat(heartbeat->request, error);
}

void kl_api_heartbeat(struct kl_request *request)
{
    const struct kl_heartbeat_request *body = request->body;
    const enum kl_wire_error error = kl_api_check_group(request, KL_ACL_READ, body->group_id);
    if (error != KL_WIRE_NONE) {
        answer_heartbeat(request, error);
        return;
    }
    struct heartbeat *heartbeat = KL_ARENA_NEW(request->arena, struct heartbeat);
    heartbeat->request = request;
    heartbeat->call = (struct kl_heartbeat_call){
        .op = { .run = kl_group_heartbeat, .done = on_heartbeat_done },
        .request = body,
    };
    kl_api_submit_to_group(request, body->group_id, &heartbeat->call.op);
}

struct leave {
    struct kl_leave_call call;
    struct kl_request *request;
};

static void on_left(struct kl_coordinator_op *op)
{
    const struct leave *leave = KL_CONTAINER_OF(op, struct leave, call.op);
    struct kl_leave_group_response response = { .error_code = (int16_t)op->error };
    if (op->error == KL_WIRE_NONE && leave->request->version >= 3) {
        response.members = leave->call.members;
    } else if (op->error == KL_WIRE_NONE) {
        response.error_code = leave->call.members.items[0].error_code;
    }
    kl_request_finish(leave->request, &response);
}

static struct kl_leave_group_response_member_array
list_leaving_members(const struct kl_request *request)
{
    const struct kl_leave_group_request *body = request->body;
    const bool is_batched = request->version >= 3;
    const struct kl_leave_group_response_member_array members =
        kl_leave_group_response_member_array(request->arena, is_batched ? body->members.count : 1);
    for (size_t i = 0; i < members.count; i++) {
        members.items[i].member_id =
            is_batched ? body->members.items[i].member_id : body->member_id;
        members.items[i].group_instance_id =
            is_batched ? body->members.items[i].group_instance_id : KL_STR_NULL;
    }
    return members;
}

void kl_api_leave_group(struct kl_request *request)
{
    const struct kl_leave_group_request *body = request->body;
    const enum kl_wire_error error = kl_api_check_group(request, KL_ACL_READ, body->group_id);
    if (error != KL_WIRE_NONE) {
        struct kl_leave_group_response response = { .error_code = (int16_t)error };
        kl_request_finish(request, &response);
        return;
    }
    struct leave *leave = KL_ARENA_NEW(request->arena, struct leave);
    leave->request = request;
    leave->call = (struct kl_leave_call){
        .op = { .run = kl_group_leave, .done = on_left, .may_write = true },
        .group_id = body->group_id,
        .members = list_leaving_members(request),
    };
    kl_api_submit_to_group(request, body->group_id, &leave->call.op);
}
