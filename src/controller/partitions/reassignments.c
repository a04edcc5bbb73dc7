/* Handles AlterPartitionReassignments and ListPartitionReassignments (KIP-455).
 *
 * During a reassignment, a partition's replica list is the target replicas followed by the removing
 * replicas. The list without the removing replicas is the target. The list without the adding
 * replicas is the original assignment, which a cancellation restores. */
#include "partitions/reassignments.h"

#include "klamm/controller/decisions.h"
#include "klamm/protocol/messages/alter_partition_reassignments.h"
#include "klamm/protocol/messages/list_partition_reassignments.h"
#include "partitions/broker_ids.h"
#include "topics/replica_placement.h"

struct kl_api_error kl_start_reassignment(struct kl_operation *op,
                                          struct kl_partition_update *update,
                                          struct kl_broker_ids target)
{
    const struct kl_partition_image *partition = update->partition;
    const struct kl_api_error outcome = kl_check_replicas(op, target, partition->replicas);
    if (outcome.error) {
        return outcome;
    }
    update->removing = kl_ids_subtract(op->arena, partition->replicas, target);
    update->adding = kl_ids_union(op->arena, partition->adding,
                                  kl_ids_subtract(op->arena, target, partition->replicas));
    update->replicas = kl_ids_union(op->arena, target, update->removing);
    return KL_SUCCESS;
}

static struct kl_api_error start_reassignment(struct kl_operation *op,
                                              struct kl_partition_update *update,
                                              struct kl_broker_ids target, bool may_change_factor)
{
    const struct kl_api_error outcome = kl_start_reassignment(op, update, target);
    const size_t factor = update->partition->replicas.count - update->partition->removing.count;
    if (!outcome.error && !may_change_factor && target.count != factor) {
        return KL_API_ERRORF(
            op, INVALID_REPLICATION_FACTOR,
            "The replication factor would change from %zu to %zu, which the request forbids.",
            factor, target.count);
    }
    return outcome;
}

static struct kl_api_error cancel_reassignment(struct kl_operation *op,
                                               struct kl_partition_update *update)
{
    const struct kl_partition_image *partition = update->partition;
    if (!kl_partition_image_is_reassigning(partition)) {
        return kl_api_error_of(KL_WIRE_NO_REASSIGNMENT_IN_PROGRESS);
    }
    update->replicas = kl_ids_subtract(op->arena, partition->replicas, partition->adding);
    update->isr = kl_ids_subtract(op->arena, partition->isr, partition->adding);
    update->adding = update->removing = KL_NO_IDS;
    const bool keeps_the_data =
        (update->isr.count > 0 && !kl_isr_is_last_known_elr(partition)) ||
        kl_ids_intersect(op->arena, partition->elr, update->replicas).count > 0;
    if (update->replicas.count == 0 ||
        (!keeps_the_data && !update->policy->allows_unclean_election)) {
        return KL_API_ERRORF(
            op, INVALID_REPLICA_ASSIGNMENT,
            "None of the original replicas is in sync, so cancelling would take an "
            "unclean election.");
    }
    return KL_SUCCESS;
}

static struct kl_api_error
reassign(struct kl_operation *op, struct kl_str name,
         const struct kl_alter_partition_reassignments_request_partition *requested,
         bool may_change_factor)
{
    kl_operation_refresh(op);
    const struct kl_topic_image *topic = kl_image_topic(op->image, name);
    const struct kl_partition_image *partition =
        topic ? kl_topic_image_partition(topic, requested->partition_index) : NULL;
    if (!partition) {
        return kl_api_error_of(KL_WIRE_UNKNOWN_TOPIC_OR_PARTITION);
    }
    const struct kl_election_policy policy = kl_election_policy_of(op, op->image, name);
    struct kl_partition_update update =
        kl_partition_update_empty(op->image, &policy, topic, partition);
    const struct kl_api_error outcome =
        requested->replicas.is_null
            ? cancel_reassignment(op, &update)
            : start_reassignment(op, &update, kl_broker_ids_of(requested->replicas),
                                 may_change_factor);
    if (!outcome.error) {
        kl_partition_update_emit(op, &update);
    }
    return outcome;
}

/* Adds a result for each partition of the request, with outcome as its error. */
static void fill_results(const void *message, struct kl_api_error outcome, struct kl_arena *arena,
                         void *response)
{
    const struct kl_alter_partition_reassignments_request *request = message;
    struct kl_alter_partition_reassignments_response *reply = response;
    KL_FILL_ERROR(reply, outcome);
    reply->allow_replication_factor_change = request->allow_replication_factor_change;
    KL_EACH(topic, request->topics) {
        struct kl_alter_partition_reassignments_response_topic *results =
            kl_alter_partition_reassignments_response_topic_push(arena, &reply->responses);
        results->name = topic->name;
        KL_EACH(requested, topic->partitions) {
            struct kl_alter_partition_reassignments_response_partition *result =
                kl_alter_partition_reassignments_response_partition_push(arena,
                                                                         &results->partitions);
            result->partition_index = requested->partition_index;
            KL_FILL_ERROR(result, outcome);
        }
    }
}

static struct kl_api_error alter(struct kl_operation *op, const void *message, void *response)
{
    const struct kl_alter_partition_reassignments_request *request = message;
    struct kl_alter_partition_reassignments_response *reply = response;
    fill_results(request, KL_SUCCESS, op->arena, reply);
    for (size_t t = 0; t < request->topics.count; t++) {
        const struct kl_alter_partition_reassignments_request_topic *topic =
            &request->topics.items[t];
        for (size_t p = 0; p < topic->partitions.count; p++) {
            KL_FILL_ERROR(&reply->responses.items[t].partitions.items[p],
                          reassign(op, topic->name, &topic->partitions.items[p],
                                   request->allow_replication_factor_change));
        }
    }
    return KL_SUCCESS;
}

const struct kl_decision kl_decide_alter_partition_reassignments = {
    .api = &kl_alter_partition_reassignments_schema,
    .cluster_operation = KL_ACL_ALTER,
    .may_span_batches = true,
    .decide = alter,
    .refuse = fill_results,
};

/* Adds the partition to the response if it is being reassigned, preceded by its topic if necessary.
 * partition may be NULL. */
static void list_partition(struct kl_arena *arena,
                           struct kl_list_partition_reassignments_response *reply,
                           const struct kl_topic_image *topic,
                           const struct kl_partition_image *partition)
{
    if (!partition || !kl_partition_image_is_reassigning(partition)) {
        return;
    }
    if (reply->topics.count == 0 ||
        !kl_str_equal(reply->topics.items[reply->topics.count - 1].name, topic->name)) {
        kl_list_partition_reassignments_response_topic_push(arena, &reply->topics)->name =
            kl_arena_str(arena, topic->name);
    }
    struct kl_list_partition_reassignments_response_partition *result =
        kl_list_partition_reassignments_response_partition_push(
            arena, &reply->topics.items[reply->topics.count - 1].partitions);
    result->partition_index = partition->index;
    result->replicas = kl_broker_ids_array(kl_ids_copy(arena, partition->replicas));
    result->adding_replicas = kl_broker_ids_array(kl_ids_copy(arena, partition->adding));
    result->removing_replicas = kl_broker_ids_array(kl_ids_copy(arena, partition->removing));
}

static void list_everything(struct kl_operation *op,
                            struct kl_list_partition_reassignments_response *reply)
{
    KL_TREE_EACH(struct kl_topic_image, topic, &op->image->topics) {
        KL_TREE_EACH(struct kl_partition_image, partition, &topic->partitions) {
            list_partition(op->arena, reply, topic, partition);
        }
    }
}

static struct kl_api_error list(struct kl_operation *op, const void *message, void *response)
{
    const struct kl_list_partition_reassignments_request *request = message;
    struct kl_list_partition_reassignments_response *reply = response;
    KL_FILL_ERROR(reply, KL_SUCCESS);
    if (request->topics.is_null && op->image->partition_counts.reassigning > 0) {
        list_everything(op, reply);
    }
    KL_EACH(requested, request->topics) {
        const struct kl_topic_image *topic = kl_image_topic(op->image, requested->name);
        for (size_t i = 0; topic && i < requested->partition_indexes.count; i++) {
            list_partition(op->arena, reply, topic,
                           kl_topic_image_partition(topic, requested->partition_indexes.items[i]));
        }
    }
    return KL_SUCCESS;
}

KL_DEFINE_REFUSE_WITH_MESSAGE(refuse_list, struct kl_list_partition_reassignments_response)

const struct kl_decision kl_decide_list_partition_reassignments = {
    .api = &kl_list_partition_reassignments_schema,
    .cluster_operation = KL_ACL_DESCRIBE,
    .decide = list,
    .refuse = refuse_list,
};
