/* Serves a request with one of the controller's decisions.
 * Threads: the control loop for handlers; any loop for refusals. */
#pragma once

#include "klamm/controller/decisions.h"
#include "table.h"

/* Authorises the request, has it decided, and replies after the commit. on_response, which may be
 * NULL, sees the response first. Consumes request. */
void kl_api_submit_to_controller(struct kl_request *request, const struct kl_decision *decision,
                                 void (*on_response)(struct kl_request *request, void *response));

/* Consumes request. */
void kl_api_refuse(struct kl_request *request, const struct kl_decision *decision,
                   enum kl_wire_error error);

/* Defines handle_<name> and refuse_<name> for kl_decide_<name>. */
#define KL_CONTROLLER_HANDLERS(name, on_response)                                   \
    static void handle_##name(struct kl_request *request)                           \
    {                                                                               \
        kl_api_submit_to_controller(request, &kl_decide_##name, (on_response));     \
    }                                                                               \
    static void refuse_##name(struct kl_request *request, enum kl_wire_error error) \
    {                                                                               \
        kl_api_refuse(request, &kl_decide_##name, error);                           \
    }

/* The fields of a row that uses them. */
#define KL_CONTROLLER_API(name, min, max)                                                       \
    .schema = &kl_##name##_schema, .versions = { (min), (max) }, .listeners = KL_ON_CONTROLLER, \
    .handle = handle_##name, .refuse = refuse_##name
