/* The API table's rows for the balancer's requests, which the active controller processes. */
#include "admin/controller_handler.h"
#include "klamm/cluster/cluster.h"
#include "klamm/controller/core.h"
#include "klamm/protocol/messages/balancer.h"
#include "klamm/protocol/messages/report_load.h"

/* A controller that does not know the API would close the connection that all forwarded requests
 * share, so the broker refuses the request itself. */
static void forward_if_supported(struct kl_request *request, const struct kl_decision *decision)
{
    if (kl_cluster_controller_has_balancer(request->services->cluster)) {
        kl_request_forward(request);
    } else if (!kl_request_authorize_cluster(request, decision->cluster_operation)) {
        kl_api_refuse(request, decision, KL_WIRE_CLUSTER_AUTHORIZATION_FAILED);
    } else {
        const struct kl_api_error error = {
            KL_WIRE_UNSUPPORTED_VERSION,
            KL_STR("The active controller runs Apache Kafka or an earlier Klamm, and has no "
                   "balancer."),
        };
        kl_request_finish(request,
                          kl_decision_refusal(decision, request->body, error, request->arena));
    }
}

#define HANDLERS(name)                                     \
    KL_CONTROLLER_HANDLERS(name, NULL)                     \
    static void forward_##name(struct kl_request *request) \
    {                                                      \
        forward_if_supported(request, &kl_decide_##name);  \
    }

#define CONTROLLER_ROW(name) \
    KL_CONTROLLER_API(name, 0, 0), .is_forwarded = true, .is_advertised_extension = true
#define BROKER_ROW(name)                                                            \
    .schema = &kl_##name##_schema, .versions = { 0, 0 }, .listeners = KL_ON_BROKER, \
    .handle = forward_##name, .is_advertised_extension = true

HANDLERS(plan_moves)
HANDLERS(start_moves)
HANDLERS(cancel_moves)
HANDLERS(describe_moves)
KL_CONTROLLER_HANDLERS(report_load, NULL)

const struct kl_api kl_balancer_apis[] = {
    { CONTROLLER_ROW(plan_moves) },
    { CONTROLLER_ROW(start_moves) },
    { CONTROLLER_ROW(cancel_moves) },
    { CONTROLLER_ROW(describe_moves) },
    { BROKER_ROW(plan_moves) },
    { BROKER_ROW(start_moves) },
    { BROKER_ROW(cancel_moves) },
    { BROKER_ROW(describe_moves) },
    { KL_CONTROLLER_API(report_load, 0, 0), .is_advertised_extension = true },
    { 0 },
};
