/* Submits a request to the controller, and sends the controller's response. */
#include "admin/controller_handler.h"

#include "klamm/controller/controller.h"
#include "throttle.h"

struct pending {
    struct kl_controller_call call;
    struct kl_request *request;
    void (*on_response)(struct kl_request *request, void *response);
};

void kl_api_refuse(struct kl_request *request, const struct kl_decision *decision,
                   enum kl_wire_error error)
{
    kl_request_finish(request, kl_decision_refusal(decision, request->body, kl_api_error_of(error),
                                                   request->arena));
}

static bool may(void *arg, enum kl_acl_operation operation, enum kl_resource_type type,
                struct kl_str name, bool is_denial_logged)
{
    return is_denial_logged ? kl_request_authorize(arg, operation, type, name)
                            : kl_request_authorize_unlogged(arg, operation, type, name);
}

static bool may_change_partitions(void *request, int32_t count)
{
    return kl_throttle_controller_mutation(request, count);
}

static void on_done(struct kl_controller_call *call, void *response)
{
    const struct pending *pending = KL_CONTAINER_OF(call, struct pending, call);
    if (pending->on_response) {
        pending->on_response(pending->request, response);
    }
    kl_request_finish(pending->request, response);
}

void kl_api_submit_to_controller(struct kl_request *request, const struct kl_decision *decision,
                                 void (*on_response)(struct kl_request *request, void *response))
{
    if (decision->cluster_operation != KL_ACL_UNKNOWN &&
        !kl_request_authorize_cluster(request, decision->cluster_operation)) {
        kl_api_refuse(request, decision, KL_WIRE_CLUSTER_AUTHORIZATION_FAILED);
        return;
    }
    struct pending *pending = KL_ARENA_NEW(request->arena, struct pending);
    *pending = (struct pending){
        .call = {
            .decision = decision,
            .request = request->body,
            .version = request->version,
            .permissions = {
                .may = may,
                .may_change_partitions = may_change_partitions,
                .arg = request,
                .principal = request->principal,
            },
            .arena = request->arena,
            .on_done = on_done,
        },
        .request = request,
        .on_response = on_response,
    };
    kl_controller_submit(request->services->controller, &pending->call);
}
