/* The common handler for APIs that the controller processes.
 * Threads: the control loop, but kl_api_refuse may run on any loop. */
#pragma once

#include "klamm/controller/decisions.h"
#include "table.h"

/* Authorises the request, submits it to the controller, and responds once the resulting metadata
 * records are committed. on_response, which may be NULL, is called with the response just before it
 * is sent. Consumes request. */
void kl_api_submit_to_controller(struct kl_request *request, const struct kl_decision *decision,
                                 void (*on_response)(struct kl_request *request, void *response));

/* Responds with error for every item in the request. Consumes request. */
void kl_api_refuse(struct kl_request *request, const struct kl_decision *decision,
                   enum kl_wire_error error);

/* Defines handle_<name> and refuse_<name>, which serve an API with the controller's handler of that
 * name. */
#define KL_CONTROLLER_HANDLERS(name, on_response)                                   \
    static void handle_##name(struct kl_request *request)                           \
    {                                                                               \
        kl_api_submit_to_controller(request, &kl_decide_##name, (on_response));     \
    }                                                                               \
    static void refuse_##name(struct kl_request *request, enum kl_wire_error error) \
    {                                                                               \
        kl_api_refuse(request, &kl_decide_##name, error);                           \
    }

/* The fields of the API table row for an API whose handlers KL_CONTROLLER_HANDLERS defined. */
#define KL_CONTROLLER_API(name, min, max)                                                       \
    .schema = &kl_##name##_schema, .versions = { (min), (max) }, .listeners = KL_ON_CONTROLLER, \
    .handle = handle_##name, .refuse = refuse_##name
