/* Handles DeleteTopics. A client without Describe permission on a topic must learn nothing about
 * it: neither whether its name exists, nor which name belongs to its id. */
#include "klamm/protocol/messages/delete_topics.h"

#include "configs/tiered_topics.h"
#include "klamm/base/logging.h"
#include "klamm/base/name_counts.h"
#include "klamm/config/config.h"
#include "klamm/controller/decisions.h"

/* The first API version that has the error TOPIC_DELETION_DISABLED. */
#define DISABLED_ERROR_VERSION 3

struct deletion {
    struct kl_operation *op;
    bool may_delete_any;
    struct kl_name_counts *names;
    struct kl_name_counts *ids;
    /* For each topic id, how many entries of the request resolve to it. */
    struct kl_name_counts *matches_by_id;
};

static bool is_authorized(const struct deletion *deletion, enum kl_acl_operation operation,
                          struct kl_str name)
{
    return deletion->may_delete_any ||
           kl_operation_authorize(deletion->op, operation, KL_RESOURCE_TOPIC, name);
}

/* Returns the topics to delete, from topic_names in old API versions or from topics in new ones. */
static struct kl_delete_topics_request_topic_array
targets_of(const struct kl_delete_topics_request *request, struct kl_arena *arena)
{
    if (request->topic_names.count == 0) {
        return request->topics;
    }
    const struct kl_delete_topics_request_topic_array targets =
        kl_delete_topics_request_topic_array(arena, request->topic_names.count);
    for (size_t i = 0; i < targets.count; i++) {
        targets.items[i].name = request->topic_names.items[i];
    }
    return targets;
}

/* Looks up and authorizes the topic that result names, and fills in its id on success. */
static struct kl_api_error find_by_name(const struct deletion *deletion,
                                        struct kl_delete_topics_response_topic *result)
{
    const struct kl_topic_image *topic = kl_image_topic(deletion->op->image, result->name);
    if (!is_authorized(deletion, KL_ACL_DESCRIBE, result->name) ||
        (topic && !is_authorized(deletion, KL_ACL_DELETE, result->name))) {
        return kl_api_error_of(KL_WIRE_TOPIC_AUTHORIZATION_FAILED);
    }
    if (!topic) {
        return kl_api_error_of(KL_WIRE_UNKNOWN_TOPIC_OR_PARTITION);
    }
    result->topic_id = topic->id;
    return KL_SUCCESS;
}

/* Looks up and authorizes the topic with result's id. Fills in its name if the client may delete or
 * describe the topic. */
static struct kl_api_error find_by_id(const struct deletion *deletion,
                                      struct kl_delete_topics_response_topic *result)
{
    const struct kl_topic_image *topic =
        kl_image_topic_by_id(deletion->op->image, result->topic_id);
    if (!topic) {
        return kl_api_error_of(KL_WIRE_UNKNOWN_TOPIC_ID);
    }
    const bool may_delete = is_authorized(deletion, KL_ACL_DELETE, topic->name);
    if (may_delete || is_authorized(deletion, KL_ACL_DESCRIBE, topic->name)) {
        result->name = kl_arena_str(deletion->op->arena, topic->name);
    }
    return may_delete ? KL_SUCCESS : kl_api_error_of(KL_WIRE_TOPIC_AUTHORIZATION_FAILED);
}

static struct kl_delete_topics_response_topic *
add_result(struct kl_delete_topics_response *reply, struct kl_arena *arena,
           const struct kl_delete_topics_request_topic *target)
{
    struct kl_delete_topics_response_topic *result =
        kl_delete_topics_response_topic_push(arena, &reply->responses);
    result->name = target->name;
    result->topic_id = target->topic_id;
    return result;
}

static bool is_by_name(const struct kl_delete_topics_request_topic *target)
{
    return target->name.data && kl_uuid_is_zero(target->topic_id);
}

static bool is_by_id(const struct kl_delete_topics_request_topic *target)
{
    return !target->name.data && !kl_uuid_is_zero(target->topic_id);
}

static void resolve(struct deletion *deletion, const struct kl_delete_topics_request_topic *target,
                    struct kl_delete_topics_response *reply)
{
    struct kl_operation *op = deletion->op;
    if (!is_by_name(target) && !is_by_id(target)) {
        struct kl_delete_topics_response_topic *result = add_result(reply, op->arena, target);
        KL_FILL_ERROR(
            result, KL_API_ERRORF(op, INVALID_REQUEST, "Give either the topic's name or its id."));
        return;
    }
    const size_t occurrences =
        is_by_name(target)
            ? kl_name_counts_take(deletion->names, target->name)
            : kl_name_counts_take(deletion->ids, kl_bytes_str(KL_BYTES_OF(target->topic_id)));
    if (occurrences == 0) {
        return;
    }
    struct kl_delete_topics_response_topic *result = add_result(reply, op->arena, target);
    if (occurrences > 1) {
        KL_FILL_ERROR(result, KL_DUPLICATE_ENTRY);
        /* As in Kafka, a duplicate id also prevents the topic from being deleted by name in this
         * request. */
        kl_name_counts_add(deletion->matches_by_id, kl_bytes_str(KL_BYTES_OF(target->topic_id)));
    } else {
        KL_FILL_ERROR(result, is_by_name(target) ? find_by_name(deletion, result)
                                                 : find_by_id(deletion, result));
    }
}

static void delete_resolved(struct deletion *deletion, struct kl_delete_topics_response *reply)
{
    KL_EACH(result, reply->responses) {
        if (!result->error_code) {
            kl_name_counts_add(deletion->matches_by_id,
                               kl_bytes_str(KL_BYTES_OF(result->topic_id)));
        }
    }
    KL_EACH(result, reply->responses) {
        if (result->error_code) {
            continue;
        }
        if (kl_name_counts_take(deletion->matches_by_id,
                                kl_bytes_str(KL_BYTES_OF(result->topic_id))) != 1) {
            KL_FILL_ERROR(result, KL_DUPLICATE_ENTRY);
            continue;
        }
        const struct kl_topic_image *topic =
            kl_image_topic_by_id(deletion->op->image, result->topic_id);
        const struct kl_api_error refusal =
            kl_check_tiering_allows_deletion(deletion->op, topic->name);
        KL_FILL_ERROR(result, refusal.error ? refusal
                                            : kl_operation_charge_partitions(
                                                  deletion->op, topic->partitions.count));
        if (result->error_code) {
            continue;
        }
        kl_operation_emit(deletion->op, &kl_remove_topic_record_schema,
                          &(struct kl_remove_topic_record){ result->topic_id });
        KL_INFO(CONTROLLER, "deleted topic %.*s (id %s)", KL_STR_ARG(result->name),
                kl_uuid_format(result->topic_id).text);
    }
}

static struct kl_api_error decide(struct kl_operation *op, const void *request, void *response)
{
    if (!kl_config_bool(op->config, KL_SET_DELETE_TOPIC_ENABLE)) {
        return (struct kl_api_error){
            op->version < DISABLED_ERROR_VERSION ? KL_WIRE_INVALID_REQUEST
                                                 : KL_WIRE_TOPIC_DELETION_DISABLED,
            KL_STR("The controller has delete.topic.enable=false."),
        };
    }
    struct deletion deletion = {
        .op = op,
        .may_delete_any = kl_operation_authorize_unlogged(op, KL_ACL_DELETE, KL_RESOURCE_CLUSTER,
                                                          KL_CLUSTER_NAME),
        .names = kl_name_counts_new(op->arena),
        .ids = kl_name_counts_new(op->arena),
        .matches_by_id = kl_name_counts_new(op->arena),
    };
    const struct kl_delete_topics_request_topic_array targets = targets_of(request, op->arena);
    KL_EACH(target, targets) {
        if (is_by_name(target)) {
            kl_name_counts_add(deletion.names, target->name);
        } else if (is_by_id(target)) {
            kl_name_counts_add(deletion.ids, kl_bytes_str(KL_BYTES_OF(target->topic_id)));
        }
    }
    KL_EACH(target, targets) {
        resolve(&deletion, target, response);
    }
    delete_resolved(&deletion, response);
    return KL_SUCCESS;
}

static void refuse(const void *request, struct kl_api_error outcome, struct kl_arena *arena,
                   void *response)
{
    const struct kl_delete_topics_request_topic_array targets = targets_of(request, arena);
    KL_EACH(target, targets) {
        struct kl_delete_topics_response_topic *result = add_result(response, arena, target);
        KL_FILL_ERROR(result, outcome);
    }
}

const struct kl_decision kl_decide_delete_topics = {
    .api = &kl_delete_topics_schema,
    .may_span_batches = true,
    .decide = decide,
    .refuse = refuse,
};
