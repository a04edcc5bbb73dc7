/* Detects topic names that collide with an existing topic.
 * Threads: any. */
#pragma once

#include "klamm/metadata/image.h"

/* Returns a topic whose name differs from name only by exchanging '.' and '_', or NULL. name must
 * be a valid topic name. Kafka forbids such pairs because their metric names would be the same. */
const struct kl_topic_image *kl_image_colliding_topic(const struct kl_image *image,
                                                      struct kl_str name);
