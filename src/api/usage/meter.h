/* Counts each request on its own connection. A loop adds its connections' counts to the shared
 * totals ten times a second, so a request takes no lock and looks nothing up.
 * Threads: the connection's loop. */
#pragma once

#include "klamm/api/request.h"

/* Counts a request that has been decoded, unless it is exempt from quotas or comes from this
 * node. */
void kl_meter_count_request(struct kl_request *request);

/* Counts the response's size, which is zero if there is none, and the request's throttle time. */
void kl_meter_count_response(struct kl_request *request, size_t size_bytes);
