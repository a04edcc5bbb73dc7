/* Brings the table and the partitions into line with the metadata and the settings.
 * Threads: the control loop. */
#pragma once

#include "manager/replica_manager.h"

/* Costs in proportion to what changed, except that a change to a broker touches every partition. */
void kl_apply_image(struct kl_replica_manager *replicas, const struct kl_image *image);

/* The broker's settings have changed. */
void kl_apply_settings(struct kl_replica_manager *replicas);
