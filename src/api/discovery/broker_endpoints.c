/* Works out which brokers and replicas a client can reach through its listener. */
#include "discovery/broker_endpoints.h"

const struct kl_node_endpoint *kl_api_broker_endpoint(const struct kl_image *image,
                                                      struct kl_str listener, int32_t broker_id)
{
    const struct kl_node_image *broker = kl_image_broker(image, broker_id);
    return broker ? kl_node_image_endpoint(broker, listener) : NULL;
}

static bool is_reachable(const struct kl_node_image *broker, struct kl_str listener)
{
    return broker && !broker->fenced && kl_node_image_endpoint(broker, listener);
}

int32_t kl_api_advertised_controller(const struct kl_request *request, const struct kl_image *image)
{
    /* Prefers a broker that is not shutting down, and then this broker, which the client is known
     * to reach. */
    int32_t chosen = -1;
    int chosen_rank = 0;
    KL_TREE_EACH(struct kl_node_image, broker, &image->brokers) {
        const int rank =
            1 + (broker->id == request->services->node_id) + 2 * kl_broker_is_active(broker);
        if (rank > chosen_rank && is_reachable(broker, request->listener)) {
            chosen = broker->id;
            chosen_rank = rank;
        }
    }
    return chosen;
}

struct kl_i32_array kl_api_offline_replicas(const struct kl_request *request,
                                            const struct kl_image *image,
                                            const struct kl_partition_image *partition)
{
    struct kl_i32_array offline = { 0 };
    KL_EACH(id, partition->replicas) {
        const struct kl_node_image *broker = kl_image_broker(image, *id);
        if (!is_reachable(broker, request->listener) ||
            !kl_broker_has_online_directory(broker, kl_partition_image_directory(partition, *id))) {
            *kl_i32_push(request->arena, &offline) = *id;
        }
    }
    return offline;
}
