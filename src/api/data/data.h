/* The handlers of the APIs that read, write and describe partitions, and their shared helpers.
 * Threads: the connection's loop. */
#pragma once

#include "klamm/api/request.h"
#include "klamm/replica/partition.h"
#include "klamm/replica/table.h"

void kl_api_produce(struct kl_request *request);
void kl_api_fetch(struct kl_request *request);
void kl_api_list_offsets(struct kl_request *request);
void kl_api_offset_for_leader_epoch(struct kl_request *request);
void kl_api_delete_records(struct kl_request *request);
void kl_api_describe_log_dirs(struct kl_request *request);
void kl_api_alter_replica_log_dirs(struct kl_request *request);
void kl_api_describe_producers(struct kl_request *request);

/* Returns the most partitions that a request or a fetch session may list. The limit exists because
 * each entry costs far more to process than to send. */
size_t kl_data_partition_limit(const struct kl_request *request);

/* If partition_count is over that limit, closes the connection, which consumes request, and returns
 * true. */
bool kl_data_close_if_too_many_partitions(struct kl_request *request, size_t partition_count);

/* Counts the partitions in a request: the sum of the lengths of the array field in each of
 * topics. */
#define KL_DATA_PARTITION_COUNT(topics, field) \
    __extension__({                            \
        size_t count_ = 0;                     \
        KL_EACH(topic_, topics) {              \
            count_ += topic_->field.count;     \
        }                                      \
        count_;                                \
    })

/* Authorises operation on the topic and looks it up. A failure of either is in the result's error.
 * The result is valid until the loop's current callback returns. */
struct kl_found_topic kl_data_topic(const struct kl_request *request, struct kl_str name,
                                    enum kl_acl_operation operation);

/* If the partition's log is still being opened, returns true, and calls handle with the request
 * once opening has ended. The caller must then return without ending the request. */
bool kl_data_defer_until_log_open(struct kl_request *request, struct kl_str topic, int32_t index,
                                  void (*handle)(struct kl_request *request));

/* The partition's current leader, which is sent with an error so that the client can retry without
 * a Metadata request (KIP-951). */
struct kl_leader_hint {
    int32_t leader_id; /* The id and the epoch are -1 if the leader is unknown. */
    int32_t leader_epoch;
    struct kl_str host; /* Null unless the leader is unfenced and has the request's listener. */
    int32_t port;
    struct kl_str rack;
};

/* Returns the leader hint for a partition that failed with error. The topic is found by name, or by
 * id if name is empty. The strings are valid until the loop's current callback returns. */
struct kl_leader_hint kl_data_leader_hint(const struct kl_request *request, struct kl_str name,
                                          struct kl_uuid id, int32_t index,
                                          enum kl_wire_error error);

/* Puts hint in a partition's reply, and the leader's endpoint in the response unless it is listed
 * already. api is the name in the response's generated types, such as fetch. */
#define KL_DATA_ADD_LEADER_HINT(api, arena, response, reply, hint)                        \
    do {                                                                                  \
        const struct kl_leader_hint hint_ = (hint);                                       \
        (reply)->current_leader.leader_id = hint_.leader_id;                              \
        (reply)->current_leader.leader_epoch = hint_.leader_epoch;                        \
        bool is_new_ = hint_.host.data != NULL;                                           \
        KL_EACH(listed_, (response)->node_endpoints) {                                    \
            is_new_ &= listed_->node_id != hint_.leader_id;                               \
        }                                                                                 \
        if (is_new_) {                                                                    \
            *kl_##api##_response_node_endpoint_push(arena, &(response)->node_endpoints) = \
                (struct kl_##api##_response_node_endpoint){ .node_id = hint_.leader_id,   \
                                                            .host = hint_.host,           \
                                                            .port = hint_.port,           \
                                                            .rack = hint_.rack };         \
        }                                                                                 \
    } while (0)

/* Maps KAFKA_STORAGE_ERROR to NOT_LEADER_OR_FOLLOWER, for clients too old to know that the former
 * is retriable. */
static inline int16_t kl_data_legacy_error(int16_t error)
{
    return error == KL_WIRE_KAFKA_STORAGE_ERROR ? KL_WIRE_NOT_LEADER_OR_FOLLOWER : error;
}
