/* Applies a new metadata image, or new broker settings, to the partitions and their table.
 * Threads: the control loop. */
#pragma once

#include "manager/replica_manager.h"

/* Visits only the partitions that changed. A change to a broker or to metadata.version visits every
 * partition. */
void kl_apply_image(struct kl_replica_manager *replicas, const struct kl_image *image);

/* Resolves every topic's settings again. Call it when the broker's settings have changed. */
void kl_apply_settings(struct kl_replica_manager *replicas);
