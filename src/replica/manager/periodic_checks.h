/* What only the passing of time reveals: followers that lag, a broker that is cut off, and fetch
 * sessions whose clients have gone. It runs on the control loop, so that no processor ever scans.
 * Threads: the control loop. */
#pragma once

#include "manager/replica_manager.h"

/* Threads: any. */
struct kl_patrol *kl_patrol_new(struct kl_replica_manager *replicas);
void kl_patrol_free(struct kl_patrol *patrol);

/* To be repeated when the brokers or the settings change, which set its pace. */
void kl_patrol_start(struct kl_patrol *patrol);

void kl_patrol_stop(struct kl_patrol *patrol);
