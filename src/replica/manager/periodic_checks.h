/* Runs the replica manager's periodic checks: ISR shrinking, connectivity, full disks and the
 * expiry of fetch sessions. They run on the control loop, so that no processor loop has to scan all
 * partitions.
 * Threads: the control loop. */
#pragma once

#include "manager/replica_manager.h"

/* Threads: any. */
struct kl_periodic_checks *kl_periodic_checks_new(struct kl_replica_manager *replicas);
void kl_periodic_checks_free(struct kl_periodic_checks *checks);

/* Schedules the next check. Call it again when the set of brokers changes, because a broker that is
 * alone in its cluster checks less often. */
void kl_periodic_checks_start(struct kl_periodic_checks *checks);

void kl_periodic_checks_stop(struct kl_periodic_checks *checks);
