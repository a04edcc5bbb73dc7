/* Keeps partitions writable while one of their replicas is on a full disk.
 *
 * 1. A follower reports in its fetches that its disk is full.
 * 2. The leader removes such followers from the ISR, if the replicas with free space meet the
 *    minimums.
 * 3. A leader whose own disk is full resigns once its followers meet the minimums without it, all
 *    have free space, and have its whole log. See controller/directory_assignment.h for how.
 * 4. A full replica stays out of the ISR while the ISR meets the minimums, so it is not elected.
 *
 * If too few replicas have free space, nothing changes, because no leader could accept an acks=all
 * write. Only Kafka's own requests go to the controller, so this works with Kafka's controllers
 * too.
 * Threads: the control loop. */
#pragma once

#include "partition/partition.h"

/* Updates partition->is_disk_full, and starts the steps above. Call kl_fetcher_manager_flush
 * afterwards. */
void kl_full_disk_check(struct kl_partition *partition);

/* Checks every partition. Returns at once if no directory is full and no partition is marked as
 * full. */
void kl_full_disk_check_all(struct kl_replica_manager *replicas);
