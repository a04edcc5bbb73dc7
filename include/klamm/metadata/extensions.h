/* Settings of Klamm's own that work only if the controller is Klamm's too.
 * Threads: any. */
#pragma once

#include "klamm/config/config.h"
#include "klamm/metadata/image.h"

/* Fails if config uses one, and the controllers that are registered in image are all Kafka's. */
KL_MUST_USE enum kl_status kl_image_check_extensions(const struct kl_image *image,
                                                     const struct kl_config *config,
                                                     struct kl_error *error);
