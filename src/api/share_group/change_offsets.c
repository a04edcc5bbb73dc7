/* Handles AlterShareGroupOffsets and DeleteShareGroupOffsets. Each begins a change on the group's
 * shard, carries it out, and builds the response from the outcome of each partition. */
#include "klamm/base/map.h"
#include "klamm/metadata/image.h"
#include "klamm/protocol/messages/share_group_offsets.h"
#include "klamm/share/persister.h"
#include "share_group/handlers.h"

struct change {
    struct kl_share_offsets_call call;
    struct kl_request *request;
    /* Ends the request. If error is KL_WIRE_NONE, the change's requests have their outcomes. */
    void (*respond)(struct change *change, enum kl_wire_error error);
    union {
        struct kl_alter_share_group_offsets_response altered;
        struct kl_delete_share_group_offsets_response deleted;
    };
};

static void on_change_done(void *arg, enum kl_wire_error error)
{
    struct change *change = arg;
    change->respond(change, error);
}

static void on_begun(struct kl_coordinator_op *op)
{
    struct change *change = KL_CONTAINER_OF(op, struct change, call.op);
    const struct kl_request *request = change->request;
    if (op->error != KL_WIRE_NONE) {
        change->call.message = NULL;
        change->respond(change, op->error);
    } else if (change->call.error != KL_WIRE_NONE) {
        change->respond(change, change->call.error);
    } else {
        kl_share_change_run(request->services->groups, request->services->persister,
                            &change->call.change, request->arena, on_change_done, change);
    }
}

/* Returns a change with room for request_count requests. */
static struct change *new_change(struct kl_request *request, struct kl_str group_id,
                                 size_t request_count)
{
    struct change *change = KL_ARENA_NEW(request->arena, struct change);
    change->request = request;
    change->call.op = (struct kl_coordinator_op){ .done = on_begun, .may_write = true };
    change->call.change.group_id = group_id;
    change->call.change.requests.items =
        KL_ARENA_ARRAY(request->arena, struct kl_share_request, request_count);
    return change;
}

static struct kl_share_request *add_request(struct change *change, struct kl_uuid topic_id,
                                            int32_t partition)
{
    struct kl_share_requests *requests = &change->call.change.requests;
    struct kl_share_request *added = &requests->items[requests->count++];
    added->key = (struct kl_share_key){ change->call.change.group_id, topic_id, partition };
    return added;
}

/* Returns the topic if it exists and the client may read it. Otherwise sets *error. */
static const struct kl_topic_image *find_topic(const struct kl_request *request, struct kl_str name,
                                               enum kl_wire_error *error)
{
    if (!kl_request_authorize(request, KL_ACL_READ, KL_RESOURCE_TOPIC, name)) {
        *error = KL_WIRE_TOPIC_AUTHORIZATION_FAILED;
        return NULL;
    }
    const struct kl_topic_image *topic = kl_image_topic(kl_request_image(request), name);
    *error = topic ? KL_WIRE_NONE : KL_WIRE_UNKNOWN_TOPIC_OR_PARTITION;
    return topic;
}

static struct kl_str message_of(const struct kl_share_request *outcome)
{
    return outcome->message.data ? outcome->message
                                 : kl_api_share_group_message(outcome->error, NULL);
}

/* The change has a request for each partition that has no error yet, in the response's order. */
static void respond_altered(struct change *change, enum kl_wire_error error)
{
    struct kl_alter_share_group_offsets_response *response = &change->altered;
    if (error != KL_WIRE_NONE) {
        response->responses.count = 0;
        response->error_code = (int16_t)error;
    }
    response->error_message = kl_api_share_group_message(error, change->call.message);
    const struct kl_share_request *outcome = change->call.change.requests.items;
    KL_EACH(topic, response->responses) {
        KL_EACH(partition, topic->partitions) {
            if (partition->error_code == KL_WIRE_NONE) {
                partition->error_code = (int16_t)outcome->error;
                partition->error_message = message_of(outcome++);
            }
        }
    }
    kl_request_finish(change->request, response);
}

static void on_reset_epochs_stored(void *change)
{
    respond_altered(change, KL_WIRE_NONE);
}

static void complete_reset(struct change *change, enum kl_wire_error error)
{
    if (error != KL_WIRE_NONE) {
        respond_altered(change, error);
        return;
    }
    kl_persister_store_reset_epochs(change->request->services->persister,
                                    change->call.change.requests, change->request->arena,
                                    on_reset_epochs_stored, change);
}

/* Adds the partition to seen, and returns whether it was there already. */
static bool is_repeat(struct kl_map *seen, const struct kl_topic_image *topic, int32_t index,
                      struct kl_arena *arena)
{
    const struct kl_str name =
        kl_arena_format(arena, "%s:%d", kl_uuid_format(topic->id).text, index);
    return kl_map_put(seen, kl_str_bytes(name), seen) != NULL;
}

/* Adds the topic to the response, and its valid partitions to the change. */
static void list_altered(struct change *change,
                         const struct kl_alter_share_group_offsets_request_topic *asked,
                         struct kl_map *seen)
{
    struct kl_arena *arena = change->request->arena;
    enum kl_wire_error topic_error;
    const struct kl_topic_image *image =
        find_topic(change->request, asked->topic_name, &topic_error);
    struct kl_alter_share_group_offsets_response_topic *topic =
        kl_alter_share_group_offsets_response_topic_push(arena, &change->altered.responses);
    topic->topic_name = asked->topic_name;
    topic->topic_id = image ? image->id : topic->topic_id;
    KL_EACH(wanted, asked->partitions) {
        const struct kl_partition_image *found =
            image ? kl_topic_image_partition(image, wanted->partition_index) : NULL;
        enum kl_wire_error error = KL_WIRE_INVALID_REQUEST;
        const char *message = NULL;
        if (!found) {
            error = image ? KL_WIRE_UNKNOWN_TOPIC_OR_PARTITION : topic_error;
        } else if (wanted->start_offset < 0) {
            message = "The start offset is negative.";
        } else if (is_repeat(seen, image, found->index, arena)) {
            message = "The partition is listed twice.";
        } else {
            error = KL_WIRE_NONE;
            struct kl_share_request *added = add_request(change, image->id, found->index);
            added->operation = KL_SHARE_INITIALIZE;
            added->state.start_offset = wanted->start_offset;
        }
        *kl_alter_share_group_offsets_response_partition_push(arena, &topic->partitions) =
            (struct kl_alter_share_group_offsets_response_partition){
                wanted->partition_index, (int16_t)error, kl_api_share_group_message(error, message)
            };
    }
}

void kl_api_alter_share_group_offsets(struct kl_request *request)
{
    const struct kl_alter_share_group_offsets_request *body = request->body;
    size_t partition_count = 0;
    KL_EACH(topic, body->topics) {
        partition_count += topic->partitions.count;
    }
    struct change *change = new_change(request, body->group_id, partition_count);
    change->call.op.run = kl_group_share_alter_offsets;
    change->respond = complete_reset;
    const enum kl_wire_error error = kl_api_check_share_group(request, KL_ACL_READ, body->group_id);
    if (error != KL_WIRE_NONE) {
        respond_altered(change, error);
        return;
    }
    struct kl_map seen = { 0 };
    KL_EACH(topic, body->topics) {
        list_altered(change, topic, &seen);
    }
    kl_map_fini(&seen);
    kl_api_submit_to_group(request, body->group_id, &change->call.op);
}

/* A topic for which the change has no requests had no offsets. */
static void respond_deleted(struct change *change, enum kl_wire_error error)
{
    struct kl_delete_share_group_offsets_response *response = &change->deleted;
    response->error_message = kl_api_share_group_message(error, change->call.message);
    if (error != KL_WIRE_NONE) {
        response->responses.count = 0;
        response->error_code = (int16_t)error;
        kl_request_finish(change->request, response);
        return;
    }
    struct kl_map outcomes = { 0 }; /* By topic id, a failed request if there is one. */
    KL_EACH(outcome, change->call.change.requests) {
        const struct kl_bytes key = KL_BYTES_OF(outcome->key.topic_id);
        if (outcome->error != KL_WIRE_NONE || !kl_map_get(&outcomes, key)) {
            kl_map_put(&outcomes, key, outcome);
        }
    }
    KL_EACH(topic, response->responses) {
        const struct kl_share_request *outcome =
            kl_map_get(&outcomes, KL_BYTES_OF(topic->topic_id));
        if (outcome) {
            topic->error_code = (int16_t)outcome->error;
            topic->error_message = message_of(outcome);
        } else if (topic->error_code == KL_WIRE_NONE) {
            topic->topic_id = (struct kl_uuid){ 0 };
            topic->error_code = KL_WIRE_UNKNOWN_TOPIC_OR_PARTITION;
            topic->error_message = KL_STR("The group has no offsets for the topic.");
        }
    }
    kl_map_fini(&outcomes);
    kl_request_finish(change->request, response);
}

void kl_api_delete_share_group_offsets(struct kl_request *request)
{
    const struct kl_delete_share_group_offsets_request *body = request->body;
    struct change *change = new_change(request, body->group_id, body->topics.count);
    change->call.op.run = kl_group_share_delete_offsets;
    change->respond = respond_deleted;
    enum kl_wire_error error = kl_api_check_share_group(request, KL_ACL_DELETE, body->group_id);
    if (error != KL_WIRE_NONE) {
        respond_deleted(change, error);
        return;
    }
    KL_EACH(asked, body->topics) {
        const struct kl_topic_image *image = find_topic(request, asked->topic_name, &error);
        struct kl_delete_share_group_offsets_response_topic *topic =
            kl_delete_share_group_offsets_response_topic_push(request->arena,
                                                              &change->deleted.responses);
        topic->topic_name = asked->topic_name;
        topic->error_code = (int16_t)error;
        topic->error_message = kl_api_share_group_message(error, NULL);
        if (image) {
            topic->topic_id = image->id;
            add_request(change, image->id, 0);
        }
    }
    kl_api_submit_to_group(request, body->group_id, &change->call.op);
}
