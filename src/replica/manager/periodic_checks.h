/* What only the passing of time reveals: followers that lag, a broker that is cut off, and fetch
 * sessions whose clients have gone. It runs on the control loop, so that no processor ever scans.
 * Threads: the control loop. */
#pragma once

#include "manager/replica_manager.h"

/* Threads: any. */
struct kl_periodic_checks *kl_periodic_checks_new(struct kl_replica_manager *replicas);
void kl_periodic_checks_free(struct kl_periodic_checks *checks);

/* To be repeated when the brokers or the settings change, which set its pace. */
void kl_periodic_checks_start(struct kl_periodic_checks *checks);

void kl_periodic_checks_stop(struct kl_periodic_checks *checks);
