/* Handles AddPartitionsToTxn. Up to version 3, a producer sends it for its own transaction. From
 * version 4, a broker sends it for a batch of transactions, and may ask only to verify that the
 * partitions were added (KIP-890). */
#include "fanout.h"
#include "handlers.h"
#include "klamm/metadata/image.h"
#include "klamm/protocol/messages/add_partitions_to_txn.h"
#include "klamm/protocol/topic_name.h"

#define FIRST_BROKER_VERSION 4

typedef struct kl_add_partitions_to_txn_request_transaction transaction_t;

static transaction_t transaction_at(const struct kl_request *request, size_t item)
{
    const struct kl_add_partitions_to_txn_request *body = request->body;
    if (request->version >= FIRST_BROKER_VERSION) {
        return body->transactions.items[item];
    }
    return (transaction_t){
        .transactional_id = body->v3_and_below_transactional_id,
        .producer_id = body->v3_and_below_producer_id,
        .producer_epoch = body->v3_and_below_producer_epoch,
        .topics = body->v3_and_below_topics,
    };
}

static struct kl_txn_partitions list_partitions(const struct kl_request *request,
                                                const transaction_t *transaction)
{
    size_t count = 0;
    KL_EACH(topic, transaction->topics) {
        count += topic->partitions.count;
    }
    struct kl_txn_partitions partitions = { KL_ARENA_ARRAY(request->arena, struct kl_txn_partition,
                                                           count) };
    KL_EACH(topic, transaction->topics) {
        const struct kl_topic_image *known = kl_image_topic(kl_request_image(request), topic->name);
        const bool is_allowed =
            request->version >= FIRST_BROKER_VERSION ||
            (!kl_topic_is_internal(topic->name) &&
             kl_request_authorize(request, KL_ACL_WRITE, KL_RESOURCE_TOPIC, topic->name));
        KL_EACH(index, topic->partitions) {
            const bool exists = known && kl_topic_image_partition(known, *index);
            partitions.items[partitions.count++] = (struct kl_txn_partition){
                .topic = topic->name,
                .index = *index,
                .error = !is_allowed ? KL_WIRE_TOPIC_AUTHORIZATION_FAILED
                         : exists    ? KL_WIRE_NONE
                                     : KL_WIRE_UNKNOWN_TOPIC_OR_PARTITION,
            };
        }
    }
    return partitions;
}

static void collect(struct kl_request *request, void *arg, size_t item, void *memory)
{
    struct kl_add_partitions_to_txn_response *response = arg;
    const struct kl_txn_call *call = memory;
    struct kl_add_partitions_to_txn_response_transaction *answer =
        &response->results_by_transaction.items[item];
    answer->transactional_id = call->id;

    struct kl_add_partitions_to_txn_response_topic *topic = NULL;
    KL_EACH(partition, call->partitions) {
        if (!topic || !kl_str_equal(topic->name, partition->topic)) {
            topic = kl_add_partitions_to_txn_response_topic_push(request->arena,
                                                                 &answer->topic_results);
            topic->name = partition->topic;
        }
        const enum kl_wire_error error =
            call->op.error != KL_WIRE_NONE ? call->op.error : partition->error;
        *kl_add_partitions_to_txn_response_partition_push(request->arena,
                                                          &topic->results_by_partition) =
            (struct kl_add_partitions_to_txn_response_partition){
                .partition_index = partition->index,
                .partition_error_code = kl_api_fencing_error(request, 2, error),
            };
    }
}

/* Returns whether no partition has an error. Partitions are added all or none, so if one has an
 * error, the others get OPERATION_NOT_ATTEMPTED. */
static bool are_all_acceptable(const struct kl_txn_partitions *partitions)
{
    bool has_fault = false;
    KL_EACH(partition, *partitions) {
        has_fault |= partition->error != KL_WIRE_NONE;
    }
    KL_EACH(partition, *partitions) {
        if (has_fault && partition->error == KL_WIRE_NONE) {
            partition->error = KL_WIRE_OPERATION_NOT_ATTEMPTED;
        }
    }
    return !has_fault;
}

static int32_t prepare(struct kl_request *request, void *response, size_t item, void *memory)
{
    const bool is_from_broker = request->version >= FIRST_BROKER_VERSION;
    const transaction_t transaction = transaction_at(request, item);
    struct kl_txn_call *call = memory;
    call->op.run = transaction.verify_only ? kl_txn_verify : kl_txn_add;
    call->op.may_write = !transaction.verify_only;
    call->id = transaction.transactional_id;
    call->producer =
        (struct kl_producer_id_and_epoch){ transaction.producer_id, transaction.producer_epoch };
    call->version = is_from_broker ? KL_TXN_VERSION_2 : 0;
    call->partitions = list_partitions(request, &transaction);

    if (!is_from_broker) {
        call->op.error = kl_api_check_txn_id(request, call->id);
    } else if (call->id.size == 0) {
        call->op.error = KL_WIRE_INVALID_REQUEST;
    }
    if (call->op.error != KL_WIRE_NONE || !are_all_acceptable(&call->partitions)) {
        collect(request, response, item, call);
        return KL_FANOUT_SKIP;
    }
    return kl_coordinator_partition(kl_txn_coordinator_runtime(request->services->txns), call->id);
}

static void finish(struct kl_request *request, void *arg)
{
    struct kl_add_partitions_to_txn_response *response = arg;
    if (request->version < FIRST_BROKER_VERSION) {
        response->results_by_topic_v3_and_below =
            response->results_by_transaction.items->topic_results;
    }
    kl_request_finish(request, response);
}

void kl_api_add_partitions_to_txn(struct kl_request *request)
{
    static const struct kl_fanout_callbacks callbacks = {
        .call_size = sizeof(struct kl_txn_call),
        .prepare = prepare,
        .collect = collect,
        .finish = finish,
    };
    const struct kl_add_partitions_to_txn_request *body = request->body;
    struct kl_add_partitions_to_txn_response *response =
        kl_message_new(&kl_add_partitions_to_txn_schema.response, request->arena);
    size_t count = 1;
    if (request->version >= FIRST_BROKER_VERSION) {
        const bool is_allowed = kl_request_authorize_cluster(request, KL_ACL_CLUSTER_ACTION);
        response->error_code = is_allowed ? KL_WIRE_NONE : KL_WIRE_CLUSTER_AUTHORIZATION_FAILED;
        count = is_allowed ? body->transactions.count : 0;
        /* A broker's requests are on behalf of different producers, so they need not wait for each
         * other. */
        kl_request_allow_pipelining(request);
    }
    response->results_by_transaction =
        kl_add_partitions_to_txn_response_transaction_array(request->arena, count);
    kl_fanout_run(request, kl_txn_coordinator_runtime(request->services->txns), &callbacks, count,
                  response);
}
