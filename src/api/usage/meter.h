/* Counts each request on its own connection. A loop adds its connections' counts to the shared
 * totals ten times a second, so a request takes no lock and looks nothing up.
 * Threads: the connection's loop. */
#pragma once

#include "klamm/api/request.h"
#include "klamm/security/client_quotas.h"

/* Both do nothing once the connection has closed. A response that is not sent has no size. */
void kl_meter_count_request(const struct kl_request *request, size_t size_bytes);
void kl_meter_count_response(const struct kl_request *request, size_t size_bytes,
                             int32_t throttle_ms, enum kl_quota_kind throttled_by);
