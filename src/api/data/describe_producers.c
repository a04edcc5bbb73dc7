/* Handles DescribeProducers (KIP-664). */
#include "klamm/protocol/messages/describe_producers.h"

#include "data.h"
#include "klamm/log/producers.h"
#include "klamm/protocol/topic_name.h"
#include "request_memory.h"

static void describe(const struct kl_found_topic *topic, int32_t index,
                     struct kl_describe_producers_response_partition *reply, struct kl_arena *arena)
{
    const struct kl_partition_access access = { .leader_epoch = -1 };
    enum kl_wire_error error = KL_WIRE_NONE;
    struct kl_partition *partition = kl_found_partition(topic, index, &error);
    struct kl_log *log = partition ? kl_partition_log(partition, access, &error) : NULL;
    reply->partition_index = index;
    reply->error_code = error;
    if (!log) {
        return;
    }
    const struct kl_producer_infos producers = kl_log_describe_producers(log, arena);
    reply->active_producers = kl_describe_producers_response_producer_array(arena, producers.count);
    for (size_t i = 0; i < producers.count; i++) {
        const struct kl_producer_info *info = &producers.items[i];
        reply->active_producers.items[i] = (struct kl_describe_producers_response_producer){
            .producer_id = info->producer_id,
            .producer_epoch = info->producer_epoch,
            .last_sequence = info->last_sequence,
            .last_timestamp = info->last_timestamp,
            .coordinator_epoch = info->coordinator_epoch,
            .current_txn_start_offset = info->txn_first_offset,
        };
    }
}

static struct kl_found_topic find_topic(const struct kl_request *request, struct kl_str name)
{
    if (kl_topic_name_fault(name)) {
        return (struct kl_found_topic){ .error = KL_WIRE_INVALID_TOPIC_EXCEPTION };
    }
    return kl_data_topic(request, name, KL_ACL_READ);
}

void kl_api_describe_producers(struct kl_request *request)
{
    const struct kl_describe_producers_request *body = request->body;
    if (kl_data_close_if_too_many_partitions(
            request, KL_DATA_PARTITION_COUNT(body->topics, partition_indexes))) {
        return;
    }
    KL_EACH(wanted, body->topics) {
        KL_EACH(index, wanted->partition_indexes) {
            if (kl_data_defer_until_log_open(request, wanted->name, *index,
                                             kl_api_describe_producers)) {
                return;
            }
        }
    }
    struct kl_describe_producers_response response = kl_describe_producers_response_defaults;
    KL_EACH(wanted, body->topics) {
        const struct kl_found_topic topic = find_topic(request, wanted->name);
        struct kl_describe_producers_response_topic *reply =
            kl_describe_producers_response_topic_push(request->arena, &response.topics);
        reply->name = wanted->name;
        KL_EACH(index, wanted->partition_indexes) {
            struct kl_describe_producers_response_partition *partition =
                kl_describe_producers_response_partition_push(request->arena, &reply->partitions);
            /* The response needs a size limit, because a request can repeat a partition, and each
             * repeat lists all its producers. */
            if (!kl_request_response_is_full(request)) {
                describe(&topic, *index, partition, request->arena);
            } else {
                partition->partition_index = *index;
                partition->error_code = KL_WIRE_INVALID_REQUEST;
                partition->error_message =
                    KL_STR("The response would list too many producers; ask for fewer partitions.");
            }
        }
    }
    kl_request_finish(request, &response);
}
