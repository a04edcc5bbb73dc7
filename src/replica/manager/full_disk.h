/* Keeps partitions writable while one of their replicas is on a full disk.
 *
 * 1. A follower says in its fetches that its disk is full.
 * 2. The leader drops such followers from the ISR if the replicas with room meet the minimums.
 * 3. A leader whose own disk is full resigns once its followers meet the minimums without it, all
 *    have room, and hold its whole log. It does so as a damaged replica does: see placements.h.
 * 4. A full replica stays out of the ISR while that is large enough, so no election can pick it.
 *
 * Where too few replicas have room, nothing moves: no leader could accept an acks=all write.
 * Only Kafka's own requests go to the controller, so this works under Kafka's controllers too.
 * Threads: the control loop. */
#pragma once

#include "partition/partition.h"

/* Brings partition->is_disk_full up to date, and acts on it. Call kl_fetcher_manager_flush
 * afterwards. */
void kl_full_disk_check(struct kl_partition *partition);

/* Does that for every partition. It costs nothing while no disk is full or lately was. */
void kl_full_disk_check_all(struct kl_replica_manager *replicas);
