/* The balancer's metrics.
 * Threads: the control loop. */
#pragma once

#include "klamm/metadata/balancer.h"

void kl_balancer_count_plan(enum kl_plan_kind kind);
void kl_balancer_count_move(bool is_done, int64_t copy_bytes);

/* Counts one check of klamm.balancer.enable. */
enum kl_check_result {
    KL_CHECK_BALANCED,
    KL_CHECK_WAITING,
    KL_CHECK_STARTED,
};
void kl_balancer_count_check(enum kl_check_result result);

/* plan is the running plan, or NULL. */
void kl_balancer_update_gauges(const struct kl_plan_record *plan, int64_t copied_bytes);
