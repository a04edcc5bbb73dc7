/* Handles CreatePartitions, which adds partitions to existing topics. */
#include "klamm/protocol/messages/create_partitions.h"

#include "core/metadata_limits.h"
#include "klamm/base/logging.h"
#include "klamm/base/name_counts.h"
#include "klamm/controller/decisions.h"
#include "klamm/protocol/topic_name.h"
#include "topics/replica_placement.h"

static struct kl_api_error assign(struct kl_operation *op,
                                  const struct kl_create_partitions_request_topic *wanted,
                                  const struct kl_topic_image *topic,
                                  struct kl_assignments *assignments)
{
    const size_t count = (size_t)wanted->count - topic->partitions.count;
    const struct kl_partition_image *first = kl_topic_image_partition(topic, 0);
    if (!first) {
        return KL_API_ERRORF(op, INVALID_PARTITIONS,
                             "The topic has no partition to take its replication factor from.");
    }
    /* Replicas that a reassignment is removing do not count toward the replication factor. */
    const size_t factor =
        first->replicas.count - KL_MIN(first->removing.count, first->replicas.count - 1);
    if (wanted->assignments.is_null) {
        return kl_place_partitions(op, topic, count, (int32_t)factor, assignments);
    }
    if (wanted->assignments.count != count) {
        return KL_API_ERRORF(op, INVALID_REPLICA_ASSIGNMENT,
                             "%zu partitions would be added, and the assignment covers %zu.", count,
                             wanted->assignments.count);
    }
    *assignments =
        (struct kl_assignments){ KL_ARENA_ARRAY(op->arena, struct kl_broker_ids, count), count };
    for (size_t i = 0; i < count; i++) {
        assignments->items[i] = kl_broker_ids_of(wanted->assignments.items[i].broker_ids);
    }
    return kl_check_assignments(op, *assignments, factor);
}

static struct kl_api_error extend(struct kl_operation *op,
                                  const struct kl_create_partitions_request_topic *wanted,
                                  size_t *partitions_left)
{
    if (!kl_operation_authorize(op, KL_ACL_ALTER, KL_RESOURCE_TOPIC, wanted->name)) {
        return kl_api_error_of(KL_WIRE_TOPIC_AUTHORIZATION_FAILED);
    }
    const struct kl_topic_image *topic = kl_image_topic(op->image, wanted->name);
    if (!topic) {
        return kl_api_error_of(KL_WIRE_UNKNOWN_TOPIC_OR_PARTITION);
    }
    const int64_t added = wanted->count - (int64_t)topic->partitions.count;
    if (added <= 0) {
        return KL_API_ERRORF(op, INVALID_PARTITIONS,
                             "The topic already has %zu partitions, and the number can only grow.",
                             topic->partitions.count);
    }
    if (kl_topic_is_internal(topic->name)) {
        return KL_API_ERRORF(
            op, INVALID_PARTITIONS,
            "A coordinator finds its state by this topic's partition count, so with "
            "more it would lose offsets or transactions.");
    }
    if (kl_str_is(topic->name, KL_REMOTE_METADATA_TOPIC)) {
        return KL_API_ERRORF(
            op, INVALID_PARTITIONS,
            "Brokers find their remote segments by this topic's partition count, so "
            "with more they would lose them.");
    }
    if ((size_t)added > *partitions_left) {
        return KL_API_ERRORF(op, POLICY_VIOLATION, "One request may create at most %d partitions.",
                             KL_MAX_NEW_PARTITIONS);
    }
    struct kl_assignments assignments = { 0 };
    struct kl_api_error outcome = assign(op, wanted, topic, &assignments);
    outcome =
        outcome.error ? outcome : kl_check_partition_limit(op, topic->name, assignments.count);
    outcome = outcome.error ? outcome : kl_operation_charge_partitions(op, assignments.count);
    if (outcome.error) {
        return outcome;
    }
    *partitions_left -= assignments.count;
    kl_emit_partitions(op, topic, assignments);
    if (kl_operation_takes_effect(op)) {
        KL_INFO(CONTROLLER, "topic %s now has %d partitions", topic->name.data, wanted->count);
    }
    kl_operation_refresh(op);
    return KL_SUCCESS;
}

static void add_result(struct kl_create_partitions_response *reply, struct kl_arena *arena,
                       struct kl_str name, struct kl_api_error outcome)
{
    struct kl_create_partitions_response_result *result =
        kl_create_partitions_response_result_push(arena, &reply->results);
    result->name = name;
    KL_FILL_ERROR(result, outcome);
}

static struct kl_api_error decide(struct kl_operation *op, const void *message, void *response)
{
    const struct kl_create_partitions_request *request = message;
    op->is_dry_run = request->validate_only;
    struct kl_name_counts *names = kl_name_counts_new(op->arena);
    KL_EACH(topic, request->topics) {
        kl_name_counts_add(names, topic->name);
    }
    size_t partitions_left = KL_MAX_NEW_PARTITIONS;
    KL_EACH(topic, request->topics) {
        const size_t occurrences = kl_name_counts_take(names, topic->name);
        if (occurrences > 0) {
            add_result(response, op->arena, topic->name,
                       occurrences > 1 ? KL_DUPLICATE_ENTRY : extend(op, topic, &partitions_left));
        }
    }
    return KL_SUCCESS;
}

static void refuse(const void *request, struct kl_api_error outcome, struct kl_arena *arena,
                   void *response)
{
    KL_EACH(topic, ((const struct kl_create_partitions_request *)request)->topics) {
        add_result(response, arena, topic->name, outcome);
    }
}

const struct kl_decision kl_decide_create_partitions = {
    .api = &kl_create_partitions_schema,
    .decide = decide,
    .refuse = refuse,
};
