/* Handles TxnOffsetCommit, whose offsets take effect when the producer's transaction commits. As
 * with Produce, a transaction's first write to a partition of __consumer_offsets waits for the
 * transaction coordinator to verify it (KIP-890). */
#include "klamm/protocol/messages/txn_offset_commit.h"

#include "klamm/coordinator/marker.h"
#include "klamm/group/group_coordinator.h"
#include "klamm/replica/replica_manager.h"
#include "klamm/txn/txn_coordinator.h"
#include "klamm/txn/verification.h"
#include "offset_changes.h"

/* From this version, the request adds the offsets partition to the transaction by itself, without
 * AddOffsetsToTxn (transaction version 2, KIP-890). */
#define FIRST_TXN_V2_VERSION 5

struct commit {
    struct kl_commit_call call;
    struct kl_request *request;
    struct kl_txn_offset_commit_response response;

    struct kl_txn_verification verification;
    struct kl_txn_partition partition; /* The group's partition of __consumer_offsets. */
    struct kl_txn_call txn_check;
};

static void finish(struct commit *commit, enum kl_wire_error error)
{
    const int16_t version = commit->request->version;
    /* Maps errors to ones that this version's clients handle. The log returns NOT_ENOUGH_REPLICAS
     * to make a new producer retry later. */
    if (error == KL_WIRE_NOT_ENOUGH_REPLICAS ||
        (error == KL_WIRE_COORDINATOR_LOAD_IN_PROGRESS && version < 2)) {
        error = KL_WIRE_COORDINATOR_NOT_AVAILABLE;
    } else if (error == KL_WIRE_TRANSACTION_ABORTABLE && version < 4) {
        error = KL_WIRE_INVALID_TXN_STATE;
    }
    kl_offset_changes_refuse(commit->call.changes, error);
    kl_request_finish(commit->request, &commit->response);
}

static void on_committed(struct kl_coordinator_op *op)
{
    struct commit *commit = KL_CONTAINER_OF(op, struct commit, call.op);
    finish(commit, op->error != KL_WIRE_NONE ? op->error : commit->call.error);
}

static enum kl_wire_error check_producer(struct kl_coordinator_op *op, struct kl_log *log)
{
    const struct commit *commit = KL_CONTAINER_OF(op, struct commit, call.op);
    const struct kl_txn_verification *verification = &commit->verification;
    return kl_coordinator_check_producer(log, &verification->write,
                                         verification->is_required ? &verification->guard : NULL);
}

static void on_txn_checked(struct kl_coordinator_op *op)
{
    struct commit *commit = KL_CONTAINER_OF(op, struct commit, txn_check.op);
    if (commit->partition.error == KL_WIRE_NONE) {
        kl_api_submit_to_group(commit->request, commit->call.group_id, &commit->call.op);
    } else {
        finish(commit, commit->partition.error);
    }
}

/* Maps a partition-level error to a coordinator error, which is what the client expects from this
 * API. */
static enum kl_wire_error as_coordinator_error(struct kl_partition *partition,
                                               enum kl_wire_error error)
{
    if (error == KL_WIRE_INVALID_PRODUCER_EPOCH || error == KL_WIRE_NOT_ENOUGH_REPLICAS) {
        return error;
    }
    const bool is_opening = partition && kl_partition_state(partition).role == KL_ROLE_OPENING;
    return is_opening ? KL_WIRE_COORDINATOR_LOAD_IN_PROGRESS : KL_WIRE_NOT_COORDINATOR;
}

static void start(struct commit *commit)
{
    struct kl_request *request = commit->request;
    const struct kl_txn_offset_commit_request *body = request->body;
    commit->partition.topic = KL_STR(KL_OFFSETS_TOPIC);
    commit->partition.index = kl_api_group_partition(request, body->group_id);
    struct kl_partition *partition = kl_replica_manager_find(
        request->services->replicas, commit->partition.topic, commit->partition.index, NULL);
    const struct kl_txn_write write = {
        .transactional_id = body->transactional_id,
        .producer = commit->call.producer,
        .is_version_2 = request->version >= FIRST_TXN_V2_VERSION,
    };
    const enum kl_wire_error error = kl_txn_begin_verification(
        kl_request_config(request), partition, write, &commit->verification);
    if (error != KL_WIRE_NONE) {
        finish(commit, as_coordinator_error(partition, error));
    } else if (commit->verification.guard == 0) {
        kl_api_submit_to_group(request, body->group_id, &commit->call.op);
    } else {
        commit->txn_check = kl_txn_verification_call(
            &commit->verification,
            (struct kl_coordinator_op){ .done = on_txn_checked, .arena = request->arena });
        commit->txn_check.partitions = (struct kl_txn_partitions){ &commit->partition, 1 };
        kl_txn_coordinator_verify(request->services->txns, &commit->txn_check);
    }
}

static void add_topic(struct commit *commit, enum kl_wire_error refusal,
                      const struct kl_txn_offset_commit_request_topic *topic,
                      struct kl_txn_offset_commit_response_topic *result)
{
    const struct kl_request *request = commit->request;
    const struct kl_offset_topic found = kl_offset_changes_check_topic(
        request, refusal, topic->name, request->version >= 6 ? &topic->topic_id : NULL);
    result->name = topic->name;
    result->topic_id = topic->topic_id;
    result->partitions =
        kl_txn_offset_commit_response_partition_array(request->arena, topic->partitions.count);
    for (size_t i = 0; i < topic->partitions.count; i++) {
        const struct kl_txn_offset_commit_request_partition *partition =
            &topic->partitions.items[i];
        result->partitions.items[i].partition_index = partition->partition_index;
        kl_offset_changes_add(request, &commit->call.changes, found,
                              KL_OFFSET_CHANGE(partition, &result->partitions.items[i]));
    }
}

static enum kl_wire_error authorize(const struct kl_request *request)
{
    const struct kl_txn_offset_commit_request *body = request->body;
    if (!kl_request_authorize(request, KL_ACL_WRITE, KL_RESOURCE_TRANSACTIONAL_ID,
                              body->transactional_id)) {
        return KL_WIRE_TRANSACTIONAL_ID_AUTHORIZATION_FAILED;
    }
    return kl_api_check_group(request, KL_ACL_READ, body->group_id);
}

void kl_api_txn_offset_commit(struct kl_request *request)
{
    const struct kl_txn_offset_commit_request *body = request->body;
    size_t partition_count = 0;
    KL_EACH(topic, body->topics) {
        partition_count += topic->partitions.count;
    }
    struct commit *commit = KL_ARENA_NEW(request->arena, struct commit);
    commit->request = request;
    commit->call = (struct kl_commit_call){
        .op = { .run = kl_group_commit,
                .done = on_committed,
                .may_write = true,
                .check = check_producer },
        .version = request->version,
        .group_id = body->group_id,
        .member_id = body->member_id,
        .instance_id = body->group_instance_id,
        .generation = body->generation_id_or_member_epoch,
        .retention_ms = -1,
        .producer = { .id = body->producer_id, .epoch = body->producer_epoch },
        .changes = kl_offset_changes_new(request, partition_count),
    };
    const enum kl_wire_error refusal = authorize(request);
    commit->response.topics =
        kl_txn_offset_commit_response_topic_array(request->arena, body->topics.count);
    for (size_t i = 0; i < body->topics.count; i++) {
        add_topic(commit, refusal, &body->topics.items[i], &commit->response.topics.items[i]);
    }
    if (commit->call.changes.count == 0) {
        finish(commit, KL_WIRE_NONE);
    } else if (body->producer_id < 0) {
        finish(commit, KL_WIRE_INVALID_PRODUCER_ID_MAPPING);
    } else {
        start(commit);
    }
}
