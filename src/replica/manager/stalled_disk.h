/* Keeps partitions available while one of their replicas is on a stalled disk.
 *
 * 1. The replica is assigned to the lost directory (see controller/directory_assignment.h), if
 *    another in-sync replica can take over. The controller removes it from the ISR, and moves the
 *    leadership if the replica had it.
 * 2. Outside the ISR, the replica does not fetch, so no leader adds it back.
 * 3. When the disk responds again, the replica is assigned to its real directory, catches up, and
 *    regains its leadership with the next preferred leader election.
 * Threads: the control loop. */
#pragma once

#include "partition/partition.h"

/* Updates every partition's is_disk_stalled, and starts the steps above. Returns at once if no
 * directory is stalled and no partition is marked as stalled. */
void kl_stalled_disk_check_all(struct kl_replica_manager *replicas);
