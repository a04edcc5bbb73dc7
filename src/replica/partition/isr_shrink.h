/* ISR shrinking: a leader asks the controller to remove followers that lag or whose disks are full.
 * Threads: the control loop. */
#pragma once

#include "partition/partition.h"

/* On a leader, proposes an ISR without the followers that have not caught up within
 * replica.lag.time.max.ms. manager/periodic_checks.c calls this four times in that period. */
void kl_partition_shrink_isr(struct kl_partition *partition, int64_t now_ms);

/* Sets partition->is_disk_full. On a leader, also proposes an ISR without the followers whose disks
 * are full, if enough replicas with free space remain. */
void kl_partition_set_disk_full(struct kl_partition *partition, bool is_full);
