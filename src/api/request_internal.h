/* The per-request state that dispatch, forwarding, throttling and responding share, and that
 * handlers do not see.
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
    struct kl_bytes frame; /* Header and body as they arrived. */
    /* The Envelope that carried the request and will carry its response, or NULL. */
    struct kl_request *envelope;

    /* For client quotas. */
    int64_t busy_ns;
    int32_t throttle_ms;
    enum kl_quota_kind throttled_by;

    bool is_metered; /* It counts in its client's usage. */
};

static inline struct kl_request_context *kl_request_context_of(const struct kl_request *request)
{
    return KL_CONTAINER_OF(request, struct kl_request_context, request);
}

/* Decodes the header of context->frame, finds the route, and decodes the body. Returns
 * KL_UNSUPPORTED for an API or version that is not served, KL_INVALID for a malformed frame, and
 * KL_LIMIT for a request over the memory limits. If the header was decoded, the correlation id and
 * the route, if there is one, are set even on failure. */
KL_MUST_USE enum kl_status kl_request_decode(struct kl_request_context *context,
                                             struct kl_error *error);
