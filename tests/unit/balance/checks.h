/* Checks a plan against the planner's promises, sharing no code with the planner. */
#pragma once

#include "sample_cluster.h"
#include "unit.h"

struct outcome {
    struct kl_balance_plan plan; /* In the cluster's arena. */
    int copies;                  /* The replicas that were added to a broker. */
    int stages;
};

/* Plans, and carries the plan out on the cluster. Fails the test if a move breaks a rule, if a
 * figure is wrong, or if planning again proposes anything. */
struct outcome plan_with(struct sample_cluster *cluster, const struct kl_balance_options *options);
struct outcome plan_for(struct sample_cluster *cluster, unsigned goals);

/* The plan's first explanation for the goal, or "" if it meets the goal. */
const char *why_unmet(const struct outcome *outcome, enum kl_balance_goal goal);

const struct kl_balance_replica *replica_on(const struct kl_balance_partition *partition,
                                            int32_t broker_id);
int racks_spanned(const struct sample_cluster *cluster,
                  const struct kl_balance_partition *partition);
