/* Loads the share-partitions that may have pending dead letters after this broker has become their
 * leader, so that the letters are written even if the group has no members.
 *
 * Nothing lists a partition's share groups. So for each such partition, it asks the share
 * coordinators about each group that has a dead-letter topic. */
#pragma once

#include "leader/group.h"

/* Threads: any. */
struct kl_share_resumer *kl_share_resumer_new(struct kl_share_partition_manager *manager);

/* Threads: the control loop. */
void kl_share_resumer_start(struct kl_share_resumer *resumer);

/* Threads: any thread other than a loop or an executor's, while the loops are still running. */
void kl_share_resumer_stop(struct kl_share_resumer *resumer);

/* Threads: any, once the loops have been freed. */
void kl_share_resumer_free(struct kl_share_resumer *resumer);
