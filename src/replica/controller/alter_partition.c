/* Builds AlterPartition requests, and matches each partition in a response to its proposal. */
#include "controller/alter_partition.h"

#include "klamm/base/logging.h"
#include "klamm/protocol/messages/alter_partition.h"
#include "partition/isr_proposal.h"

KL_METRIC(failures, "klamm_isr_change_failures_total", KL_COUNTER,
          .help = "Proposed ISR changes that the controller refused or did not answer.");

static const void *build(struct kl_replica_manager *replicas,
                         struct kl_partition *const *partitions, size_t count,
                         struct kl_arena *arena)
{
    struct kl_alter_partition_request *request =
        kl_message_new(&kl_alter_partition_schema.request, arena);
    request->broker_id = replicas->node_id;
    request->broker_epoch = kl_cluster_broker_epoch(replicas->options.cluster);
    for (size_t i = 0; i < count; i++) {
        kl_partition_add_isr_proposal(partitions[i], request, arena);
    }
    return request->topics.count > 0 ? request : NULL;
}

/* The search starts at the request's position, because the controller normally keeps the order,
 * although the protocol does not require it. */
static const struct kl_alter_partition_response_partition *
find_answer(const struct kl_alter_partition_response_topic *topic, size_t position, int32_t index)
{
    for (size_t i = 0; topic && i < topic->partitions.count; i++) {
        const struct kl_alter_partition_response_partition *answer =
            &topic->partitions.items[(position + i) % topic->partitions.count];
        if (answer->partition_index == index) {
            return answer;
        }
    }
    return NULL;
}

static const struct kl_alter_partition_response_topic *
find_topic(const struct kl_alter_partition_response *response, size_t position, struct kl_uuid id)
{
    for (size_t i = 0; response && i < response->topics.count; i++) {
        const struct kl_alter_partition_response_topic *topic =
            &response->topics.items[(position + i) % response->topics.count];
        if (kl_uuid_equal(topic->topic_id, id)) {
            return topic;
        }
    }
    return NULL;
}

static bool handle_partition_response(struct kl_partition *partition,
                                      const struct kl_alter_partition_request_partition *sent_isr,
                                      const struct kl_alter_partition_response_partition *answer)
{
    const bool succeeded = answer && answer->error_code == KL_WIRE_NONE;
    if (!succeeded) {
        kl_metric_add(&failures, 1);
        KL_DEBUG(REPLICA, "%s-%d: the ISR was not changed: %s", partition->topic.data,
                 partition->index, answer ? kl_wire_error_name(answer->error_code) : "no answer");
    }
    kl_partition_complete_isr_proposal(partition, sent_isr, answer);
    return succeeded;
}

static bool handle_response(struct kl_replica_manager *replicas, const void *sent,
                            const void *received)
{
    const struct kl_alter_partition_request *request = sent;
    const struct kl_alter_partition_response *response = received;
    if (response && response->error_code != KL_WIRE_NONE) {
        KL_LOG_LIMITED(REPLICA, WARN, "the controller refused to change any ISR: %s",
                       kl_wire_error_name(response->error_code));
        response = NULL;
    }
    bool succeeded = true;
    for (size_t t = 0; t < request->topics.count; t++) {
        const struct kl_alter_partition_request_topic *topic = &request->topics.items[t];
        const struct kl_alter_partition_response_topic *answers =
            find_topic(response, t, topic->topic_id);
        for (size_t p = 0; p < topic->partitions.count; p++) {
            const struct kl_alter_partition_request_partition *sent_isr =
                &topic->partitions.items[p];
            struct kl_partition *partition = kl_replica_manager_find_by_id(
                replicas, topic->topic_id, sent_isr->partition_index, NULL);
            if (partition) {
                succeeded &= handle_partition_response(
                    partition, sent_isr, find_answer(answers, p, sent_isr->partition_index));
            }
        }
    }
    return succeeded;
}

const struct kl_request_batch_kind kl_alter_partition_batch_kind = {
    .schema = &kl_alter_partition_schema,
    .build = build,
    .handle_response = handle_response,
};
