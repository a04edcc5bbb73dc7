/* The entry points through which the socket servers pass request frames to the API handlers.
 * Threads: the connection's loop. */
#pragma once

#include "klamm/api/services.h"
#include "klamm/base/buf.h"
#include "klamm/net/call.h"

/* Builds the API table and its request metrics. Call it before any other thread uses this area. */
void kl_api_init(void);

/* The request callbacks for the broker's and the controller's socket server. services points to a
 * struct kl_services. Both consume call. */
void kl_api_on_broker_call(void *services, struct kl_call *call);
void kl_api_on_controller_call(void *services, struct kl_call *call);
