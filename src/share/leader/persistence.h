/* Loads a share-partition's state from the share coordinator, and stores its changes there.
 * Threads: the group's loop. */
#pragma once

#include "leader/partition.h"

void kl_leader_partition_init_persistence(struct kl_leader_partition *partition);

/* Reads the state, which fences earlier leaders, and makes the share-partition active or closes it.
 * While the coordinator is unavailable, it keeps trying. */
void kl_leader_partition_load(struct kl_leader_partition *partition);

/* Starts a write if one is needed and none is in progress. */
void kl_leader_partition_write(struct kl_leader_partition *partition);
