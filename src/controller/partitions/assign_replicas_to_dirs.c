/* Handles AssignReplicasToDirs, with which a broker reports which log directory holds each of its
 * replicas (KIP-858). */
#include "klamm/protocol/messages/assign_replicas_to_dirs.h"
#include "brokers/broker_heartbeat.h"
#include "klamm/controller/decisions.h"
#include "klamm/metadata/features.h"
#include "partitions/leader_election.h"

/* Runs a second update of the partition. The update that marks a replica's data as lost cannot also
 * elect that replica, but a topic that allows unclean elections may need it as leader. */
static void elect_if_needed(struct kl_operation *op, struct kl_uuid topic_id, int32_t index)
{
    kl_operation_refresh(op);
    const struct kl_topic_image *topic = kl_image_topic_by_id(op->image, topic_id);
    const struct kl_election_policy policy = kl_election_policy_of(op, op->image, topic->name);
    const struct kl_partition_update update = kl_partition_update_empty(
        op->image, &policy, topic, kl_topic_image_partition(topic, index));
    kl_partition_update_emit(op, &update);
}

static enum kl_wire_error assign(struct kl_operation *op, int32_t broker_id,
                                 struct kl_uuid directory, struct kl_uuid topic_id, int32_t index)
{
    kl_operation_refresh(op);
    const struct kl_topic_image *topic = kl_image_topic_by_id(op->image, topic_id);
    const struct kl_partition_image *partition =
        topic ? kl_topic_image_partition(topic, index) : NULL;
    if (!partition) {
        return topic ? KL_WIRE_UNKNOWN_TOPIC_OR_PARTITION : KL_WIRE_UNKNOWN_TOPIC_ID;
    }
    if (!kl_broker_ids_contain(partition->replicas, broker_id)) {
        return KL_WIRE_NOT_LEADER_OR_FOLLOWER;
    }
    /* A broker may mark its replica as lost only while another replica is in the ISR. Otherwise all
     * replicas could do so, each assuming that another has the data. */
    if (kl_uuid_equal(directory, KL_DIRECTORY_LOST) &&
        partition->isr.count <= (size_t)kl_broker_ids_contain(partition->isr, broker_id)) {
        return KL_WIRE_NOT_ENOUGH_REPLICAS;
    }
    const struct kl_election_policy policy = kl_election_policy_of(op, op->image, topic->name);
    struct kl_partition_update update =
        kl_partition_update_empty(op->image, &policy, topic, partition);
    update.broker_id = broker_id;
    update.directory = &directory;

    /* A replica that moves from an offline directory to an online one cannot have been copied, so
     * the broker has recreated it empty. */
    const struct kl_node_image *broker = kl_image_broker(op->image, broker_id);
    if (!kl_broker_has_online_directory(broker,
                                        kl_partition_image_directory(partition, broker_id)) &&
        kl_broker_has_online_directory(broker, directory)) {
        update.condition = KL_REPLICA_DATA_LOST;
    }
    kl_partition_update_emit(op, &update);
    if (update.condition == KL_REPLICA_DATA_LOST) {
        elect_if_needed(op, topic_id, index);
    }
    return KL_WIRE_NONE;
}

static void assign_directory(struct kl_operation *op, int32_t broker_id,
                             const struct kl_assign_replicas_to_dirs_request_directory *directory,
                             struct kl_assign_replicas_to_dirs_response_directory *reply)
{
    reply->id = directory->id;
    KL_EACH(topic, directory->topics) {
        struct kl_assign_replicas_to_dirs_response_topic *results =
            kl_assign_replicas_to_dirs_response_topic_push(op->arena, &reply->topics);
        results->topic_id = topic->topic_id;
        KL_EACH(partition, topic->partitions) {
            struct kl_assign_replicas_to_dirs_response_partition *result =
                kl_assign_replicas_to_dirs_response_partition_push(op->arena, &results->partitions);
            result->partition_index = partition->partition_index;
            result->error_code = (int16_t)assign(op, broker_id, directory->id, topic->topic_id,
                                                 partition->partition_index);
        }
    }
}

static struct kl_api_error decide(struct kl_operation *op, const void *message, void *response)
{
    const struct kl_assign_replicas_to_dirs_request *request = message;
    struct kl_assign_replicas_to_dirs_response *reply = response;
    if (op->image->metadata_version < KL_METADATA_DIRECTORIES) {
        return kl_api_error_of(KL_WIRE_UNSUPPORTED_VERSION);
    }
    if (!kl_find_broker_with_epoch(op, request->broker_id, request->broker_epoch)) {
        return kl_api_error_of(KL_WIRE_STALE_BROKER_EPOCH);
    }
    KL_EACH(directory, request->directories) {
        assign_directory(
            op, request->broker_id, directory,
            kl_assign_replicas_to_dirs_response_directory_push(op->arena, &reply->directories));
    }
    return KL_SUCCESS;
}

KL_DEFINE_REFUSE(refuse, struct kl_assign_replicas_to_dirs_response)

const struct kl_decision kl_decide_assign_replicas_to_dirs = {
    .api = &kl_assign_replicas_to_dirs_schema,
    .cluster_operation = KL_ACL_CLUSTER_ACTION,
    .may_span_batches = true,
    .decide = decide,
    .refuse = refuse,
};
