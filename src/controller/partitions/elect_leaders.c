/* Handles ElectLeaders, which requests preferred or unclean leader elections (KIP-460). */
#include "klamm/protocol/messages/elect_leaders.h"

#include "klamm/controller/decisions.h"
#include "klamm/metadata/features.h"
#include "partitions/leader_election.h"

enum election_type {
    PREFERRED,
    UNCLEAN,
};

/* The last resort of a requested unclean election. Looks for an active broker whose replica is
 * assigned to a directory that the broker no longer has, so that it is waiting for that disk.
 * Reassigns the replica to the broker's default directory, where it starts empty, and elects it.
 * Returns whether a leader was elected. */
static bool elect_empty_replica(struct kl_operation *op, const struct kl_partition_update *unclean)
{
    KL_EACH(id, unclean->partition->replicas) {
        const struct kl_node_image *broker = kl_image_broker(op->image, *id);
        const struct kl_uuid assigned = kl_partition_image_directory(unclean->partition, *id);
        if (!kl_broker_is_active(broker) || !kl_node_checks_directories(broker) ||
            kl_uuid_equal(assigned, KL_DIRECTORY_LOST) ||
            kl_broker_has_online_directory(broker, assigned)) {
            continue;
        }
        const struct kl_uuid topic_id = unclean->topic->id;
        const int32_t index = unclean->partition->index;
        const struct kl_uuid directory = kl_default_directory(broker);
        struct kl_partition_update update = *unclean;
        update.broker_id = *id;
        update.condition = KL_REPLICA_DATA_LOST;
        update.directory = &directory;
        kl_partition_update_emit(op, &update);
        kl_operation_refresh(op);

        const struct kl_topic_image *topic = kl_image_topic_by_id(op->image, topic_id);
        const struct kl_election_policy policy = kl_election_policy_of(op, op->image, topic->name);
        update = kl_partition_update_empty(op->image, &policy, topic,
                                           kl_topic_image_partition(topic, index));
        update.election = KL_ELECT_UNCLEAN;
        return kl_partition_update_emit(op, &update);
    }
    return false;
}

static struct kl_api_error elect(struct kl_operation *op, enum election_type type,
                                 struct kl_str name, int32_t index)
{
    const struct kl_topic_image *topic = kl_image_topic(op->image, name);
    const struct kl_partition_image *partition =
        topic ? kl_topic_image_partition(topic, index) : NULL;
    if (!partition) {
        return kl_api_error_of(KL_WIRE_UNKNOWN_TOPIC_OR_PARTITION);
    }
    const struct kl_election_policy policy = kl_election_policy_of(op, op->image, name);
    const int32_t preferred = kl_preferred_leader(op->image, &policy, partition->replicas);
    if (type == PREFERRED ? partition->leader == preferred : partition->leader != KL_NO_LEADER) {
        return kl_api_error_of(KL_WIRE_ELECTION_NOT_NEEDED);
    }
    struct kl_partition_update update =
        kl_partition_update_empty(op->image, &policy, topic, partition);
    update.election = type == PREFERRED ? KL_ELECT_PREFERRED : KL_ELECT_UNCLEAN;
    if (!kl_partition_update_emit(op, &update) &&
        (type == PREFERRED || !elect_empty_replica(op, &update))) {
        return kl_api_error_of(type == PREFERRED ? KL_WIRE_PREFERRED_LEADER_NOT_AVAILABLE
                                                 : KL_WIRE_ELIGIBLE_LEADERS_NOT_AVAILABLE);
    }
    kl_operation_refresh(op);
    return KL_SUCCESS;
}

static struct kl_elect_leaders_response_topic *add_topic(struct kl_elect_leaders_response *reply,
                                                         struct kl_arena *arena, struct kl_str name)
{
    struct kl_elect_leaders_response_topic *results =
        kl_elect_leaders_response_topic_push(arena, &reply->replica_election_results);
    results->topic = name;
    return results;
}

static void add_result(struct kl_elect_leaders_response_topic *results, struct kl_arena *arena,
                       int32_t index, struct kl_api_error outcome)
{
    struct kl_elect_leaders_response_partition *result =
        kl_elect_leaders_response_partition_push(arena, &results->partition_result);
    result->partition_id = index;
    KL_FILL_ERROR(result, outcome);
}

/* Runs the election for every partition. Partitions that need no election are left out of the
 * response. */
static void elect_everywhere(struct kl_operation *op, enum election_type type,
                             struct kl_elect_leaders_response *reply)
{
    const struct kl_image *image = kl_image_retain(op->image);
    KL_TREE_EACH(struct kl_topic_image, topic, &image->topics) {
        struct kl_elect_leaders_response_topic *results =
            add_topic(reply, op->arena, kl_arena_str(op->arena, topic->name));
        KL_TREE_EACH(struct kl_partition_image, partition, &topic->partitions) {
            const struct kl_api_error outcome = elect(op, type, topic->name, partition->index);
            if (outcome.error != KL_WIRE_ELECTION_NOT_NEEDED) {
                add_result(results, op->arena, partition->index, outcome);
            }
        }
    }
    kl_image_release(image);
}

static struct kl_api_error decide(struct kl_operation *op, const void *message, void *response)
{
    const struct kl_elect_leaders_request *request = message;
    if (request->election_type != PREFERRED && request->election_type != UNCLEAN) {
        return KL_API_ERRORF(op, INVALID_REQUEST, "The election type %d is unknown.",
                             request->election_type);
    }
    const enum election_type type = (enum election_type)request->election_type;
    if (request->topic_partitions.is_null) {
        elect_everywhere(op, type, response);
    }
    KL_EACH(topic, request->topic_partitions) {
        struct kl_elect_leaders_response_topic *results =
            add_topic(response, op->arena, topic->topic);
        KL_EACH(index, topic->partitions) {
            add_result(results, op->arena, *index, elect(op, type, topic->topic, *index));
        }
    }
    return KL_SUCCESS;
}

static void refuse(const void *request, struct kl_api_error outcome, struct kl_arena *arena,
                   void *response)
{
    struct kl_elect_leaders_response *reply = response;
    reply->error_code = (int16_t)outcome.error;
    KL_EACH(topic, ((const struct kl_elect_leaders_request *)request)->topic_partitions) {
        struct kl_elect_leaders_response_topic *results = add_topic(reply, arena, topic->topic);
        KL_EACH(index, topic->partitions) {
            add_result(results, arena, *index, outcome);
        }
    }
}

const struct kl_decision kl_decide_elect_leaders = {
    .api = &kl_elect_leaders_schema,
    .cluster_operation = KL_ACL_ALTER,
    .may_span_batches = true,
    .decide = decide,
    .refuse = refuse,
};
