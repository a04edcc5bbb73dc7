/* The API table's rows for the requests with which nodes measure lag and gather the status page.
 * Only nodes may send them. The server answers two of them, through kl_services. */
#include "klamm/protocol/messages/describe_backlog.h"
#include "klamm/protocol/messages/describe_node.h"
#include "klamm/protocol/messages/relay_overview.h"
#include "status/handlers.h"
#include "table.h"

static void describe_node(struct kl_request *request)
{
    if (kl_request_authorize_cluster(request, KL_ACL_CLUSTER_ACTION)) {
        request->services->describe_node(request);
        return;
    }
    struct kl_describe_node_response response = kl_describe_node_response_defaults;
    response.error_code = KL_WIRE_CLUSTER_AUTHORIZATION_FAILED;
    kl_request_finish(request, &response);
}

static void relay_overview(struct kl_request *request)
{
    if (kl_request_authorize_cluster(request, KL_ACL_CLUSTER_ACTION)) {
        request->services->relay_overview(request);
        return;
    }
    struct kl_relay_overview_response response = kl_relay_overview_response_defaults;
    response.error_code = KL_WIRE_CLUSTER_AUTHORIZATION_FAILED;
    kl_request_finish(request, &response);
}

const struct kl_api kl_status_apis[] = {
    {
        .schema = &kl_describe_backlog_schema,
        .versions = { 0, 0 },
        .listeners = KL_ON_BROKER,
        .is_advertised_extension = true,
        .handle = kl_api_describe_backlog,
    },
    {
        .schema = &kl_describe_node_schema,
        .versions = { 0, 0 },
        .listeners = KL_ON_BROKER | KL_ON_CONTROLLER,
        .is_advertised_extension = true,
        .handle = describe_node,
    },
    {
        .schema = &kl_relay_overview_schema,
        .versions = { 0, 0 },
        .listeners = KL_ON_CONTROLLER,
        .is_advertised_extension = true,
        .handle = relay_overview,
    },
    { 0 },
};
