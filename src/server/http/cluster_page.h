/* The /cluster page: the cluster's health, brokers and partitions, as this node knows them.
 * Threads: any but a loop. */
#pragma once

#include "health/node_health.h"
#include "klamm/base/buf.h"
#include "klamm/config/node.h"
#include "klamm/metadata/image.h"

void kl_http_describe_cluster(const struct kl_node_config *node, struct kl_node_health *node_health,
                              const struct kl_image *image, struct kl_buf *out);
