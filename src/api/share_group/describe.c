/* Handles ShareGroupDescribe (KIP-932). */
#include "fanout.h"
#include "share_group/handlers.h"

static void refuse(struct kl_share_group_describe_response_group *result, enum kl_wire_error error,
                   const char *message)
{
    const struct kl_str group_id = result->group_id;
    *result = kl_share_group_describe_response_group_defaults;
    result->group_id = group_id;
    result->error_code = (int16_t)error;
    result->error_message = kl_api_share_group_message(error, message);
}

static int32_t prepare(struct kl_request *request, void *arg, size_t item, void *memory)
{
    const struct kl_share_group_describe_response *response = arg;
    struct kl_share_group_describe_response_group *result = &response->groups.items[item];
    const enum kl_wire_error error =
        kl_api_check_share_group(request, KL_ACL_DESCRIBE, result->group_id);
    if (error != KL_WIRE_NONE) {
        refuse(result, error, NULL);
        return KL_FANOUT_SKIP;
    }
    *(struct kl_share_describe_call *)memory = (struct kl_share_describe_call){
        .op = { .run = kl_group_share_describe },
        .result = result,
    };
    return kl_api_group_partition(request, result->group_id);
}

static bool may_see_topics(const struct kl_request *request,
                           const struct kl_share_group_describe_response_group *result)
{
    KL_EACH(member, result->members) {
        KL_EACH(topic, member->assignment.topic_partitions) {
            if (!kl_request_authorize(request, KL_ACL_DESCRIBE, KL_RESOURCE_TOPIC,
                                      topic->topic_name)) {
                return false;
            }
        }
    }
    return true;
}

static void collect(struct kl_request *request, void *arg, size_t item, void *memory)
{
    (void)arg;
    (void)item;
    const struct kl_share_group_describe_request *body = request->body;
    const struct kl_share_describe_call *call = memory;
    struct kl_share_group_describe_response_group *result = call->result;
    if (call->op.error != KL_WIRE_NONE) {
        refuse(result, call->op.error, NULL);
    } else if (!may_see_topics(request, result)) {
        refuse(result, KL_WIRE_TOPIC_AUTHORIZATION_FAILED,
               "The group reads topics that the client may not describe.");
    } else if (result->error_code == KL_WIRE_NONE && body->include_authorized_operations) {
        result->authorized_operations =
            kl_request_authorized_operations(request, KL_RESOURCE_GROUP, result->group_id);
    }
}

void kl_api_share_group_describe(struct kl_request *request)
{
    static const struct kl_fanout_callbacks callbacks = {
        .call_size = sizeof(struct kl_share_describe_call),
        .prepare = prepare,
        .collect = collect,
        .finish = kl_request_finish,
    };
    const struct kl_share_group_describe_request *body = request->body;
    const struct kl_str_array ids = kl_api_distinct_ids(request, body->group_ids);
    struct kl_share_group_describe_response *response =
        KL_ARENA_NEW(request->arena, struct kl_share_group_describe_response);
    response->groups = kl_share_group_describe_response_group_array(request->arena, ids.count);
    for (size_t i = 0; i < ids.count; i++) {
        response->groups.items[i].group_id = ids.items[i];
    }
    kl_fanout_run(request, kl_group_coordinator_runtime(request->services->groups), &callbacks,
                  ids.count, response);
}
