/* Decides many partitions at once, after something changed that they depend on. Each function
 * refreshes op->image before and after, and costs a look at every partition.
 * Threads: the control loop. */
#pragma once

#include "partitions/leader_election.h"

/* Calls amend for each partition that has a replica on broker_id, or for all if that is negative,
 * and decides the wishes for which it returns true. amend may be NULL. Returns how many changed. */
size_t kl_update_partitions(struct kl_operation *op, int32_t broker_id,
                            bool (*adjust)(void *arg, struct kl_partition_update *update),
                            void *arg);

/* An amend for kl_update_partitions that sets is_min_isr_raised in every wish. */
bool kl_mark_min_isr_raised(void *arg, struct kl_partition_update *update);

/* Brings the partitions in line with configs that differ from those in before. */
void kl_update_partitions_for_config_change(struct kl_operation *op, const struct kl_image *before);

/* Gives each partition back to its preferred leader, where that is in sync. */
size_t kl_elect_preferred_leaders(struct kl_operation *op);
