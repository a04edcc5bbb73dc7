/* Verifies or adds a transaction's partitions on behalf of a partition leader (KIP-890), like
 * Kafka's AddPartitionsToTxnManager. It calls the local coordinator directly, and sends
 * AddPartitionsToTxn to a remote one. */
#include "coordinator_internal.h"
#include "klamm/base/logging.h"
#include "klamm/protocol/messages/add_partitions_to_txn.h"

struct verification {
    struct kl_txn_call *call;
    struct kl_txn_call local;
    struct kl_add_partitions_to_txn_request request;
    struct kl_add_partitions_to_txn_request_transaction transaction;
};

static enum kl_wire_error to_produce_error(enum kl_wire_error error)
{
    switch (error) {
    case KL_WIRE_PRODUCER_FENCED:
        return KL_WIRE_INVALID_PRODUCER_EPOCH;
    case KL_WIRE_CLUSTER_AUTHORIZATION_FAILED:
        return KL_WIRE_INVALID_TXN_STATE;
    case KL_WIRE_NOT_COORDINATOR:
    case KL_WIRE_COORDINATOR_LOAD_IN_PROGRESS:
    /* The coordinator's metadata lags behind this broker's. */
    case KL_WIRE_UNKNOWN_TOPIC_OR_PARTITION:
    case KL_WIRE_OPERATION_NOT_ATTEMPTED:
        return KL_WIRE_COORDINATOR_NOT_AVAILABLE;
    default:
        return error;
    }
}

static void set_all(const struct kl_txn_call *call, enum kl_wire_error error)
{
    KL_EACH(partition, call->partitions) {
        partition->error = error;
    }
}

static void finish(void *arg)
{
    struct kl_txn_call *call = arg;
    KL_EACH(partition, call->partitions) {
        partition->error = to_produce_error(partition->error);
    }
    call->op.done(&call->op);
}

static void on_local_response(struct kl_coordinator_op *op)
{
    const struct verification *verification = KL_CONTAINER_OF(op, struct verification, local.op);
    if (op->error != KL_WIRE_NONE) {
        set_all(verification->call, op->error);
    }
    finish(verification->call);
}

/* Copies each partition's error from the response. Partitions are matched by name and index,
 * because Apache Kafka may reorder them, and lists a duplicate only once. */
static void take_results(const struct kl_txn_call *call,
                         const struct kl_add_partitions_to_txn_response_transaction *results)
{
    KL_VEC(struct kl_txn_partition) answers = { 0 };
    KL_EACH(topic, results->topic_results) {
        KL_EACH(result, topic->results_by_partition) {
            KL_VEC_PUSH(&answers, (struct kl_txn_partition){ topic->name, result->partition_index,
                                                             result->partition_error_code });
        }
    }
    if (answers.count == 0) {
        return;
    }
    qsort(answers.items, answers.count, sizeof(*answers.items), kl_txn_partition_compare);
    KL_EACH(partition, call->partitions) {
        const struct kl_txn_partition *answer = kl_txn_partition_find(
            (struct kl_txn_partitions){ answers.items, answers.count }, partition);
        if (answer) {
            partition->error = answer->error;
        }
    }
    KL_VEC_FINI(&answers);
}

static void on_remote_response(void *arg, struct kl_reply *reply)
{
    struct kl_txn_call *call = arg;
    const struct kl_add_partitions_to_txn_response *response = reply->body;
    if (reply->outcome != KL_REPLY_OK) {
        KL_LOG_LIMITED(TXN, INFO, "cannot reach the transaction coordinator to verify a write: %s",
                       reply->cause);
    } else if (response->error_code != KL_WIRE_NONE) {
        set_all(call, response->error_code);
    } else if (response->results_by_transaction.count == 1) {
        take_results(call, response->results_by_transaction.items);
    }
    finish(call);
}

static void send_request(struct kl_client *client, struct verification *verification)
{
    struct kl_txn_call *call = verification->call;
    verification->transaction = (struct kl_add_partitions_to_txn_request_transaction){
        .transactional_id = call->id,
        .producer_id = call->producer.id,
        .producer_epoch = call->producer.epoch,
        .verify_only = call->version < KL_TXN_VERSION_2,
    };
    struct kl_add_partitions_to_txn_request_topic *topic = NULL;
    KL_EACH(partition, call->partitions) {
        if (!topic || !kl_str_equal(topic->name, partition->topic)) {
            topic = kl_add_partitions_to_txn_request_topic_push(call->op.arena,
                                                                &verification->transaction.topics);
            topic->name = partition->topic;
        }
        *kl_i32_push(call->op.arena, &topic->partitions) = partition->index;
    }
    verification->request = kl_add_partitions_to_txn_request_defaults;
    verification->request.transactions.items = &verification->transaction;
    verification->request.transactions.count = 1;

    const struct kl_client_request request = {
        .api = &kl_add_partitions_to_txn_schema,
        .versions = { 4, 5 },
        .body = &verification->request,
        .timeout_ms = KL_TXN_PEER_TIMEOUT_MS,
        .on_reply = on_remote_response,
        .arg = call,
    };
    kl_client_send(client, &request);
}

void kl_txn_coordinator_verify(struct kl_txn_coordinator *txns, struct kl_txn_call *call)
{
    struct verification *verification = KL_ARENA_NEW(call->op.arena, struct verification);
    verification->call = call;
    set_all(call, KL_WIRE_COORDINATOR_NOT_AVAILABLE);

    const struct kl_partition_image *state_partition = kl_txn_state_partition(txns, call->id);
    if (state_partition && state_partition->leader == txns->node_id) {
        const bool adds = call->version >= KL_TXN_VERSION_2;
        verification->local = *call;
        verification->local.op = (struct kl_coordinator_op){
            .run = adds ? kl_txn_add : kl_txn_verify,
            .done = on_local_response,
            .arena = call->op.arena,
            .may_write = adds,
        };
        kl_coordinator_submit(txns->coordinator, state_partition->index, &verification->local.op);
        return;
    }
    struct kl_client *client =
        state_partition ? kl_broker_clients_get(txns->verification_clients, state_partition->leader)
                        : NULL;
    if (client) {
        send_request(client, verification);
    } else {
        kl_loop_call(kl_loop_current(), finish, call);
    }
}
