/* Handles FindCoordinator, and creates the coordinator's internal topic if it does not exist
 * yet. */
#include "klamm/protocol/messages/find_coordinator.h"
#include "handlers.h"
#include "klamm/group/group_coordinator.h"
#include "klamm/metadata/image.h"
#include "klamm/replica/replica_manager.h"
#include "klamm/share/share_coordinator.h"
#include "klamm/txn/txn_coordinator.h"

enum key_type {
    KEY_GROUP,
    KEY_TRANSACTION,
    KEY_SHARE,
};

/* A FindCoordinator request in progress. The coordinator is looked up at the end, for each answer
 * that has no error by then. */
struct search {
    struct kl_request *request;
    struct kl_coordinator *coordinator; /* NULL if the key type is not supported. */
    struct kl_find_coordinator_response_coordinator_array answers;
};

static struct kl_coordinator *coordinator_for(const struct kl_request *request, int8_t key_type)
{
    if (key_type == KEY_TRANSACTION) {
        return kl_txn_coordinator_runtime(request->services->txns);
    }
    if (key_type == KEY_SHARE && request->version >= 6) {
        return kl_share_coordinator_runtime(request->services->share_coordinator);
    }
    return key_type == KEY_GROUP ? kl_group_coordinator_runtime(request->services->groups) : NULL;
}

static void refuse(struct kl_find_coordinator_response_coordinator *answer,
                   enum kl_wire_error error, const char *message)
{
    answer->error_code = (int16_t)error;
    answer->error_message = kl_str_from(message ? message : kl_wire_error_message(error));
}

static void check_key(const struct search *search, int8_t key_type,
                      struct kl_find_coordinator_response_coordinator *answer)
{
    const struct kl_request *request = search->request;
    struct kl_share_key share_key;
    if (key_type == KEY_GROUP &&
        !kl_request_authorize(request, KL_ACL_DESCRIBE, KL_RESOURCE_GROUP, answer->key)) {
        refuse(answer, KL_WIRE_GROUP_AUTHORIZATION_FAILED, NULL);
    } else if (key_type == KEY_TRANSACTION &&
               !kl_request_authorize(request, KL_ACL_DESCRIBE, KL_RESOURCE_TRANSACTIONAL_ID,
                                     answer->key)) {
        refuse(answer, KL_WIRE_TRANSACTIONAL_ID_AUTHORIZATION_FAILED, NULL);
    } else if (key_type == KEY_SHARE && request->version >= 6 &&
               !kl_request_authorize_cluster(request, KL_ACL_CLUSTER_ACTION)) {
        refuse(answer, KL_WIRE_CLUSTER_AUTHORIZATION_FAILED, NULL);
    } else if (!search->coordinator) {
        refuse(answer, KL_WIRE_INVALID_REQUEST,
               "This broker has no coordinator for that type of key.");
    } else if (key_type == KEY_SHARE && !kl_share_key_parse(answer->key, &share_key)) {
        refuse(answer, KL_WIRE_INVALID_REQUEST,
               "The key of a share-partition has the form group:topicId:partition.");
    }
}

static int32_t index_of(const struct kl_topic_image *topic, struct kl_str key)
{
    return kl_coordinator_hash(key, (int32_t)topic->partitions.count);
}

static void locate(const struct search *search, const struct kl_image *image,
                   struct kl_find_coordinator_response_coordinator *answer)
{
    const struct kl_topic_image *topic = kl_coordinator_topic(search->coordinator, image);
    if (!topic) {
        refuse(answer, KL_WIRE_COORDINATOR_NOT_AVAILABLE,
               "The coordinator's topic could not be created yet; the broker's log says why.");
        return;
    }
    const struct kl_partition_image *partition =
        kl_topic_image_partition(topic, index_of(topic, answer->key));
    const struct kl_node_image *leader =
        partition ? kl_image_broker(image, partition->leader) : NULL;
    const struct kl_node_endpoint *endpoint =
        leader && !leader->fenced ? kl_node_image_endpoint(leader, search->request->listener)
                                  : NULL;
    if (!endpoint) {
        refuse(answer, KL_WIRE_COORDINATOR_NOT_AVAILABLE, NULL);
        return;
    }
    answer->node_id = leader->id;
    answer->host = endpoint->host;
    answer->port = endpoint->port;
}

/* Returns true if the request has a single key, and this broker's replica of that key's coordinator
 * partition is cut off from the controller and the other replicas. The answer may be stale. As with
 * Metadata, the client would keep asking this broker unless the connection is closed. */
static bool should_redirect_by_closing(const struct search *search, const struct kl_image *image)
{
    if (search->answers.count != 1 || search->answers.items->error_code != KL_WIRE_NONE) {
        return false;
    }
    const struct kl_topic_image *topic = kl_coordinator_topic(search->coordinator, image);
    struct kl_partition *hosted =
        topic ? kl_replica_manager_find_by_id(search->request->services->replicas, topic->id,
                                              index_of(topic, search->answers.items->key), NULL)
              : NULL;
    return hosted && kl_partition_state(hosted).is_cut_off;
}

static void reply(void *arg)
{
    const struct search *search = arg;
    const struct kl_image *image = kl_request_image(search->request);
    if (should_redirect_by_closing(search, image)) {
        kl_request_close_connection(search->request,
                                    "this broker is cut off, so the client should ask another");
        return;
    }
    KL_EACH(answer, search->answers) {
        if (answer->error_code == KL_WIRE_NONE) {
            locate(search, image, answer);
        }
    }
    struct kl_find_coordinator_response response = kl_find_coordinator_response_defaults;
    if (search->request->version >= 4) {
        response.coordinators = search->answers;
    } else {
        const struct kl_find_coordinator_response_coordinator *only = search->answers.items;
        response.error_code = only->error_code;
        response.error_message = only->error_message;
        response.node_id = only->node_id;
        response.host = only->host;
        response.port = only->port;
    }
    kl_request_finish(search->request, &response);
}

void kl_api_find_coordinator(struct kl_request *request)
{
    const struct kl_find_coordinator_request *body = request->body;
    const bool is_batched = request->version >= 4;
    struct search *search = KL_ARENA_NEW(request->arena, struct search);
    search->request = request;
    search->coordinator = coordinator_for(request, body->key_type);
    search->answers = kl_find_coordinator_response_coordinator_array(
        request->arena, is_batched ? body->coordinator_keys.count : 1);

    bool needs_topic = false;
    for (size_t i = 0; i < search->answers.count; i++) {
        struct kl_find_coordinator_response_coordinator *answer = &search->answers.items[i];
        answer->key = is_batched ? body->coordinator_keys.items[i] : body->key;
        answer->node_id = -1;
        answer->port = -1;
        check_key(search, body->key_type, answer);
        needs_topic = needs_topic || answer->error_code == KL_WIRE_NONE;
    }
    if (needs_topic && !kl_coordinator_topic(search->coordinator, kl_request_image(request))) {
        kl_coordinator_create_topic(search->coordinator, reply, search);
    } else {
        reply(search);
    }
}
