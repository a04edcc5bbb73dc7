/* Enforces client quotas on requests. A client that exceeds a quota gets its response immediately,
 * with a throttle time, and its connection is muted for that long (KIP-219). While no quota is
 * configured, these functions do almost no work.
 * Threads: the connection's loop. */
#pragma once

#include "klamm/api/request.h"

/* Runs the request's handler, and measures its time for the request time quota. */
void kl_throttle_handle(struct kl_request *request);

/* Whether any client quota is configured. */
bool kl_throttle_has_quotas(const struct kl_request *request);

/* Whether no quota applies to the request, as for one between brokers. */
bool kl_throttle_is_exempt(const struct kl_request *request);

/* Adds work that was done for the request outside its handler to its time for that quota. */
void kl_throttle_add_busy_time(struct kl_request *request, int64_t busy_ns);

/* Charges a request that is ending, sets the response's throttle time, and mutes the connection if
 * the client is over a quota. response is NULL if none is sent. */
void kl_throttle_finish(struct kl_request *request, void *response);

/* Charges count partitions that the controller is about to create or delete to the controller
 * mutation quota (KIP-599). Returns false if the client is already over the quota and its request
 * version supports THROTTLING_QUOTA_EXCEEDED. An older client is throttled instead. */
bool kl_throttle_controller_mutation(struct kl_request *request, int32_t count);

/* Charges an automatically created topic to the same quota, or returns false if the client is
 * already over it. The client is not throttled, so the rest of its Metadata is not delayed. */
bool kl_throttle_auto_creation(struct kl_request *request, int32_t count);
