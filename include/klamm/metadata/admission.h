/* Whether Klamm implements all that a cluster has turned on. A controller refuses a broker that
 * lacks a feature without saying which; this gives the operator the cause and the cure.
 * Threads: any. */
#pragma once

#include <stdint.h>

#include "klamm/base/status.h"
#include "klamm/metadata/image.h"

/* KL_UNSUPPORTED, with the command that would lower the features on the Kafka controller at that
 * address. host may be NULL. */
KL_MUST_USE enum kl_status kl_admission_check_features(const struct kl_image *image,
                                                       const char *host, uint16_t port,
                                                       struct kl_error *error);

/* KL_UNSUPPORTED if a topic keeps segments in remote storage. */
KL_MUST_USE enum kl_status kl_admission_check_topics(const struct kl_image *image,
                                                     struct kl_error *error);

/* Both. */
KL_MUST_USE enum kl_status kl_admission_check(const struct kl_image *image, const char *host,
                                              uint16_t port, struct kl_error *error);
