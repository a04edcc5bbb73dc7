/* The broker's part in the balancer's running moves, which it reads from the metadata: it applies
 * the plan's throttle, moves replicas between its log directories, and reports progress. When a
 * move leaves the metadata, for whatever reason, its throttle goes with it. Threads: the control
 * loop. */
#pragma once

#include "manager/replica_manager.h"

struct kl_running_moves *kl_running_moves_new(struct kl_replica_manager *replicas);
void kl_running_moves_start(struct kl_running_moves *moves);
void kl_running_moves_stop(struct kl_running_moves *moves);
void kl_running_moves_free(struct kl_running_moves *moves);

/* Whether the balancer started the partition's reassignment, so that the plan's throttle applies to
 * its new replicas. */
bool kl_is_moved_by_balancer(const struct kl_image *image, struct kl_uuid topic_id,
                             const struct kl_partition_image *partition);
