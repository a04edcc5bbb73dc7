/* The group coordinator as a service: the group state machine (shard.h) on the coordinator
 * runtime, over __consumer_offsets, with its metrics. Requests reach it as the operations in
 * calls.h.
 * Threads: as for the functions of the same names in klamm/coordinator/coordinator.h. */
#pragma once

#include "klamm/coordinator/coordinator.h"

#define KL_OFFSETS_TOPIC "__consumer_offsets"

struct kl_groups;

struct kl_groups *kl_groups_new(const struct kl_coordinator_host *host);
void kl_groups_start(struct kl_groups *groups);
void kl_groups_stop(struct kl_groups *groups);
void kl_groups_free(struct kl_groups *groups);

/* Threads: any. */
struct kl_coordinator *kl_groups_coordinator(const struct kl_groups *groups);
