/* What a broker tells the controller about itself.
 * Threads: the control loop. */
#pragma once

#include "context.h"
#include "klamm/metadata/image.h"
#include "klamm/protocol/messages/broker_registration.h"

/* Zeroed but for the incarnation id, it is ready. */
struct kl_registration {
    struct kl_uuid incarnation_id;
    struct kl_broker_registration_request request;
    int16_t metadata_version; /* The cluster's, when request was made. */
    struct kl_arena arena;
};

/* Makes the request describe the broker as it is now. */
void kl_registration_refresh(struct kl_registration *registration,
                             const struct kl_cluster_context *context,
                             const struct kl_image *image);

/* Whether the advertised listeners have changed since, or the cluster has been upgraded to a
 * metadata.version at which the controller records a broker's directories. */
bool kl_registration_is_outdated(const struct kl_registration *registration,
                                 const struct kl_cluster_context *context,
                                 const struct kl_image *image);

/* Fails if a log directory is offline and the controller has no way to learn of it. It would
 * leave this broker to lead that directory's partitions. */
KL_MUST_USE enum kl_status
kl_registration_check_directories(const struct kl_cluster_context *context,
                                  const struct kl_image *image, struct kl_error *error);

/* Threads: any. */
void kl_registration_fini(struct kl_registration *registration);

/* Why the controller may have answered a registration with that error. */
const char *kl_registration_explain(int16_t code);
