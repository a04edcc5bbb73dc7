/* Handles OffsetForLeaderEpoch, with which followers and consumers detect log truncation (KIP-101,
 * KIP-320). */
#include "klamm/protocol/messages/offset_for_leader_epoch.h"

#include "data.h"
#include "klamm/log/log.h"
#include "klamm/replica/replica_manager.h"

static void answer(const struct kl_found_topic *topic,
                   const struct kl_offset_for_leader_epoch_request_partition *query,
                   struct kl_offset_for_leader_epoch_response_partition *reply)
{
    const struct kl_partition_access access = { query->current_leader_epoch, .needs_leader = true };
    enum kl_wire_error error = KL_WIRE_NONE;
    struct kl_partition *partition = kl_found_partition(topic, query->partition, &error);
    struct kl_log *log = partition ? kl_partition_log(partition, access, &error) : NULL;
    reply->partition = query->partition;
    reply->error_code = error;
    if (log) {
        const struct kl_epoch_offset end = kl_log_epoch_end(log, query->leader_epoch);
        reply->leader_epoch = end.epoch;
        reply->end_offset = end.offset;
    }
}

void kl_api_offset_for_leader_epoch(struct kl_request *request)
{
    const struct kl_offset_for_leader_epoch_request *body = request->body;
    if (kl_data_close_if_too_many_partitions(request,
                                             KL_DATA_PARTITION_COUNT(body->topics, partitions))) {
        return;
    }
    KL_EACH(wanted, body->topics) {
        KL_EACH(query, wanted->partitions) {
            if (kl_data_defer_until_log_open(request, wanted->topic, query->partition,
                                             kl_api_offset_for_leader_epoch)) {
                return;
            }
        }
    }
    const bool is_broker = kl_request_authorize_unlogged(request, KL_ACL_CLUSTER_ACTION,
                                                         KL_RESOURCE_CLUSTER, KL_CLUSTER_NAME);
    const struct kl_replica_table *table = kl_replica_manager_table(request->services->replicas);
    struct kl_offset_for_leader_epoch_response response =
        kl_offset_for_leader_epoch_response_defaults;

    KL_EACH(wanted, body->topics) {
        const struct kl_found_topic topic =
            is_broker ? kl_table_topic(table, wanted->topic)
                      : kl_data_topic(request, wanted->topic, KL_ACL_DESCRIBE);
        struct kl_offset_for_leader_epoch_response_topic *reply =
            kl_offset_for_leader_epoch_response_topic_push(request->arena, &response.topics);
        reply->topic = wanted->topic;
        reply->partitions = kl_offset_for_leader_epoch_response_partition_array(
            request->arena, wanted->partitions.count);
        for (size_t i = 0; i < wanted->partitions.count; i++) {
            answer(&topic, &wanted->partitions.items[i], &reply->partitions.items[i]);
        }
    }
    kl_request_finish(request, &response);
}
