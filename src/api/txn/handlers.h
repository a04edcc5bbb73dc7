/* The handlers of the transaction APIs, and the helpers that they share.
 * Threads: the connection's loop. */
#pragma once

#include "klamm/api/request.h"
#include "klamm/txn/txn_coordinator.h"

void kl_api_init_producer_id(struct kl_request *request);
void kl_api_add_partitions_to_txn(struct kl_request *request);
void kl_api_add_offsets_to_txn(struct kl_request *request);
void kl_api_end_txn(struct kl_request *request);
void kl_api_write_txn_markers(struct kl_request *request);
void kl_api_describe_transactions(struct kl_request *request);
void kl_api_list_transactions(struct kl_request *request);

/* Authorises Write on the transactional id, and then checks that the id is not empty. */
static inline enum kl_wire_error kl_api_check_txn_id(const struct kl_request *request,
                                                     struct kl_str id)
{
    if (!kl_request_authorize(request, KL_ACL_WRITE, KL_RESOURCE_TRANSACTIONAL_ID, id)) {
        return KL_WIRE_TRANSACTIONAL_ID_AUTHORIZATION_FAILED;
    }
    return id.size == 0 ? KL_WIRE_INVALID_REQUEST : KL_WIRE_NONE;
}

/* Maps PRODUCER_FENCED to INVALID_PRODUCER_EPOCH if the request is older than first_version, the
 * version of its API that introduced PRODUCER_FENCED (KIP-588). */
static inline enum kl_wire_error kl_api_fencing_error(const struct kl_request *request,
                                                      int16_t first_version,
                                                      enum kl_wire_error error)
{
    return error == KL_WIRE_PRODUCER_FENCED && request->version < first_version
               ? KL_WIRE_INVALID_PRODUCER_EPOCH
               : error;
}
