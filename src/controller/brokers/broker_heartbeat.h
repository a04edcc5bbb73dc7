/* Steps in a broker's life that several decisions take.
 * Threads: the control loop. */
#pragma once

#include "core/metrics.h"
#include "klamm/controller/operation.h"

/* The registration with that id and epoch, or NULL: answer STALE_BROKER_EPOCH. */
const struct kl_node_image *kl_find_broker_with_epoch(const struct kl_operation *op, int32_t id,
                                                      int64_t epoch);

/* Fences the broker, unless it is fenced already, and moves its partitions. Refreshes op->image. */
void kl_fence_broker(struct kl_operation *op, int32_t broker_id, enum kl_fence_cause cause);
