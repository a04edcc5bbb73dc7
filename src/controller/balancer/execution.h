/* Runs one plan at a time: takes its moves from the queue in order, a few for each broker at a
 * time, gives up on those that do not advance, and counts the results. Threads: the control loop.
 */
#pragma once

#include "klamm/controller/operation.h"
#include "klamm/metadata/balancer.h"

/* Returns NULL unless a plan is running. */
struct kl_plan_record *kl_running_plan(struct kl_operation *op);

/* Stores a new plan. No plan may be running. The caller has set plan's id, kind, is_automatic and
 * broker_id, and its limits, of which -1 stands for the default. */
void kl_execution_start(struct kl_operation *op, struct kl_plan_record *plan,
                        struct kl_moves moves);

/* Advances the running plan. Returns true if it has more to do at once. */
bool kl_execution_step(struct kl_operation *op, struct kl_plan_record *plan);

/* Reverts the running moves, drops the queued ones, and ends the plan. */
void kl_execution_cancel(struct kl_operation *op, struct kl_plan_record *plan);

/* The bytes that the running plan has copied so far. */
int64_t kl_execution_copied_bytes(struct kl_operation *op, const struct kl_plan_record *plan);
