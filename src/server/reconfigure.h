/* Keeps the node's published config up to date with the dynamic broker configs in the metadata
 * (KIP-226).
 * Threads: the control loop. */
#pragma once

#include <stdbool.h>

#include "klamm/base/rcu.h"

struct kl_image;

/* Publishes a new config in settings and returns true if the dynamic configs of this node or the
 * cluster-wide defaults differ between the images, or if is_forced is set. The caller must then
 * update the components that do not read settings at each use. before is NULL for the first
 * image. */
bool kl_reconfigure(struct kl_rcu_pointer *settings, const struct kl_image *before,
                    const struct kl_image *after, bool is_forced);

/* If image has dynamic TLS or SASL configs for this node, publishes a config in which those are the
 * only dynamic values, and returns true. */
bool kl_reconfigure_security(struct kl_rcu_pointer *settings, const struct kl_image *image);
