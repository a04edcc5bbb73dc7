/* Ids for idempotent producers, which need no coordinator: each call gets a new id at epoch 0. */
#include "klamm/protocol/messages/init_producer_id.h"

#include "data.h"
#include "klamm/cluster/calls.h"

#define BLOCK_WAIT_MS 3000

static void refuse(struct kl_request *request, enum kl_wire_error error)
{
    struct kl_init_producer_id_response response = kl_init_producer_id_response_defaults;
    response.error_code = error;
    response.producer_epoch = -1;
    kl_request_finish(request, &response);
}

static void grant(void *arg, int64_t producer_id)
{
    struct kl_request *request = arg;
    if (producer_id < 0) {
        refuse(request, KL_WIRE_COORDINATOR_LOAD_IN_PROGRESS);
        return;
    }
    struct kl_init_producer_id_response response = kl_init_producer_id_response_defaults;
    response.producer_id = producer_id;
    response.producer_epoch = 0;
    kl_request_finish(request, &response);
}

static enum kl_wire_error check(const struct kl_request *request)
{
    const struct kl_init_producer_id_request *body = request->body;
    if (body->transactional_id.data) {
        if (!kl_request_may(request, KL_ACL_WRITE, KL_RESOURCE_TRANSACTIONAL_ID,
                            body->transactional_id)) {
            return KL_WIRE_TRANSACTIONAL_ID_AUTHORIZATION_FAILED;
        }
        return body->transactional_id.size == 0 ? KL_WIRE_INVALID_REQUEST
                                                : KL_WIRE_UNSUPPORTED_VERSION;
    }
    if (!kl_request_may_quietly(request, KL_ACL_IDEMPOTENT_WRITE, KL_RESOURCE_CLUSTER,
                                KL_CLUSTER_NAME) &&
        !kl_request_may_on_any(request, KL_ACL_WRITE, KL_RESOURCE_TOPIC)) {
        return KL_WIRE_CLUSTER_AUTHORIZATION_FAILED;
    }
    return (body->producer_id == -1) == (body->producer_epoch == -1) ? KL_WIRE_NONE
                                                                     : KL_WIRE_INVALID_REQUEST;
}

void kl_api_init_producer_id(struct kl_request *request)
{
    struct kl_cluster *cluster = request->services->cluster;
    const enum kl_wire_error error = check(request);
    int64_t producer_id = -1;
    if (error != KL_WIRE_NONE) {
        refuse(request, error);
    } else if (kl_cluster_take_producer_id(cluster, &producer_id)) {
        grant(request, producer_id);
    } else {
        kl_cluster_await_producer_id(cluster, BLOCK_WAIT_MS, grant, request);
    }
}
