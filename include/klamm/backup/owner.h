/* Tells commands whether the object store belongs to a cluster.
 * Threads: any but a loop. */
#pragma once

#include "klamm/config/findings.h"

struct kl_config;
struct kl_image;
struct kl_objectstore;

/* Adds what would make a starting broker refuse the store as another cluster's. cluster_id is that
 * of the node's directories, or NULL if they have none, and image is the node's copy of the
 * metadata, which may be empty. Writes nothing. */
void kl_store_owner_predict(const struct kl_config *config, struct kl_objectstore *store,
                            const char *cluster_id, const struct kl_image *image,
                            struct kl_findings *findings);

/* Fails unless cluster_id owns the store. Each later delete checks that again. */
KL_MUST_USE enum kl_status kl_store_owner_require(const struct kl_config *config,
                                                  struct kl_objectstore *store,
                                                  const char *cluster_id, struct kl_error *error);
