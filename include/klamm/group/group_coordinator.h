/* Declares the group coordinator service, which runs the group state machine (shard.h) on
 * __consumer_offsets and reports its metrics. Requests reach it as the operations in calls.h.
 * Threads: new, start, stop and free follow the rules of their counterparts in
 * klamm/coordinator/coordinator.h. */
#pragma once

#include "klamm/coordinator/coordinator.h"

#define KL_OFFSETS_TOPIC "__consumer_offsets"

struct kl_group_coordinator;

struct kl_group_coordinator *kl_group_coordinator_new(const struct kl_coordinator_host *host);
void kl_group_coordinator_start(struct kl_group_coordinator *groups);
void kl_group_coordinator_stop(struct kl_group_coordinator *groups);
void kl_group_coordinator_free(struct kl_group_coordinator *groups);

/* Threads: any. */
struct kl_coordinator *kl_group_coordinator_runtime(const struct kl_group_coordinator *groups);
