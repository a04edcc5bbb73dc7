/* Applies a new metadata image, or new broker settings, to the partitions and their table.
 * Threads: the control loop. */
#pragma once

#include "manager/replica_manager.h"

/* A refresh applies the current settings and broker states to every partition. It does the first
 * thousand at once, and the others a thousand at a time, so that the control loop goes on sending
 * and answering heartbeats. */
struct kl_refresh *kl_refresh_new(struct kl_replica_manager *replicas);
void kl_refresh_stop(struct kl_refresh *refresh);
void kl_refresh_free(struct kl_refresh *refresh);

/* Visits only the partitions that changed. A change to a broker or to metadata.version also starts
 * a refresh. */
void kl_apply_image(struct kl_replica_manager *replicas, const struct kl_image *image);

/* Starts a refresh. Call it when the broker's settings have changed. */
void kl_apply_settings(struct kl_replica_manager *replicas);
