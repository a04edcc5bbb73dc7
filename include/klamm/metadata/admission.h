/* Checks that Klamm implements everything that a cluster has enabled. A controller rejects a broker
 * that lacks a feature without naming the feature, so these checks tell the operator the cause and
 * the fix.
 * Threads: any. */
#pragma once

#include <stdint.h>

#include "klamm/base/status.h"
#include "klamm/metadata/image.h"

/* Fails with KL_UNSUPPORTED if a feature's level is higher than Klamm supports. The message
 * includes the kafka-features.sh command that downgrades the features, addressed to the Kafka
 * controller at host and port. host may be NULL. */
KL_MUST_USE enum kl_status kl_admission_check_features(const struct kl_image *image,
                                                       const char *host, uint16_t port,
                                                       struct kl_error *error);

struct kl_config;

/* The name of some topic that has remote.storage.enable=true, or NULL. */
const char *kl_image_tiered_topic(const struct kl_image *image);

/* Fails with KL_UNSUPPORTED if there is such a topic, and config is that of a broker without a
 * store. */
KL_MUST_USE enum kl_status kl_admission_check_topics(const struct kl_image *image,
                                                     const struct kl_config *config,
                                                     struct kl_error *error);

/* Runs both checks above. */
KL_MUST_USE enum kl_status kl_admission_check(const struct kl_image *image,
                                              const struct kl_config *config, const char *host,
                                              uint16_t port, struct kl_error *error);
