/* Handles AlterPartition, with which a partition's leader asks to shrink or expand the ISR
 * (KIP-497). */
#include "klamm/protocol/messages/alter_partition.h"

#include "brokers/broker_heartbeat.h"
#include "klamm/controller/decisions.h"
#include "partitions/broker_ids.h"
#include "partitions/leader_election.h"

static struct kl_broker_ids
proposed_isr(struct kl_arena *arena, const struct kl_alter_partition_request_partition *requested)
{
    if (requested->new_isr_with_epochs.count == 0) {
        return kl_broker_ids_of(requested->new_isr);
    }
    const struct kl_i32_array ids = kl_i32_array(arena, requested->new_isr_with_epochs.count);
    for (size_t i = 0; i < ids.count; i++) {
        ids.items[i] = requested->new_isr_with_epochs.items[i].broker_id;
    }
    return kl_broker_ids_of(ids);
}

static enum kl_wire_error check_epochs(int32_t sender, const struct kl_partition_image *partition,
                                       const struct kl_alter_partition_request_partition *requested)
{
    /* If the leader has a higher epoch than this controller, a newer controller exists. */
    if (requested->leader_epoch > partition->leader_epoch ||
        requested->partition_epoch > partition->partition_epoch) {
        return KL_WIRE_NOT_CONTROLLER;
    }
    if (requested->leader_epoch < partition->leader_epoch) {
        return KL_WIRE_FENCED_LEADER_EPOCH;
    }
    if (sender != partition->leader) {
        return KL_WIRE_INVALID_REQUEST;
    }
    return requested->partition_epoch < partition->partition_epoch ? KL_WIRE_INVALID_UPDATE_VERSION
                                                                   : KL_WIRE_NONE;
}

static bool is_valid_isr(struct kl_arena *arena, const struct kl_partition_image *partition,
                         struct kl_broker_ids isr, int8_t recovery)
{
    /* The counts are equal only if every ISR member is a replica and none is repeated. */
    if (kl_ids_intersect(arena, partition->replicas, isr).count != isr.count ||
        !kl_broker_ids_contain(isr, partition->leader)) {
        return false;
    }
    if (recovery == KL_LEADER_RECOVERING) {
        return isr.count == 1 && partition->leader_recovery == KL_LEADER_RECOVERING;
    }
    return recovery == KL_LEADER_RECOVERED;
}

/* Whether every proposed ISR member is active and has its replica in an online directory. Its
 * broker epoch must match too. Otherwise the leader saw an earlier process catch up, and the broker
 * may since have restarted with an empty disk (KIP-903). */
static bool is_eligible(const struct kl_image *image, const struct kl_partition_image *partition,
                        struct kl_broker_ids isr,
                        const struct kl_alter_partition_request_partition *requested)
{
    for (size_t i = 0; i < isr.count; i++) {
        const struct kl_node_image *broker = kl_image_broker(image, isr.items[i]);
        const int64_t epoch = requested->new_isr_with_epochs.count > 0
                                  ? requested->new_isr_with_epochs.items[i].broker_epoch
                                  : -1;
        if (!kl_broker_is_active(broker) || (epoch != -1 && epoch != broker->epoch) ||
            !kl_broker_has_online_directory(broker,
                                            kl_partition_image_directory(partition, broker->id))) {
            return false;
        }
    }
    return true;
}

static enum kl_wire_error alter(struct kl_operation *op, int32_t sender, struct kl_uuid topic_id,
                                const struct kl_alter_partition_request_partition *requested,
                                struct kl_alter_partition_response_partition *result)
{
    const struct kl_topic_image *topic = kl_image_topic_by_id(op->image, topic_id);
    const struct kl_partition_image *partition =
        topic ? kl_topic_image_partition(topic, requested->partition_index) : NULL;
    if (!partition) {
        return topic ? KL_WIRE_UNKNOWN_TOPIC_OR_PARTITION : KL_WIRE_UNKNOWN_TOPIC_ID;
    }
    const enum kl_wire_error error = check_epochs(sender, partition, requested);
    if (error) {
        return error;
    }
    const struct kl_broker_ids isr = proposed_isr(op->arena, requested);
    if (!is_valid_isr(op->arena, partition, isr, requested->leader_recovery_state)) {
        return KL_WIRE_INVALID_REQUEST;
    }
    if (!is_eligible(op->image, partition, isr, requested)) {
        return KL_WIRE_INELIGIBLE_REPLICA;
    }

    const struct kl_election_policy policy = kl_election_policy_of(op, op->image, topic->name);
    struct kl_partition_update update =
        kl_partition_update_empty(op->image, &policy, topic, partition);
    update.isr = isr;
    update.leader_recovery = (enum kl_leader_recovery)requested->leader_recovery_state;
    kl_partition_update_emit(op, &update);
    kl_operation_refresh(op);

    /* The leader may have changed: the new ISR can complete a reassignment, or add a replica in the
     * preferred rack. */
    partition = kl_topic_image_partition(kl_image_topic_by_id(op->image, topic_id),
                                         requested->partition_index);
    if (partition->leader != sender) {
        return KL_WIRE_NEW_LEADER_ELECTED;
    }
    result->leader_id = partition->leader;
    result->leader_epoch = partition->leader_epoch;
    result->partition_epoch = partition->partition_epoch;
    result->leader_recovery_state = (int8_t)partition->leader_recovery;
    result->isr = kl_broker_ids_array(kl_ids_copy(op->arena, partition->isr));
    return KL_WIRE_NONE;
}

static struct kl_api_error decide(struct kl_operation *op, const void *message, void *response)
{
    const struct kl_alter_partition_request *request = message;
    struct kl_alter_partition_response *reply = response;
    if (!kl_find_broker_with_epoch(op, request->broker_id, request->broker_epoch)) {
        return kl_api_error_of(KL_WIRE_STALE_BROKER_EPOCH);
    }
    KL_EACH(topic, request->topics) {
        struct kl_alter_partition_response_topic *results =
            kl_alter_partition_response_topic_push(op->arena, &reply->topics);
        results->topic_id = topic->topic_id;
        KL_EACH(requested, topic->partitions) {
            struct kl_alter_partition_response_partition *result =
                kl_alter_partition_response_partition_push(op->arena, &results->partitions);
            result->partition_index = requested->partition_index;
            result->error_code =
                (int16_t)alter(op, request->broker_id, topic->topic_id, requested, result);
        }
    }
    return KL_SUCCESS;
}

KL_DEFINE_REFUSE(refuse, struct kl_alter_partition_response)

const struct kl_decision kl_decide_alter_partition = {
    .api = &kl_alter_partition_schema,
    .cluster_operation = KL_ACL_CLUSTER_ACTION,
    .may_span_batches = true,
    .decide = decide,
    .refuse = refuse,
};
