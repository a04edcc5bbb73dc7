/* Where request frames enter the API.
 * Threads: the connection's loop. */
#pragma once

#include "klamm/api/services.h"
#include "klamm/base/buf.h"
#include "klamm/net/call.h"

/* Builds the table and its metrics. Call it before any other thread uses this area. */
void kl_api_init(void);

/* The handlers for a broker's and a controller's socket server. services is a struct
 * kl_services. Both consume call. */
void kl_api_on_broker_call(void *services, struct kl_call *call);
void kl_api_on_controller_call(void *services, struct kl_call *call);
