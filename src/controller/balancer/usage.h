/* Counts the replicas and leaderships of the brokers that are drained or being decommissioned. The
 * counts follow the changes between images, so that polling them does not visit every partition.
 * Threads: the control loop. */
#pragma once

#include "klamm/base/vec.h"
#include "klamm/controller/operation.h"

struct kl_broker_usage {
    int32_t broker_id;
    int32_t replicas;
    int32_t leaders;
};

struct kl_broker_usages {
    const struct kl_image *image; /* Retained: the image that was counted. NULL if all is empty. */
    KL_VEC(struct kl_broker_usage) all;
};

/* Visits every partition. */
struct kl_broker_usage kl_broker_usage_count(const struct kl_image *image, int32_t broker_id);

/* Like kl_broker_usage_count, but only the first call for a broker visits every partition. */
struct kl_broker_usage kl_broker_usages_get(struct kl_broker_usages *usages,
                                            const struct kl_image *image, int32_t broker_id);

/* Brings the counts up to image, and drops those of the brokers that have no mark in it. Call it
 * after each change, so that no old image is retained. */
void kl_broker_usages_update(struct kl_broker_usages *usages, const struct kl_image *image);

void kl_broker_usages_fini(struct kl_broker_usages *usages);
