/* A request as the dispatcher, the reply path and forwarding know it.
 * Threads: the connection's loop. */
#pragma once

#include "klamm/api/request.h"
#include "klamm/net/call.h"
#include "klamm/security/client_quotas.h"
#include "table.h"

struct kl_request_context {
    struct kl_request request;
    const struct kl_route *route;
    int32_t correlation_id;
    struct kl_bytes frame;       /* Header and body as they arrived. */
    struct kl_request *envelope; /* The Envelope that carried it, which its reply goes into. */

    /* For client quotas. */
    int64_t busy_ns;
    int32_t throttle_ms;
    enum kl_quota_kind throttled_by;
};

static inline struct kl_request_context *kl_request_context_of(const struct kl_request *request)
{
    return KL_CONTAINER_OF(request, struct kl_request_context, request);
}

/* Finds the route for exchange->frame and decodes it. KL_UNSUPPORTED for an API or version that
 * is not served, KL_INVALID for a malformed frame, and KL_LIMIT for one that lists too much. The
 * correlation id and the route, if any, are set even then. */
KL_MUST_USE enum kl_status kl_request_decode(struct kl_request_context *context,
                                             struct kl_error *error);
