/* The API table's rows for CreateAcls, DeleteAcls and DescribeAcls, and the handlers of the first
 * two, which pass them to the controller. */
#include "admin/controller_handler.h"
#include "describe.h"
#include "klamm/protocol/messages/create_acls.h"
#include "klamm/protocol/messages/delete_acls.h"
#include "klamm/protocol/messages/describe_acls.h"

static void submit(struct kl_request *request, const struct kl_decision *decision)
{
    if (request->services->authorizer) {
        kl_api_submit_to_controller(request, decision, NULL);
    } else {
        kl_api_refuse(request, decision, KL_WIRE_SECURITY_DISABLED);
    }
}

static void handle_create_acls(struct kl_request *request)
{
    submit(request, &kl_decide_create_acls);
}

static void refuse_create_acls(struct kl_request *request, enum kl_wire_error error)
{
    kl_api_refuse(request, &kl_decide_create_acls, error);
}

static void handle_delete_acls(struct kl_request *request)
{
    submit(request, &kl_decide_delete_acls);
}

static void refuse_delete_acls(struct kl_request *request, enum kl_wire_error error)
{
    kl_api_refuse(request, &kl_decide_delete_acls, error);
}

const struct kl_api kl_acl_apis[] = {
    { KL_CONTROLLER_API(create_acls, 1, 3), .is_forwarded = true },
    { KL_CONTROLLER_API(delete_acls, 1, 3), .is_forwarded = true },
    {
        .schema = &kl_describe_acls_schema,
        .versions = { 1, 3 },
        .listeners = KL_ON_BROKER | KL_ON_CONTROLLER,
        .handle = kl_api_describe_acls,
    },
    { 0 },
};
