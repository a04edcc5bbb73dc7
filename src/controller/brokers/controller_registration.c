/* Handles ControllerRegistration (KIP-919) and UnregisterController. */
#include "klamm/protocol/messages/controller_registration.h"
#include "core/soft_state.h"
#include "klamm/base/logging.h"
#include "klamm/config/config.h"
#include "klamm/controller/decisions.h"
#include "klamm/metadata/features.h"
#include "klamm/protocol/messages/unregister_controller.h"
#include "partitions/safe_defaults.h"

static struct kl_api_error register_controller(struct kl_operation *op, const void *message,
                                               void *response)
{
    const struct kl_controller_registration_request *request = message;
    if (op->image->metadata_version < KL_METADATA_CONTROLLER_REGISTRATION) {
        return KL_API_ERRORF(op, UNSUPPORTED_VERSION,
                             "Controllers register only from metadata.version %d.",
                             KL_METADATA_CONTROLLER_REGISTRATION);
    }
    if (request->controller_id < 0) {
        return KL_API_ERRORF(op, INVALID_REGISTRATION, "A controller's id cannot be negative.");
    }
    struct kl_raft_client *raft_client = op->soft->raft_client;
    if (raft_client->may_register &&
        !raft_client->may_register(raft_client, request->controller_id, request->incarnation_id)) {
        return KL_API_ERRORF(op, INVALID_REGISTRATION,
                             "Voter %d is another process: the one that answers at its address.",
                             request->controller_id);
    }
    struct kl_node_image controller = { .id = request->controller_id,
                                        .incarnation_id = request->incarnation_id };
    KL_NODE_IMAGE_SET_ENDPOINTS(&controller, op->arena, request->listeners, request->features);
    const struct kl_register_controller_record record =
        kl_controller_image_record(&controller, op->arena);
    const bool is_new = !kl_image_controller(op->image, controller.id);
    kl_operation_emit(op, &kl_register_controller_record_schema, &record);
    if (is_new) {
        kl_emit_defaults_for_new_controller(op);
    }
    KL_FILL_ERROR((struct kl_controller_registration_response *)response, KL_SUCCESS);
    return KL_SUCCESS;
}

KL_DEFINE_REFUSE_WITH_MESSAGE(refuse_controller, struct kl_controller_registration_response)

const struct kl_decision kl_decide_controller_registration = {
    .api = &kl_controller_registration_schema,
    .cluster_operation = KL_ACL_CLUSTER_ACTION,
    .may_span_batches = true,
    .decide = register_controller,
    .refuse = refuse_controller,
};

static struct kl_api_error unregister_controller(struct kl_operation *op, const void *request,
                                                 void *response)
{
    const int32_t id = ((const struct kl_unregister_controller_request *)request)->controller_id;
    if (id == kl_config_node(op->config)->id) {
        return KL_API_ERRORF(op, INVALID_REQUEST, "The active controller cannot be unregistered.");
    }
    if (op->image->metadata_version < KL_METADATA_CONTROLLER_UNREGISTRATION) {
        return KL_API_ERRORF(op, UNSUPPORTED_VERSION,
                             "Controllers can be unregistered only from metadata.version %d.",
                             KL_METADATA_CONTROLLER_UNREGISTRATION);
    }
    if (!kl_image_controller(op->image, id)) {
        return KL_API_ERRORF(op, CONTROLLER_ID_NOT_REGISTERED, "Controller %d is not registered.",
                             id);
    }
    kl_operation_emit(op, &kl_unregister_controller_record_schema,
                      &(struct kl_unregister_controller_record){ id });
    KL_INFO(CONTROLLER, "unregistered controller %d", id);
    KL_FILL_ERROR((struct kl_unregister_controller_response *)response, KL_SUCCESS);
    return KL_SUCCESS;
}

KL_DEFINE_REFUSE_WITH_MESSAGE(refuse_controller_unregistration,
                              struct kl_unregister_controller_response)

const struct kl_decision kl_decide_unregister_controller = {
    .api = &kl_unregister_controller_schema,
    .cluster_operation = KL_ACL_ALTER,
    .decide = unregister_controller,
    .refuse = refuse_controller_unregistration,
};
