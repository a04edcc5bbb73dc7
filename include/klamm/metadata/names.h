/* Topic names that cannot exist side by side.
 * Threads: any. */
#pragma once

#include "klamm/metadata/image.h"

/* Another topic whose name differs from this legal one only in '.' for '_', or NULL. Kafka
 * forbids such pairs, because its metrics would confuse them. */
const struct kl_topic_image *kl_image_colliding_topic(const struct kl_image *image,
                                                      struct kl_str name);
