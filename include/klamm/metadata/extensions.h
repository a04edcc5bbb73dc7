/* Checks for the Klamm-specific settings that work only if the controller also runs Klamm.
 * Threads: any. */
#pragma once

#include "klamm/config/config.h"
#include "klamm/metadata/image.h"

/* Fails with KL_UNSUPPORTED if config sets klamm.min.insync.racks, klamm.preferred.leader.rack or
 * klamm.balancer.enable while all controllers registered in image run Apache Kafka. */
KL_MUST_USE enum kl_status kl_image_check_extensions(const struct kl_image *image,
                                                     const struct kl_config *config,
                                                     struct kl_error *error);
