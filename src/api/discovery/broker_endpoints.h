/* Where things are, as a client on one listener should be told.
 * Threads: any. */
#pragma once

#include "klamm/api/request.h"
#include "klamm/metadata/image.h"
#include "klamm/protocol/types.h"

/* NULL if the broker is unknown or has no such listener. */
const struct kl_node_endpoint *kl_api_broker_endpoint(const struct kl_image *image,
                                                      struct kl_str listener, int32_t broker_id);

/* Whom clients should take for the controller. Any live broker will do, since all forward. */
int32_t kl_api_advertised_controller(const struct kl_request *request,
                                     const struct kl_image *image);

/* The replicas that are fenced, on a failed disk, or out of the client's reach. */
struct kl_i32_array kl_api_offline_replicas(const struct kl_request *request,
                                            const struct kl_image *image,
                                            const struct kl_partition_image *partition);

/* Borrows ids. */
static inline struct kl_i32_array kl_api_broker_ids(struct kl_broker_ids ids)
{
    return kl_i32_array_of(ids.items, ids.count);
}
