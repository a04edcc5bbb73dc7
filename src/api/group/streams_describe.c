/* Handles StreamsGroupDescribe (KIP-1071). */
#include "fanout.h"
#include "handlers.h"
#include "klamm/group/streams_calls.h"

/* The topology description status (KIP-1331) for a group whose description is not stored. Kafka
 * stores descriptions only through a plug-in, and Klamm never asks clients for them. */
#define DESCRIPTION_NOT_STORED 1

static void refuse(struct kl_streams_group_describe_response_group *result,
                   enum kl_wire_error error, const char *message)
{
    const struct kl_str group_id = result->group_id;
    *result = kl_streams_group_describe_response_group_defaults;
    result->group_id = group_id;
    result->error_code = (int16_t)error;
    result->error_message = kl_str_from(message);
}

static int32_t prepare(struct kl_request *request, void *arg, size_t item, void *memory)
{
    const struct kl_streams_group_describe_response *response = arg;
    struct kl_streams_group_describe_response_group *result = &response->groups.items[item];
    const bool is_on = kl_api_has_streams_groups(request);
    const enum kl_wire_error error =
        is_on ? kl_api_check_group(request, KL_ACL_DESCRIBE, result->group_id)
              : KL_WIRE_UNSUPPORTED_VERSION;
    if (error != KL_WIRE_NONE) {
        refuse(result, error, is_on ? NULL : KL_STREAMS_GROUPS_ARE_OFF);
        return KL_FANOUT_SKIP;
    }
    *(struct kl_streams_describe_call *)memory =
        (struct kl_streams_describe_call){ .op = { .run = kl_group_streams_describe },
                                           .result = result };
    return kl_api_group_partition(request, result->group_id);
}

static bool
may_describe_internal_topics(const struct kl_request *request,
                             struct kl_streams_group_describe_response_topic_array topics)
{
    KL_EACH(topic, topics) {
        if (!kl_request_authorize(request, KL_ACL_DESCRIBE, KL_RESOURCE_TOPIC, topic->name)) {
            return false;
        }
    }
    return true;
}

static bool may_see(const struct kl_request *request,
                    const struct kl_streams_group_describe_response_topology *topology)
{
    KL_EACH(subtopology, topology->subtopologies) {
        if (!kl_api_may_describe_topics(request, subtopology->source_topics) ||
            !kl_api_may_describe_topics(request, subtopology->repartition_sink_topics) ||
            !may_describe_internal_topics(request, subtopology->repartition_source_topics) ||
            !may_describe_internal_topics(request, subtopology->state_changelog_topics)) {
            return false;
        }
    }
    return true;
}

static void collect(struct kl_request *request, void *arg, size_t item, void *memory)
{
    (void)arg;
    (void)item;
    const struct kl_streams_group_describe_request *body = request->body;
    const struct kl_streams_describe_call *call = memory;
    struct kl_streams_group_describe_response_group *result = call->result;
    if (call->op.error != KL_WIRE_NONE) {
        refuse(result, call->op.error, NULL);
    } else if (result->topology && !may_see(request, result->topology)) {
        refuse(result, KL_WIRE_TOPIC_AUTHORIZATION_FAILED,
               "The group's topology has topics that the client may not describe.");
    }
    if (result->error_code != KL_WIRE_NONE) {
        return;
    }
    if (body->include_topology_description) {
        result->topology_description_status = DESCRIPTION_NOT_STORED;
    }
    if (body->include_authorized_operations) {
        result->authorized_operations =
            kl_request_authorized_operations(request, KL_RESOURCE_GROUP, result->group_id);
    }
}

void kl_api_streams_group_describe(struct kl_request *request)
{
    static const struct kl_fanout_callbacks callbacks = {
        .call_size = sizeof(struct kl_streams_describe_call),
        .prepare = prepare,
        .collect = collect,
        .finish = kl_request_finish,
    };
    const struct kl_streams_group_describe_request *body = request->body;
    const struct kl_str_array ids = kl_api_distinct_ids(request, body->group_ids);
    struct kl_streams_group_describe_response *response =
        KL_ARENA_NEW(request->arena, struct kl_streams_group_describe_response);
    KL_EACH(id, ids) {
        kl_streams_group_describe_response_group_push(request->arena, &response->groups)->group_id =
            *id;
    }
    kl_fanout_run(request, kl_group_coordinator_runtime(request->services->groups), &callbacks,
                  ids.count, response);
}
