/* The /cluster page: the brokers and the unhealthy partitions, as this node knows them.
 * Threads: any. */
#pragma once

#include "klamm/base/buf.h"
#include "klamm/config/node.h"
#include "klamm/metadata/image.h"

/* unready is why the node cannot serve, or NULL. */
void kl_http_describe_cluster(const struct kl_node_config *node, const char *unready,
                              const struct kl_image *image, struct kl_buf *out);
