/* Updates many partitions at once, after a change to a broker or a config that they depend on. The
 * functions that take an operation refresh op->image before and after, and may visit every
 * partition in the cluster.
 * Threads: the control loop. */
#pragma once

#include "partitions/leader_election.h"

/* Updates each partition that has a replica on broker_id, or every partition if broker_id is
 * negative. adjust may be NULL. If not, it can modify each update first, or return false to skip
 * the partition. Returns how many partitions changed. */
size_t kl_update_partitions(struct kl_operation *op, int32_t broker_id,
                            bool (*adjust)(void *arg, struct kl_partition_update *update),
                            void *arg);

/* An adjust callback for kl_update_partitions that sets is_min_isr_raised. */
bool kl_mark_min_isr_raised(void *arg, struct kl_partition_update *update);

/* Reruns leader election and ISR maintenance for each topic whose kl_election_policy differs
 * between the image before and op->image. The policy covers unclean election, the ELR, the
 * minimum in-sync replicas and racks, and the preferred rack. */
void kl_update_partitions_for_config_change(struct kl_operation *op, const struct kl_image *before);

/* Runs a preferred leader election for every partition that is not led by its preferred leader.
 * Returns how many partitions changed. */
size_t kl_elect_preferred_leaders(struct kl_operation *op);
