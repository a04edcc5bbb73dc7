/* The last steps of a decommission, which follow from the broker's mark rather than from a plan.
 * Threads: the control loop. */
#pragma once

#include "klamm/controller/operation.h"

/* Unregisters each broker that is being decommissioned, has no replicas and has stopped, and
 * removes its mark. Returns one that still has replicas, or -1. */
int32_t kl_finish_decommissions(struct kl_operation *op);

bool kl_has_decommissions(const struct kl_image *image, struct kl_arena *scratch);
