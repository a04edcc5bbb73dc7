/* Describes the registered brokers, for /cluster and /overview.
 * Threads: any but a loop, because the cost is proportional to the number of replicas. */
#pragma once

#include "klamm/base/json.h"
#include "klamm/metadata/image.h"

/* Returns an array with an object for each broker, in order of id. */
json_t *kl_brokers_json(const struct kl_image *image);

/* The node's first address as "host:port", or null. */
json_t *kl_node_address_json(const struct kl_node_image *node);
