/* Handles ShareGroupHeartbeat (KIP-932). If the coordinator finds partitions to initialize, that
 * goes on after the response, and a later heartbeat gets them. */
#include "share_group/handlers.h"

/* The length of a UUID with dashes, which is the most that Kafka accepts. */
#define MAX_MEMBER_ID_BYTES 36

struct heartbeat {
    struct kl_share_heartbeat_call call;
    struct kl_request *request;
};

static void refuse(struct kl_request *request, enum kl_wire_error error, const char *message)
{
    struct kl_share_group_heartbeat_response response = kl_share_group_heartbeat_response_defaults;
    response.error_code = (int16_t)error;
    response.error_message = kl_api_share_group_message(error, message);
    kl_request_finish(request, &response);
}

static void on_done(struct kl_coordinator_op *op)
{
    struct heartbeat *heartbeat = KL_CONTAINER_OF(op, struct heartbeat, call.op);
    struct kl_request *request = heartbeat->request;
    if (op->error != KL_WIRE_NONE) {
        refuse(request, op->error, NULL);
        return;
    }
    if (heartbeat->call.change.kind != KL_SHARE_CHANGE_NONE) {
        kl_share_change_run_detached(request->services->groups, request->services->persister,
                                     &heartbeat->call.change);
    }
    kl_request_finish(request, &heartbeat->call.response);
}

/* Returns why the request is invalid whatever the group's state, or NULL if it is valid. */
static const char *find_fault(const struct kl_share_group_heartbeat_request *body)
{
    if (kl_api_is_blank(body->member_id) || body->member_id.size > MAX_MEMBER_ID_BYTES) {
        return "The member id is empty, or longer than 36 characters.";
    }
    if (body->member_epoch < -1) {
        return "The member epoch is below -1.";
    }
    if (body->member_epoch == 0 && body->subscribed_topic_names.count == 0) {
        return "A joining member must give topic names.";
    }
    return kl_api_find_heartbeat_fault(body->group_id, KL_STR_NULL, body->rack_id,
                                       body->member_epoch);
}

void kl_api_share_group_heartbeat(struct kl_request *request)
{
    const struct kl_share_group_heartbeat_request *body = request->body;
    const enum kl_wire_error error =
        kl_api_authorize_share_group(request, KL_ACL_READ, body->group_id);
    if (error != KL_WIRE_NONE) {
        refuse(request, error, NULL);
    } else if (!kl_api_may_describe_topics(request, body->subscribed_topic_names)) {
        refuse(request, KL_WIRE_TOPIC_AUTHORIZATION_FAILED, NULL);
    } else if (find_fault(body)) {
        refuse(request, KL_WIRE_INVALID_REQUEST, find_fault(body));
    } else {
        struct heartbeat *heartbeat = KL_ARENA_NEW(request->arena, struct heartbeat);
        heartbeat->request = request;
        heartbeat->call = (struct kl_share_heartbeat_call){
            .op = { .run = kl_group_share_heartbeat, .done = on_done, .may_write = true },
            .client = kl_api_group_client(request),
            .request = body,
            .response = kl_share_group_heartbeat_response_defaults,
        };
        kl_api_submit_to_group(request, body->group_id, &heartbeat->call.op);
    }
}
