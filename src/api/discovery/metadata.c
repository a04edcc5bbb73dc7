/* Handles Metadata. */
#include "klamm/protocol/messages/metadata.h"

#include "discovery.h"
#include "discovery/auto_topic_creation.h"
#include "discovery/broker_endpoints.h"
#include "klamm/base/map.h"
#include "klamm/config/config.h"
#include "klamm/protocol/topic_name.h"
#include "klamm/replica/replica_manager.h"

#define FIRST_VERSION_WITH_LISTENER_ERROR 6
#define FIRST_VERSION_WITH_LOOKUP_BY_ID 12

/* A Metadata request in progress. The response is from a single metadata image, so after a wait for
 * auto creation every topic is described again. */
struct lookup {
    struct kl_request *request;
    const struct kl_image *image; /* Borrowed, like the parts of it that the response points to. */
    struct kl_metadata_response response;
};

static struct kl_metadata_response_topic *add_topic(struct lookup *lookup, struct kl_str name,
                                                    struct kl_uuid id, enum kl_wire_error error)
{
    struct kl_metadata_response_topic *topic =
        kl_metadata_response_topic_push(lookup->request->arena, &lookup->response.topics);
    topic->name = name;
    topic->topic_id = id;
    topic->error_code = error;
    return topic;
}

/* Removes from ids the brokers that are fenced or lack the client's listener, and returns whether
 * it removed any. Version 0 needs this because it has no offline_replicas field. */
static bool drop_unreachable(const struct kl_request *request, const struct kl_image *image,
                             struct kl_i32_array *ids)
{
    const struct kl_i32_array all = *ids;
    *ids = (struct kl_i32_array){ 0 };
    KL_EACH(id, all) {
        if (kl_api_broker_endpoint(image, request->listener, *id) &&
            !kl_image_broker(image, *id)->fenced) {
            *kl_i32_push(request->arena, ids) = *id;
        }
    }
    return ids->count < all.count;
}

static void describe_partition(const struct kl_request *request, const struct kl_image *image,
                               const struct kl_partition_image *partition,
                               struct kl_metadata_response_partition *out)
{
    out->partition_index = partition->index;
    out->leader_id = partition->leader;
    out->leader_epoch = partition->leader_epoch;
    out->replica_nodes = kl_api_broker_ids(partition->replicas);
    out->isr_nodes = kl_api_broker_ids(partition->isr);
    out->offline_replicas = kl_api_offline_replicas(request, image, partition);

    if (request->version == 0 && drop_unreachable(request, image, &out->replica_nodes)) {
        drop_unreachable(request, image, &out->isr_nodes);
        out->error_code = KL_WIRE_REPLICA_NOT_AVAILABLE;
    }
    if (!kl_api_broker_endpoint(image, request->listener, partition->leader)) {
        const bool lacks_listener = kl_image_broker(image, partition->leader) &&
                                    request->version >= FIRST_VERSION_WITH_LISTENER_ERROR;
        out->leader_id = KL_NO_LEADER;
        out->error_code =
            lacks_listener ? KL_WIRE_LISTENER_NOT_FOUND : KL_WIRE_LEADER_NOT_AVAILABLE;
    }
}

/* topic is NULL if there is none with the name. */
static void describe_topic(const struct lookup *lookup, const struct kl_topic_image *topic,
                           struct kl_metadata_response_topic *out)
{
    const struct kl_request *request = lookup->request;
    const struct kl_metadata_request *body = request->body;
    if (out->error_code == KL_WIRE_TOPIC_AUTHORIZATION_FAILED) {
        return;
    }
    out->is_internal = kl_topic_is_internal(out->name);
    if (body->include_topic_authorized_operations) {
        out->topic_authorized_operations =
            kl_request_authorized_operations(request, KL_RESOURCE_TOPIC, out->name);
    }
    if (!topic) {
        if (out->error_code == KL_WIRE_NONE) {
            out->error_code = KL_WIRE_UNKNOWN_TOPIC_OR_PARTITION;
        }
        return;
    }
    out->error_code = KL_WIRE_NONE;
    out->topic_id = topic->id;
    out->partitions = kl_metadata_response_partition_array(request->arena, topic->partitions.count);
    struct kl_metadata_response_partition *next = out->partitions.items;
    KL_TREE_EACH(struct kl_partition_image, partition, &topic->partitions) {
        describe_partition(request, lookup->image, partition, next++);
    }
}

static void add_broker(struct lookup *lookup, const struct kl_node_image *broker)
{
    const struct kl_request *request = lookup->request;
    const struct kl_node_endpoint *endpoint = kl_node_image_endpoint(broker, request->listener);
    if (endpoint) {
        *kl_metadata_response_broker_push(request->arena, &lookup->response.brokers) =
            (struct kl_metadata_response_broker){
                .node_id = broker->id,
                .host = endpoint->host,
                .port = endpoint->port,
                .rack = broker->rack,
            };
    }
}

static void describe_brokers(struct lookup *lookup, const struct kl_image *image)
{
    const struct kl_request *request = lookup->request;
    KL_TREE_EACH(struct kl_node_image, broker, &image->brokers) {
        if (!broker->fenced) {
            add_broker(lookup, broker);
        }
    }
    /* If the list would be empty, this broker lists itself. Given an empty list, librdkafka forgets
     * every broker that it could retry. */
    const struct kl_node_image *self = kl_image_broker(image, request->services->node_id);
    if (lookup->response.brokers.count == 0 && self) {
        add_broker(lookup, self);
    }
    lookup->response.cluster_id = kl_str_from(kl_request_cluster_id(request));
    lookup->response.controller_id = kl_api_advertised_controller(request, image);
}

/* Returns true if this broker hosts some of the response's partitions, and all of those are cut off
 * from the controller and their other replicas. Its stale metadata would keep sending the client
 * back to this broker. librdkafka asks no other broker while it has a connection, so the connection
 * must be closed. */
static bool should_redirect_by_closing(const struct lookup *lookup)
{
    bool hosts_any = false;
    KL_EACH(topic, lookup->response.topics) {
        KL_EACH(described, topic->partitions) {
            struct kl_partition *hosted =
                kl_replica_manager_find_by_id(lookup->request->services->replicas, topic->topic_id,
                                              described->partition_index, NULL);
            if (hosted && !kl_partition_state(hosted).is_cut_off) {
                return false;
            }
            hosts_any = hosts_any || hosted;
        }
    }
    return hosts_any;
}

static void finish(struct lookup *lookup)
{
    struct kl_request *request = lookup->request;
    const struct kl_metadata_request *body = request->body;
    describe_brokers(lookup, lookup->image);
    if (body->topics.count > 0 && should_redirect_by_closing(lookup)) {
        kl_request_close_connection(request,
                                    "this broker is cut off, so the client should ask another");
        return;
    }
    if (body->include_cluster_authorized_operations) {
        lookup->response.cluster_authorized_operations = kl_request_cluster_operations(request);
    }
    kl_request_finish(request, &lookup->response);
}

static void on_creation_ended(void *arg)
{
    struct lookup *lookup = arg;
    lookup->image = kl_request_image(lookup->request);
    KL_EACH(topic, lookup->response.topics) {
        topic->topic_id = (struct kl_uuid){ 0 };
        topic->partitions.count = 0;
        describe_topic(lookup, kl_image_topic(lookup->image, topic->name), topic);
    }
    finish(lookup);
}

static void add_existing_topic(struct lookup *lookup, const struct kl_topic_image *topic)
{
    describe_topic(lookup, topic, add_topic(lookup, topic->name, topic->id, KL_WIRE_NONE));
}

static void add_all_topics(struct lookup *lookup)
{
    const struct kl_request *request = lookup->request;
    KL_TREE_EACH(struct kl_topic_image, topic, &lookup->image->topics) {
        if (kl_request_authorize_unlogged(request, KL_ACL_DESCRIBE, KL_RESOURCE_TOPIC,
                                          topic->name)) {
            add_existing_topic(lookup, topic);
        }
    }
}

static void add_topic_by_id(struct lookup *lookup, struct kl_uuid id)
{
    const struct kl_request *request = lookup->request;
    const struct kl_topic_image *topic = kl_image_topic_by_id(lookup->image, id);
    if (!topic) {
        add_topic(lookup, KL_STR_NULL, id, KL_WIRE_UNKNOWN_TOPIC_ID);
    } else if (kl_request_authorize(request, KL_ACL_DESCRIBE, KL_RESOURCE_TOPIC, topic->name)) {
        add_existing_topic(lookup, topic);
    } else {
        add_topic(lookup, KL_STR_NULL, id, KL_WIRE_TOPIC_AUTHORIZATION_FAILED);
    }
}

static bool wants_creation(const struct kl_request *request)
{
    const struct kl_metadata_request *body = request->body;
    return body->allow_auto_topic_creation &&
           kl_config_bool(kl_request_config(request), KL_SET_AUTO_CREATE_TOPICS_ENABLE);
}

static bool may_create(const struct kl_request *request, struct kl_str name)
{
    return kl_request_authorize_unlogged(request, KL_ACL_CREATE, KL_RESOURCE_CLUSTER,
                                         KL_CLUSTER_NAME) ||
           kl_request_authorize(request, KL_ACL_CREATE, KL_RESOURCE_TOPIC, name);
}

/* Authorises a topic. Returns UNKNOWN_TOPIC_OR_PARTITION only for a missing topic with
 * a valid name, which the client may create if auto creation applies. */
static enum kl_wire_error check_name(const struct kl_request *request, struct kl_str name,
                                     bool exists)
{
    if (!kl_request_authorize(request, KL_ACL_DESCRIBE, KL_RESOURCE_TOPIC, name)) {
        return KL_WIRE_TOPIC_AUTHORIZATION_FAILED;
    }
    if (exists) {
        return KL_WIRE_NONE;
    }
    if (wants_creation(request) && !may_create(request, name)) {
        return KL_WIRE_TOPIC_AUTHORIZATION_FAILED;
    }
    return kl_topic_name_fault(name) ? KL_WIRE_INVALID_TOPIC_EXCEPTION
                                     : KL_WIRE_UNKNOWN_TOPIC_OR_PARTITION;
}

static void add_topic_by_name(struct lookup *lookup, struct kl_str name)
{
    const struct kl_topic_image *topic = kl_image_topic(lookup->image, name);
    const enum kl_wire_error error = check_name(lookup->request, name, topic != NULL);
    describe_topic(lookup, topic, add_topic(lookup, name, (struct kl_uuid){ 0 }, error));
}

/* As in Kafka, if any topic in the request has an id, all are looked up by id and the names are
 * ignored. */
static void add_listed_topics(struct lookup *lookup, bool by_id)
{
    const struct kl_metadata_request *body = lookup->request->body;
    struct kl_map seen = { 0 };
    kl_map_reserve(&seen, body->topics.count);
    KL_EACH(asked, body->topics) {
        const struct kl_bytes key =
            by_id ? KL_BYTES_OF(asked->topic_id) : kl_str_bytes(asked->name);
        if (kl_map_put(&seen, key, asked)) {
            continue;
        }
        if (!by_id) {
            add_topic_by_name(lookup, asked->name);
        } else if (!kl_uuid_is_zero(asked->topic_id)) {
            add_topic_by_id(lookup, asked->topic_id);
        }
    }
    kl_map_fini(&seen);
}

static void refuse_as_invalid(struct lookup *lookup)
{
    const struct kl_metadata_request *body = lookup->request->body;
    KL_EACH(asked, body->topics) {
        add_topic(lookup, asked->name.data ? asked->name : KL_STR(""), asked->topic_id,
                  KL_WIRE_INVALID_REQUEST);
    }
    lookup->response.error_code = KL_WIRE_INVALID_REQUEST;
    kl_request_finish(lookup->request, &lookup->response);
}

void kl_api_metadata(struct kl_request *request)
{
    const struct kl_metadata_request *body = request->body;
    struct lookup *lookup = kl_arena_alloc(request->arena, sizeof(*lookup));
    *lookup = (struct lookup){
        .request = request,
        .image = kl_request_image(request),
        .response = kl_metadata_response_defaults,
    };

    if (body->topics.is_null || (request->version == 0 && body->topics.count == 0)) {
        add_all_topics(lookup);
        finish(lookup);
        return;
    }
    bool has_id = false;
    bool lacks_name = false;
    KL_EACH(asked, body->topics) {
        has_id |= !kl_uuid_is_zero(asked->topic_id);
        lacks_name |= !asked->name.data;
    }
    if (has_id ? request->version < FIRST_VERSION_WITH_LOOKUP_BY_ID : lacks_name) {
        refuse_as_invalid(lookup);
        return;
    }
    add_listed_topics(lookup, has_id);
    if (!wants_creation(request) ||
        !kl_api_auto_create_topics(request, lookup->response.topics, on_creation_ended, lookup)) {
        finish(lookup);
    }
}
