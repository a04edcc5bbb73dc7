/* Reports the sizes and traffic of this broker's replicas, and its free space, to the controller's
 * balancer. It reads counters that exist anyway, so it adds nothing to producing or fetching.
 * Threads: the control loop. */
#pragma once

#include "klamm/metadata/balancer.h"
#include "manager/replica_manager.h"

struct kl_load_reporter *kl_load_reporter_new(struct kl_replica_manager *replicas);
void kl_load_reporter_start(struct kl_load_reporter *reporter);
void kl_load_reporter_stop(struct kl_load_reporter *reporter);
void kl_load_reporter_free(struct kl_load_reporter *reporter);

/* Reports this broker's replicas of the moves' partitions, unless another report is on its way. */
void kl_load_reporter_report_moves(struct kl_load_reporter *reporter, struct kl_moves moves);
