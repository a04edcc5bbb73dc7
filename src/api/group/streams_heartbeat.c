/* Handles StreamsGroupHeartbeat (KIP-1071). If the topology's internal topics are missing, the
 * broker asks the controller to create them as the client's principal before it responds. */
#include "handlers.h"
#include "klamm/group/streams_calls.h"
#include "klamm/protocol/topic_name.h"

/* How long a heartbeat waits for the controller. The next heartbeat asks again. */
#define CREATION_TIMEOUT_MS 2000
#define CREATE_TOPICS_VERSION 7

struct heartbeat {
    struct kl_streams_heartbeat_call call;
    struct kl_request *request;
};

static void refuse(struct kl_request *request, enum kl_wire_error error, const char *message)
{
    struct kl_streams_group_heartbeat_response response =
        kl_streams_group_heartbeat_response_defaults;
    response.error_code = (int16_t)error;
    response.error_message = kl_str_from(message ? message : kl_wire_error_message(error));
    kl_request_finish(request, &response);
}

/* Returns why a topic was not created, or null if none failed. */
static struct kl_str creation_failure(struct kl_arena *arena,
                                      const struct kl_create_topics_response *created,
                                      enum kl_wire_error error)
{
    if (!created) {
        return kl_arena_format(arena, "The controller has not created them yet: %s",
                               kl_wire_error_message(error));
    }
    KL_EACH(topic, created->topics) {
        if (topic->error_code != KL_WIRE_NONE &&
            topic->error_code != KL_WIRE_TOPIC_ALREADY_EXISTS) {
            const bool is_denied = topic->error_code == KL_WIRE_TOPIC_AUTHORIZATION_FAILED;
            const struct kl_str cause = topic->error_message.size > 0
                                            ? topic->error_message
                                            : kl_str_from(kl_wire_error_message(topic->error_code));
            return kl_arena_format(
                arena, "Creating %.*s failed: %.*s", KL_STR_ARG(topic->name),
                KL_STR_ARG(is_denied ? KL_STR("The client needs the Create permission on it.")
                                     : cause));
        }
    }
    return KL_STR_NULL;
}

static void on_topics_created(struct kl_request *request, void *arg, void *created,
                              enum kl_wire_error error)
{
    struct kl_streams_group_heartbeat_response *response = arg;
    const struct kl_str failure = creation_failure(request->arena, created, error);
    KL_EACH(status, response->status) {
        if (status->status_code == KL_STREAMS_MISSING_INTERNAL_TOPICS) {
            status->status_detail = kl_arena_format(
                request->arena, "%.*s %.*s", KL_STR_ARG(status->status_detail),
                KL_STR_ARG(failure.data ? failure : KL_STR("They are being created.")));
        }
    }
    kl_request_finish(request, response);
}

static void on_done(struct kl_coordinator_op *op)
{
    struct heartbeat *heartbeat = KL_CONTAINER_OF(op, struct heartbeat, call.op);
    if (op->error != KL_WIRE_NONE) {
        refuse(heartbeat->request, op->error, NULL);
    } else if (heartbeat->call.missing_topics.count > 0) {
        const struct kl_create_topics_request body = { .topics = heartbeat->call.missing_topics,
                                                       .timeout_ms = CREATION_TIMEOUT_MS };
        const struct kl_forwarded_call creation = {
            .schema = &kl_create_topics_schema,
            .version = CREATE_TOPICS_VERSION,
            .body = &body,
            .timeout_ms = CREATION_TIMEOUT_MS,
            .on_answered = on_topics_created,
            .arg = &heartbeat->call.response,
        };
        kl_request_forward_call(heartbeat->request, &creation);
    } else {
        kl_request_finish(heartbeat->request, &heartbeat->call.response);
    }
}

static enum kl_wire_error check_topic(const struct kl_request *request, struct kl_str name,
                                      const char **message)
{
    const char *fault = kl_topic_is_internal(name) ? "It is one of the broker's internal topics."
                                                   : kl_topic_name_fault(name);
    if (fault) {
        *message = kl_arena_format(request->arena, "A topology cannot use the topic %.*s. %s",
                                   KL_STR_ARG(name), fault)
                       .data;
        return KL_WIRE_STREAMS_INVALID_TOPOLOGY;
    }
    return kl_request_authorize(request, KL_ACL_DESCRIBE, KL_RESOURCE_TOPIC, name)
               ? KL_WIRE_NONE
               : KL_WIRE_TOPIC_AUTHORIZATION_FAILED;
}

static enum kl_wire_error
check_subtopology(const struct kl_request *request,
                  const struct kl_streams_group_heartbeat_request_subtopology *subtopology,
                  const char **message)
{
    const struct kl_str_array names[] = { subtopology->source_topics,
                                          subtopology->repartition_sink_topics };
    const struct kl_streams_group_heartbeat_request_topic_array topics[] = {
        subtopology->repartition_source_topics, subtopology->state_changelog_topics
    };
    enum kl_wire_error error = KL_WIRE_NONE;
    for (size_t i = 0; i < 2; i++) {
        for (size_t k = 0; error == KL_WIRE_NONE && k < names[i].count; k++) {
            error = check_topic(request, names[i].items[k], message);
        }
        for (size_t k = 0; error == KL_WIRE_NONE && k < topics[i].count; k++) {
            error = check_topic(request, topics[i].items[k].name, message);
        }
    }
    if (error == KL_WIRE_NONE && subtopology->source_topic_regex.count > 0) {
        *message = "A Streams group cannot subscribe by pattern. List the source topics, or use "
                   "group.protocol=classic.";
        return KL_WIRE_INVALID_REQUEST;
    }
    return error;
}

/* Returns why the request is invalid whatever the group's state, or NULL if it is valid. */
static const char *find_fault(const struct kl_streams_group_heartbeat_request *body)
{
    if (kl_api_is_blank(body->member_id)) {
        return "The member id is empty.";
    }
    const char *fault = kl_api_find_heartbeat_fault(body->group_id, body->instance_id,
                                                    body->rack_id, body->member_epoch);
    if (fault) {
        return fault;
    }
    if (body->active_tasks.is_null != body->standby_tasks.is_null ||
        body->active_tasks.is_null != body->warmup_tasks.is_null) {
        return "A member must give its active, standby and warm-up tasks together.";
    }
    if (body->member_epoch != 0) {
        return body->topology ? "Only a joining member may give a topology." : NULL;
    }
    if (body->rebalance_timeout_ms < 0 || !body->topology) {
        return "A joining member must give its rebalance timeout and its topology.";
    }
    if (body->active_tasks.is_null ||
        body->active_tasks.count + body->standby_tasks.count + body->warmup_tasks.count > 0) {
        return "A joining member must give empty lists of owned tasks.";
    }
    return NULL;
}

static enum kl_wire_error check(const struct kl_request *request, const char **message)
{
    const struct kl_streams_group_heartbeat_request *body = request->body;
    if (!kl_api_has_streams_groups(request)) {
        *message = KL_STREAMS_GROUPS_ARE_OFF;
        return KL_WIRE_UNSUPPORTED_VERSION;
    }
    if (!kl_request_authorize(request, KL_ACL_READ, KL_RESOURCE_GROUP, body->group_id)) {
        return KL_WIRE_GROUP_AUTHORIZATION_FAILED;
    }
    for (size_t i = 0; body->topology && i < body->topology->subtopologies.count; i++) {
        const enum kl_wire_error error =
            check_subtopology(request, &body->topology->subtopologies.items[i], message);
        if (error != KL_WIRE_NONE) {
            return error;
        }
    }
    *message = find_fault(body);
    return *message ? KL_WIRE_INVALID_REQUEST : KL_WIRE_NONE;
}

void kl_api_streams_group_heartbeat(struct kl_request *request)
{
    const struct kl_streams_group_heartbeat_request *body = request->body;
    const char *message = NULL;
    const enum kl_wire_error error = check(request, &message);
    if (error != KL_WIRE_NONE) {
        refuse(request, error, message);
        return;
    }
    struct heartbeat *heartbeat = KL_ARENA_NEW(request->arena, struct heartbeat);
    heartbeat->request = request;
    heartbeat->call = (struct kl_streams_heartbeat_call){
        .op = { .run = kl_group_streams_heartbeat, .done = on_done, .may_write = true },
        .version = request->version,
        .client = kl_api_group_client(request),
        .request = body,
        .response = kl_streams_group_heartbeat_response_defaults,
    };
    kl_api_submit_to_group(request, body->group_id, &heartbeat->call.op);
}
