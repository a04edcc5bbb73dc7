/* Handles AllocateProducerIds: gives a broker the next block of producer ids (KIP-730). */
#include "klamm/protocol/messages/allocate_producer_ids.h"
#include "brokers/broker_heartbeat.h"
#include "klamm/controller/decisions.h"

#define BLOCK_SIZE 1000

static struct kl_api_error decide(struct kl_operation *op, const void *message, void *response)
{
    const struct kl_allocate_producer_ids_request *request = message;
    struct kl_allocate_producer_ids_response *reply = response;
    if (!kl_find_broker_with_epoch(op, request->broker_id, request->broker_epoch)) {
        return kl_api_error_of(KL_WIRE_STALE_BROKER_EPOCH);
    }
    if (op->image->next_producer_id > INT64_MAX - BLOCK_SIZE) {
        return kl_api_error_of(KL_WIRE_UNKNOWN_SERVER_ERROR);
    }
    reply->producer_id_start = op->image->next_producer_id;
    reply->producer_id_len = BLOCK_SIZE;
    const struct kl_producer_ids_record record = {
        .broker_id = request->broker_id,
        .broker_epoch = request->broker_epoch,
        .next_producer_id = reply->producer_id_start + BLOCK_SIZE,
    };
    kl_operation_emit(op, &kl_producer_ids_record_schema, &record);
    return KL_SUCCESS;
}

KL_DEFINE_REFUSE(refuse, struct kl_allocate_producer_ids_response)

const struct kl_decision kl_decide_allocate_producer_ids = {
    .api = &kl_allocate_producer_ids_schema,
    .cluster_operation = KL_ACL_CLUSTER_ACTION,
    .decide = decide,
    .refuse = refuse,
};
