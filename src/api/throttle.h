/* Client quotas on the request path. A client that is over one gets its reply at once, with the
 * time that it should wait, and its connection is not read for that long (KIP-219). While the
 * cluster has no quota, each function here costs one comparison.
 * Threads: the connection's loop. */
#pragma once

#include "klamm/api/request.h"

/* Runs the request's handler, and measures the time that it takes. */
void kl_throttle_handle(struct kl_request *request);

/* Charges the request as it ends, and mutes its connection if need be. response may be NULL. */
void kl_throttle_finish(struct kl_request *request, void *response);

/* Charges partitions that the controller is about to create or delete. False if the client is
 * already over its quota and knows THROTTLING_QUOTA_EXCEEDED; an older one is only muted. */
bool kl_throttle_controller_mutation(struct kl_request *request, int32_t count);

/* Likewise for a topic that is created on demand. Its client is neither told nor muted, since the
 * rest of its Metadata is still wanted. */
bool kl_throttle_auto_creation(struct kl_request *request, int32_t count);
