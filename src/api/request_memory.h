/* What one request may cost. A few bytes on the wire can stand for hundreds in memory, so every
 * request is weighed before its handler runs, and again where its reply follows the node's state.
 * Threads: the connection's loop, unless a function says otherwise. */
#pragma once

#include "klamm/api/request.h"
#include "klamm/protocol/schema.h"

/* Sets how much decoding the request may yield. */
void kl_request_set_decode_limits(const struct kl_request *request, struct kl_decoder *decoder);

/* Charges a decoded request for what its handler will build. KL_LIMIT if that cannot be had. */
KL_MUST_USE enum kl_status kl_request_reserve_memory(const struct kl_request *request,
                                                     const struct kl_decoder *decoder,
                                                     struct kl_error *error);

/* Whether the reply so far is as large as one may be, so that nothing more should be described. */
bool kl_request_response_is_full(const struct kl_request *request);

/* Charges the results that a shard has put in an arena, past the *charged_bytes of earlier calls.
 * If the budget cannot take them, empties the arena and returns false; the request must then end
 * with kl_request_close_over_budget. Threads: whoever has the arena. */
bool kl_request_reserve_results(const struct kl_request *request, struct kl_arena *arena,
                                size_t *charged_bytes);

/* Consumes request. */
void kl_request_close_over_budget(struct kl_request *request);
