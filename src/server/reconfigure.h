/* Keeps the published settings in step with the dynamic values in the metadata.
 * Threads: the control loop. */
#pragma once

#include <stdbool.h>

#include "klamm/base/rcu.h"

struct kl_image;

/* If this node's or the cluster's dynamic values differ between the images, publishes a new
 * version in settings and returns true; the caller then tells the parts that do not read the
 * cell as they go. before is NULL for the first image. With is_forced, it does so even if nothing
 * differs. */
bool kl_reconfigure(struct kl_rcu_pointer *settings, const struct kl_image *before,
                    const struct kl_image *after, bool is_forced);

/* If image has dynamic TLS or SASL values for this node, publishes a version with those alone and
 * returns true. */
bool kl_reconfigure_security(struct kl_rcu_pointer *settings, const struct kl_image *image);
