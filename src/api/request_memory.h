/* Limits the memory that one request may use. A few bytes on the wire can become hundreds in
 * memory, so each request is charged to the queued.max.request.bytes budget before its handler
 * runs. A request whose response grows with the node's state is charged again for its results.
 * Threads: the connection's loop, unless a function says otherwise. */
#pragma once

#include "klamm/api/request.h"
#include "klamm/protocol/schema.h"

/* Sets the decoder's limits on memory and on the number of array entries. */
void kl_request_set_decode_limits(const struct kl_request *request, struct kl_decoder *decoder);

/* Charges a decoded request for the memory that its handler is expected to allocate. Returns
 * KL_LIMIT if the request is too large or the budget is exhausted. */
KL_MUST_USE enum kl_status kl_request_reserve_memory(const struct kl_request *request,
                                                     const struct kl_decoder *decoder,
                                                     struct kl_error *error);

/* Returns whether the request's arena has reached the size limit for a response. If so, the handler
 * must return errors for the remaining items instead of describing them. */
bool kl_request_response_is_full(const struct kl_request *request);

/* Charges the request for results that a coordinator shard has allocated in arena. *charged_bytes
 * tracks how much of the arena earlier calls have charged. If the budget is exhausted, frees the
 * arena's contents and returns false; the caller must then end the request with
 * kl_request_close_over_budget.
 * Threads: the thread that is using arena. */
bool kl_request_reserve_results(const struct kl_request *request, struct kl_arena *arena,
                                size_t *charged_bytes);

/* Closes the connection of a request whose results did not fit the budget. Consumes request. */
void kl_request_close_over_budget(struct kl_request *request);
