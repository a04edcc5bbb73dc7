/* Broker epoch validation and broker fencing, for use by the controller's other folders.
 * Threads: the control loop. */
#pragma once

#include "core/metrics.h"
#include "klamm/controller/operation.h"

/* Returns the broker's registration if it has that epoch. If this returns NULL, the caller should
 * respond with STALE_BROKER_EPOCH. */
const struct kl_node_image *kl_find_broker_with_epoch(const struct kl_operation *op, int32_t id,
                                                      int64_t epoch);

/* Fences the broker, unless it is already fenced, removes it from the ISRs and elects new leaders
 * for its partitions. Refreshes op->image. */
void kl_fence_broker(struct kl_operation *op, int32_t broker_id, enum kl_fence_cause cause);
