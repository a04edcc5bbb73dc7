/* Builds the planner's description of the cluster from a metadata image and the brokers' reports.
 * Threads: the worker that computes the plan. */
#pragma once

#include "balancer/plan.h"

struct kl_plan_input {
    struct kl_balance_cluster cluster;
    /* The same arrays, to be adjusted for each kind of plan. The brokers include those that have
     * replicas but are not registered. */
    struct kl_balance_broker *brokers;
    struct kl_balance_topic *topics;
    struct kl_cluster_health health;
};

/* The result points into plan->image and arena. */
struct kl_plan_input kl_plan_input_build(const struct kl_plan *plan, struct kl_arena *arena);

/* Sets which brokers leave, are drained or return, the topics' replication factors, and which
 * partitions must stay as they are, for a plan of that kind. */
void kl_plan_input_prepare(struct kl_plan_input *input, const struct kl_plan *plan,
                           enum kl_plan_kind kind);

/* Both return NULL if there is no such entry. */
struct kl_balance_broker *kl_plan_input_broker(const struct kl_plan_input *input, int32_t id);
struct kl_balance_topic *kl_plan_input_topic(const struct kl_plan_input *input, struct kl_str name);
