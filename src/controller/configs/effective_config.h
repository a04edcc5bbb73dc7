/* This node's settings with the dynamic layers of the controller's own image, against which topic
 * configs are checked and described.
 * Threads: the control loop. */
#pragma once

#include "klamm/controller/operation.h"

/* Zeroed, it is empty. */
struct kl_effective_config_cache {
    struct kl_config *config;
    const struct kl_config_image *cluster; /* What config was made from; both are retained. */
    const struct kl_config_image *node;
};

void kl_effective_config_cache_fini(struct kl_effective_config_cache *cache);

/* Borrowed until the next call. */
const struct kl_config *kl_effective_config(struct kl_operation *op);
