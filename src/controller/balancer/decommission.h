/* The last steps of a decommission, which follow from the broker's mark rather than from a plan.
 * Threads: the control loop. */
#pragma once

#include "klamm/controller/operation.h"

struct kl_broker_usage {
    int32_t replicas;
    int32_t leaders;
};

/* Visits every partition. */
struct kl_broker_usage kl_broker_usage(const struct kl_image *image, int32_t broker_id);

/* Unregisters each broker that is being decommissioned, has no replicas and has stopped, and
 * removes its mark. Returns one that still has replicas, or -1. */
int32_t kl_finish_decommissions(struct kl_operation *op);

bool kl_has_decommissions(const struct kl_image *image, struct kl_arena *scratch);
