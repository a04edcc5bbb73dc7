/* Converts between struct kl_share_request and the messages of APIs 83 to 87.
 *
 * All ten messages list topics and their partitions, and differ only in which fields of struct
 * kl_share_state a partition has. Apart from the batches, those fields have the same names in the
 * messages. So one macro for each message copies them in either direction, and DEFINE_API supplies
 * the rest. */
#include "klamm/share/state_apis.h"

#include "klamm/protocol/messages/share_group_state.h"
#include "state_batches.h"

#define NO_FIELDS(to, from, to_batches, from_batches) (void)(to)

#define INITIALIZE_REQUEST_FIELDS(to, from, to_batches, from_batches) \
    (to)->state_epoch = (from)->state_epoch;                          \
    (to)->start_offset = (from)->start_offset

#define READ_REQUEST_FIELDS(to, from, to_batches, from_batches) \
    (to)->leader_epoch = (from)->leader_epoch

#define SUMMARY_FIELDS(to, from, to_batches, from_batches)         \
    INITIALIZE_REQUEST_FIELDS(to, from, to_batches, from_batches); \
    READ_REQUEST_FIELDS(to, from, to_batches, from_batches);       \
    (to)->delivery_complete_count = (from)->delivery_complete_count

#define WRITE_REQUEST_FIELDS(to, from, to_batches, from_batches) \
    SUMMARY_FIELDS(to, from, to_batches, from_batches);          \
    KL_COPY_STATE_BATCHES((to)->to_batches, (from)->from_batches, arena)

#define READ_RESPONSE_FIELDS(to, from, to_batches, from_batches)   \
    INITIALIZE_REQUEST_FIELDS(to, from, to_batches, from_batches); \
    KL_COPY_STATE_BATCHES((to)->to_batches, (from)->from_batches, arena)

/* Defines NAME_add, which adds the key's partition to the topics of the message NAME, and
 * NAME_allocate, which returns one request for each partition of such a message. */
#define DEFINE_MESSAGE(name)                                                                      \
    static struct kl_##name##_partition *name##_add(struct kl_##name##_topic_array *topics,       \
                                                    const struct kl_share_key *key,               \
                                                    struct kl_arena *arena)                       \
    {                                                                                             \
        if (topics->count == 0 ||                                                                 \
            !kl_uuid_equal(topics->items[topics->count - 1].topic_id, key->topic_id)) {           \
            kl_##name##_topic_push(arena, topics)->topic_id = key->topic_id;                      \
        }                                                                                         \
        struct kl_##name##_partition *partition =                                                 \
            kl_##name##_partition_push(arena, &topics->items[topics->count - 1].partitions);      \
        partition->partition = key->partition;                                                    \
        return partition;                                                                         \
    }                                                                                             \
    static struct kl_share_requests name##_allocate(struct kl_##name##_topic_array topics,        \
                                                    struct kl_arena *arena)                       \
    {                                                                                             \
        size_t count = 0;                                                                         \
        KL_EACH(topic, topics) {                                                                  \
            count += topic->partitions.count;                                                     \
        }                                                                                         \
        return (struct kl_share_requests){ KL_ARENA_ARRAY(arena, struct kl_share_request, count), \
                                           count };                                               \
    }

static struct kl_share_request blank(enum kl_share_operation operation, struct kl_str group_id,
                                     struct kl_uuid topic_id, int32_t partition)
{
    return (struct kl_share_request){
        .operation = operation,
        .key = { group_id, topic_id, partition },
        .state.delivery_complete_count = -1,
    };
}

/* Defines the four functions of struct kl_share_state_api. */
#define DEFINE_API(api, operation, request_fields, response_fields)                               \
    DEFINE_MESSAGE(api##_request)                                                                 \
    DEFINE_MESSAGE(api##_response)                                                                \
    static void *api##_build_request(struct kl_share_requests requests, struct kl_arena *arena)   \
    {                                                                                             \
        struct kl_##api##_request *body = kl_message_new(&kl_##api##_schema.request, arena);      \
        body->group_id = requests.items->key.group_id;                                            \
        KL_EACH(request, requests) {                                                              \
            struct kl_##api##_request_partition *partition =                                      \
                api##_request_add(&body->topics, &request->key, arena);                           \
            request_fields(partition, &request->state, state_batches, batches);                   \
        }                                                                                         \
        return body;                                                                              \
    }                                                                                             \
    static struct kl_share_requests api##_parse_request(const void *message,                      \
                                                        struct kl_arena *arena)                   \
    {                                                                                             \
        const struct kl_##api##_request *body = message;                                          \
        const struct kl_share_requests requests = api##_request_allocate(body->topics, arena);    \
        struct kl_share_request *request = requests.items;                                        \
        KL_EACH(topic, body->topics) {                                                            \
            KL_EACH(partition, topic->partitions) {                                               \
                *request =                                                                        \
                    blank((operation), body->group_id, topic->topic_id, partition->partition);    \
                request_fields(&request->state, partition, batches, state_batches);               \
                request++;                                                                        \
            }                                                                                     \
        }                                                                                         \
        return requests;                                                                          \
    }                                                                                             \
    static void *api##_build_response(struct kl_share_requests requests, struct kl_arena *arena)  \
    {                                                                                             \
        struct kl_##api##_response *body = kl_message_new(&kl_##api##_schema.response, arena);    \
        KL_EACH(request, requests) {                                                              \
            struct kl_##api##_response_partition *partition =                                     \
                api##_response_add(&body->results, &request->key, arena);                         \
            partition->error_code = (int16_t)request->error;                                      \
            partition->error_message = request->message;                                          \
            if (request->error == KL_WIRE_NONE) {                                                 \
                response_fields(partition, &request->state, state_batches, batches);              \
            }                                                                                     \
        }                                                                                         \
        return body;                                                                              \
    }                                                                                             \
    static struct kl_share_requests api##_parse_response(const void *message,                     \
                                                         struct kl_arena *arena)                  \
    {                                                                                             \
        const struct kl_##api##_response *body = message;                                         \
        const struct kl_share_requests results = api##_response_allocate(body->results, arena);   \
        struct kl_share_request *result = results.items;                                          \
        KL_EACH(topic, body->results) {                                                           \
            KL_EACH(partition, topic->partitions) {                                               \
                *result = blank((operation), KL_STR_NULL, topic->topic_id, partition->partition); \
                result->error = partition->error_code;                                            \
                result->message = partition->error_message;                                       \
                response_fields(&result->state, partition, batches, state_batches);               \
                result++;                                                                         \
            }                                                                                     \
        }                                                                                         \
        return results;                                                                           \
    }

DEFINE_API(initialize_share_group_state, KL_SHARE_INITIALIZE, INITIALIZE_REQUEST_FIELDS, NO_FIELDS)
DEFINE_API(read_share_group_state, KL_SHARE_READ, READ_REQUEST_FIELDS, READ_RESPONSE_FIELDS)
DEFINE_API(write_share_group_state, KL_SHARE_WRITE, WRITE_REQUEST_FIELDS, NO_FIELDS)
DEFINE_API(delete_share_group_state, KL_SHARE_DELETE, NO_FIELDS, NO_FIELDS)
DEFINE_API(read_share_group_state_summary, KL_SHARE_READ_SUMMARY, READ_REQUEST_FIELDS,
           SUMMARY_FIELDS)

#define API(api)                                                                      \
    {                                                                                 \
        .schema = &kl_##api##_schema, .build_request = api##_build_request,           \
        .parse_request = api##_parse_request, .build_response = api##_build_response, \
        .parse_response = api##_parse_response,                                       \
    }

const struct kl_share_state_api kl_share_state_apis[KL_SHARE_OPERATION_COUNT] = {
    [KL_SHARE_INITIALIZE] = API(initialize_share_group_state),
    [KL_SHARE_READ] = API(read_share_group_state),
    [KL_SHARE_WRITE] = API(write_share_group_state),
    [KL_SHARE_DELETE] = API(delete_share_group_state),
    [KL_SHARE_READ_SUMMARY] = API(read_share_group_state_summary),
};
