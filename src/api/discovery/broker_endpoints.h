/* Describes brokers and replicas as a client on a given listener can reach them, for Metadata,
 * DescribeCluster and DescribeTopicPartitions.
 * Threads: any. */
#pragma once

#include "klamm/api/request.h"
#include "klamm/metadata/image.h"
#include "klamm/protocol/types.h"

/* Returns the broker's endpoint for listener, or NULL if the broker is unknown or has no such
 * listener. */
const struct kl_node_endpoint *kl_api_broker_endpoint(const struct kl_image *image,
                                                      struct kl_str listener, int32_t broker_id);

/* Returns the broker id to report to clients as the controller, or -1 if no broker is reachable.
 * Any unfenced broker will do, because all forward admin requests to the active controller. */
int32_t kl_api_advertised_controller(const struct kl_request *request,
                                     const struct kl_image *image);

/* Returns the replicas whose broker is fenced or lacks the request's listener, or whose log
 * directory is offline. */
struct kl_i32_array kl_api_offline_replicas(const struct kl_request *request,
                                            const struct kl_image *image,
                                            const struct kl_partition_image *partition);

/* Converts ids to a response array without copying them. */
static inline struct kl_i32_array kl_api_broker_ids(struct kl_broker_ids ids)
{
    return kl_i32_array_of(ids.items, ids.count);
}
