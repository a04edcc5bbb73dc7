/* Handles ConsumerGroupHeartbeat (KIP-848). If the coordinator needs a subscription's regular
 * expression resolved, a worker thread matches it against the topics, and the heartbeat is
 * submitted again with the result. */
#include "handlers.h"
#include "klamm/base/executors.h"
#include "klamm/config/config.h"
#include "klamm/group/pattern.h"
#include "klamm/metadata/image.h"
#include "klamm/security/authorizer.h"

struct heartbeat {
    struct kl_consumer_heartbeat_call call;
    struct kl_request *request;

    /* Used while a worker thread resolves the regular expression. */
    struct kl_job job;
    const struct kl_image *image;
    struct kl_pattern_matches matches;
};

static void refuse(struct kl_request *request, enum kl_wire_error error, const char *message)
{
    struct kl_consumer_group_heartbeat_response response =
        kl_consumer_group_heartbeat_response_defaults;
    response.error_code = (int16_t)error;
    response.error_message = kl_str_from(message ? message : kl_wire_error_message(error));
    kl_request_finish(request, &response);
}

static void drop_hidden_topics(struct heartbeat *heartbeat)
{
    const struct kl_request *request = heartbeat->request;
    struct kl_str_array *topics = &heartbeat->matches.topics;
    struct kl_acl_action action = { request->principal, request->client_host, KL_ACL_DESCRIBE,
                                    KL_RESOURCE_TOPIC };
    size_t kept = 0;
    KL_EACH(topic, *topics) {
        action.name = *topic;
        if (kl_authorizer_authorize(request->services->authorizer, heartbeat->image, &action) ==
            KL_ALLOWED) {
            topics->items[kept++] = *topic;
        }
    }
    topics->count = kept;
}

static void match(struct kl_job *job)
{
    struct heartbeat *heartbeat = KL_CONTAINER_OF(job, struct heartbeat, job);
    struct kl_pattern_matches *matches = &heartbeat->matches;
    struct kl_arena *arena = heartbeat->request->arena;
    struct kl_error error;
    matches->image_offset = heartbeat->image->offset;
    if (kl_pattern_resolve(matches->pattern, heartbeat->image, arena, &matches->topics, &error) !=
        KL_OK) {
        matches->topics.count = 0;
        matches->fault =
            kl_arena_format(arena, "The regular expression is refused: %s.", error.message).data;
    }
    if (heartbeat->request->services->authorizer) {
        drop_hidden_topics(heartbeat);
    }
    kl_image_release(heartbeat->image);
}

static void on_matched(struct kl_job *job)
{
    struct heartbeat *heartbeat = KL_CONTAINER_OF(job, struct heartbeat, job);
    heartbeat->call.matches = &heartbeat->matches;
    kl_api_submit_to_group(heartbeat->request, heartbeat->call.request->group_id,
                           &heartbeat->call.op);
}

static void on_done(struct kl_coordinator_op *op)
{
    struct heartbeat *heartbeat = KL_CONTAINER_OF(op, struct heartbeat, call.op);
    struct kl_request *request = heartbeat->request;
    if (op->error != KL_WIRE_NONE) {
        refuse(request, op->error, NULL);
    } else if (heartbeat->call.wanted_pattern.data) {
        heartbeat->matches.pattern = heartbeat->call.wanted_pattern;
        heartbeat->image = kl_image_retain(kl_request_image(request));
        heartbeat->job = (struct kl_job){ .work = match, .done = on_matched };
        kl_executors_submit(request->services->executors, KL_WORK_PATTERNS, &heartbeat->job,
                            request->loop);
    } else {
        kl_request_finish(request, &heartbeat->call.response);
    }
}

/* Returns why the request is invalid whatever the group's state, or NULL if it is valid. */
static const char *find_fault(const struct kl_request *request)
{
    const struct kl_consumer_group_heartbeat_request *body = request->body;
    /* In version 0 a joining member may leave its id empty for the coordinator to generate. Later
     * versions must send one (KIP-1082). */
    if (kl_api_is_blank(body->member_id) && (request->version >= 1 || body->member_epoch != 0)) {
        return "The member id is empty.";
    }
    const char *fault = kl_api_find_heartbeat_fault(body->group_id, body->instance_id,
                                                    body->rack_id, body->member_epoch);
    if (fault || body->member_epoch != 0) {
        return fault;
    }
    if (body->rebalance_timeout_ms < 0) {
        return "A joining member must give its rebalance timeout.";
    }
    if (body->topic_partitions.is_null || body->topic_partitions.count > 0) {
        return "A joining member must give an empty list of owned partitions.";
    }
    if (body->subscribed_topic_names.is_null && !body->subscribed_topic_regex.data) {
        return "A joining member must give topic names or a regular expression.";
    }
    return NULL;
}

static bool has_assignor(const struct kl_config *config, struct kl_str name)
{
    const struct kl_str_list names = kl_config_list(config, KL_SET_GROUP_CONSUMER_ASSIGNORS);
    KL_EACH(known, names) {
        if (kl_str_equal(*known, name)) {
            return true;
        }
    }
    return false;
}

static enum kl_wire_error check(const struct kl_request *request, const char **message)
{
    const struct kl_consumer_group_heartbeat_request *body = request->body;
    const struct kl_config *config = kl_request_config(request);
    if (!kl_api_has_consumer_groups(request)) {
        *message = KL_CONSUMER_GROUPS_ARE_OFF;
        return KL_WIRE_UNSUPPORTED_VERSION;
    }
    if (!kl_request_authorize(request, KL_ACL_READ, KL_RESOURCE_GROUP, body->group_id)) {
        return KL_WIRE_GROUP_AUTHORIZATION_FAILED;
    }
    if (!kl_api_may_describe_topics(request, body->subscribed_topic_names)) {
        return KL_WIRE_TOPIC_AUTHORIZATION_FAILED;
    }
    *message = find_fault(request);
    if (*message) {
        return KL_WIRE_INVALID_REQUEST;
    }
    if (body->server_assignor.data && !has_assignor(config, body->server_assignor)) {
        *message = kl_arena_format(request->arena, "There is no assignor %.*s; the broker has %s.",
                                   KL_STR_ARG(body->server_assignor),
                                   kl_config_text(config, KL_SET_GROUP_CONSUMER_ASSIGNORS))
                       .data;
        return KL_WIRE_UNSUPPORTED_ASSIGNOR;
    }
    return KL_WIRE_NONE;
}

void kl_api_consumer_group_heartbeat(struct kl_request *request)
{
    const struct kl_consumer_group_heartbeat_request *body = request->body;
    const char *message = NULL;
    const enum kl_wire_error error = check(request, &message);
    if (error != KL_WIRE_NONE) {
        refuse(request, error, message);
        return;
    }
    struct heartbeat *heartbeat = KL_ARENA_NEW(request->arena, struct heartbeat);
    heartbeat->request = request;
    heartbeat->call = (struct kl_consumer_heartbeat_call){
        .op = { .run = kl_group_consumer_heartbeat, .done = on_done, .may_write = true },
        .client = kl_api_group_client(request),
        .request = body,
        .response = kl_consumer_group_heartbeat_response_defaults,
    };
    kl_api_submit_to_group(request, body->group_id, &heartbeat->call.op);
}
