/* The requests that read, write and describe partitions.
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

/* How many partitions a request, or a fetch session, may list. Each mention costs far more memory
 * and time than it takes on the wire. */
size_t kl_data_partition_limit(const struct kl_request *request);

/* If the request lists more, ends it and returns true. */
bool kl_data_close_if_too_many_partitions(struct kl_request *request, size_t partition_count);

/* For that count: the total length of one array field over the items of topics. */
#define KL_DATA_PARTITION_COUNT(topics, field) \
    __extension__({                            \
        size_t count_ = 0;                     \
        KL_EACH(topic_, topics) {              \
            count_ += topic_->field.count;     \
        }                                      \
        count_;                                \
    })

/* Finds the topic, unless the client may not do that to it. Good until the loop's current callback
 * returns. */
struct kl_found_topic kl_data_topic(const struct kl_request *request, struct kl_str name,
                                    enum kl_acl_operation operation);

/* If the partition's log is still opening, returns true and runs handle again once it is open. */
bool kl_data_defer_until_log_open(struct kl_request *request, struct kl_str topic, int32_t index,
                                  void (*handle)(struct kl_request *request));

/* Where a client that was refused should go instead (KIP-951). */
struct kl_leader_hint {
    int32_t leader_id; /* Both are -1 if there is nothing to say. */
    int32_t leader_epoch;
    struct kl_str host; /* Null unless the leader is live and has the request's listener. */
    int32_t port;
    struct kl_str rack;
};

/* For a refusal with error, of the topic with this name, or else with this id. The text is good
 * until the loop's current callback returns. */
struct kl_leader_hint kl_data_leader_hint(const struct kl_request *request, struct kl_str name,
                                          struct kl_uuid id, int32_t index,
                                          enum kl_wire_error error);

/* Clients that are too old to know KAFKA_STORAGE_ERROR would not retry it. */
static inline int16_t kl_data_legacy_error(int16_t error)
{
    return error == KL_WIRE_KAFKA_STORAGE_ERROR ? KL_WIRE_NOT_LEADER_OR_FOLLOWER : error;
}
