/* Builds the broker's BrokerRegistration request.
 * Threads: the control loop. */
#pragma once

#include "context.h"
#include "klamm/metadata/image.h"
#include "klamm/protocol/messages/broker_registration.h"

/* To initialise, zero it and set incarnation_id. */
struct kl_registration {
    struct kl_uuid incarnation_id;
    struct kl_broker_registration_request request;
    int16_t metadata_version; /* The cluster's metadata.version when request was built. */
    struct kl_arena arena;
};

/* Rebuilds the request from the current settings, log directories and image. */
void kl_registration_refresh(struct kl_registration *registration,
                             const struct kl_cluster_context *context,
                             const struct kl_image *image);

/* Whether the broker must register again: its advertised listeners have changed since the request
 * was built, or the cluster has been upgraded to a metadata.version that records log directories
 * (KIP-858). */
bool kl_registration_is_outdated(const struct kl_registration *registration,
                                 const struct kl_cluster_context *context,
                                 const struct kl_image *image);

/* Fails if a log directory is offline and metadata.version is too old to report that. The
 * controller would keep this broker as the leader of that directory's partitions. */
KL_MUST_USE enum kl_status
kl_registration_check_directories(const struct kl_cluster_context *context,
                                  const struct kl_image *image, struct kl_error *error);

/* Threads: any. */
void kl_registration_fini(struct kl_registration *registration);

/* The likely cause of a BrokerRegistration error, for the operator. */
const char *kl_registration_explain(int16_t code);
