/* This node's effective config: its static config, overridden by the dynamic broker configs in the
 * controller's own image. Topic configs are validated and described against it.
 * Threads: the control loop. */
#pragma once

#include "klamm/controller/operation.h"

/* A zeroed struct is an empty cache. */
struct kl_effective_config_cache {
    struct kl_config *config;
    /* The cluster-wide and per-node dynamic configs that config was built from. Both are
     * retained. */
    const struct kl_config_image *cluster;
    const struct kl_config_image *node;
};

void kl_effective_config_cache_fini(struct kl_effective_config_cache *cache);

/* The result is valid until the next call of this function. */
const struct kl_config *kl_effective_config(struct kl_operation *op);
