/* Handles DescribeCluster, which lists the brokers on a broker listener and the controllers on a
 * controller listener (KIP-700, KIP-919). */
#include "klamm/protocol/messages/describe_cluster.h"

#include "discovery.h"
#include "discovery/broker_endpoints.h"
#include "klamm/cluster/cluster.h"
#include "klamm/config/config.h"
#include "klamm/quorum/quorum.h"

enum {
    ENDPOINT_BROKERS = 1,
    ENDPOINT_CONTROLLERS = 2
};

const char *kl_request_cluster_id(const struct kl_request *request)
{
    return request->is_on_controller ? kl_quorum_cluster_id(request->services->quorum)
                                     : kl_cluster_id(request->services->cluster);
}

int32_t kl_request_cluster_operations(const struct kl_request *request)
{
    return kl_request_authorize_cluster(request, KL_ACL_DESCRIBE)
               ? kl_request_authorized_operations(request, KL_RESOURCE_CLUSTER, KL_CLUSTER_NAME)
               : 0;
}

static void add_brokers(const struct kl_request *request,
                        struct kl_describe_cluster_response *response)
{
    const struct kl_describe_cluster_request *body = request->body;
    const struct kl_image *image = kl_request_image(request);
    KL_TREE_EACH(struct kl_node_image, broker, &image->brokers) {
        const struct kl_node_endpoint *endpoint = kl_node_image_endpoint(broker, request->listener);
        if (endpoint && (!broker->fenced || body->include_fenced_brokers)) {
            *kl_describe_cluster_response_broker_push(request->arena, &response->brokers) =
                (struct kl_describe_cluster_response_broker){
                    .broker_id = broker->id,
                    .host = endpoint->host,
                    .port = endpoint->port,
                    .rack = broker->rack,
                    .is_fenced = broker->fenced,
                };
        }
    }
    response->controller_id = kl_api_advertised_controller(request, image);
}

static void add_controllers(const struct kl_request *request,
                            struct kl_describe_cluster_response *response)
{
    struct kl_voter_set voters;
    kl_quorum_voters(request->services->quorum, &voters);
    KL_EACH(voter, voters) {
        if (voter->address.host[0]) {
            *kl_describe_cluster_response_broker_push(request->arena, &response->brokers) =
                (struct kl_describe_cluster_response_broker){
                    .broker_id = voter->id,
                    .host = kl_arena_str(request->arena, kl_str_from(voter->address.host)),
                    .port = voter->address.port,
                };
        }
    }
    response->controller_id = kl_quorum_leader_id(request->services->quorum);
}

static enum kl_wire_error check(const struct kl_request *request, struct kl_str *message)
{
    const struct kl_describe_cluster_request *body = request->body;
    /* Kafka's controllers require Alter on the cluster. ClusterAction is accepted too, because a
     * broker with empty log directories learns the cluster id from this request. */
    if (request->is_on_controller &&
        !kl_request_authorize_unlogged(request, KL_ACL_CLUSTER_ACTION, KL_RESOURCE_CLUSTER,
                                       KL_CLUSTER_NAME) &&
        !kl_request_authorize_cluster(request, KL_ACL_ALTER)) {
        return KL_WIRE_CLUSTER_AUTHORIZATION_FAILED;
    }
    if (body->endpoint_type != ENDPOINT_BROKERS && body->endpoint_type != ENDPOINT_CONTROLLERS) {
        *message = KL_STR("The endpoint type is unknown.");
        return KL_WIRE_UNSUPPORTED_ENDPOINT_TYPE;
    }
    if ((body->endpoint_type == ENDPOINT_CONTROLLERS) != request->is_on_controller) {
        *message = request->is_on_controller
                       ? KL_STR("This is a controller's listener, but brokers were asked for.")
                       : KL_STR("This is a broker's listener, but controllers were asked for.");
        return request->version == 0 ? KL_WIRE_INVALID_REQUEST : KL_WIRE_MISMATCHED_ENDPOINT_TYPE;
    }
    if (!kl_request_cluster_id(request)) {
        *message = KL_STR("The voters have not yet agreed on a cluster id.");
        return KL_WIRE_NOT_CONTROLLER;
    }
    return KL_WIRE_NONE;
}

void kl_api_describe_cluster(struct kl_request *request)
{
    const struct kl_describe_cluster_request *body = request->body;
    struct kl_describe_cluster_response response = kl_describe_cluster_response_defaults;
    response.error_code = check(request, &response.error_message);
    if (response.error_code != KL_WIRE_NONE) {
        kl_request_finish(request, &response);
        return;
    }
    response.endpoint_type = body->endpoint_type;
    response.cluster_id = kl_str_from(kl_request_cluster_id(request));
    if (request->is_on_controller) {
        add_controllers(request, &response);
    } else {
        add_brokers(request, &response);
    }
    if (body->include_cluster_authorized_operations) {
        response.cluster_authorized_operations = kl_request_cluster_operations(request);
    }
    kl_request_finish(request, &response);
}
