/* Decides what klamm.balancer.enable may do in one of its periodic checks. These are pure
 * functions, and the planner then finds the moves.
 *
 * Four rules keep it from moving replicas back and forth:
 *   - It evens out a measure only when a broker is far from its share, and then goes much closer.
 *   - It ignores traffic, which follows the time of day.
 *   - It evens out bytes, which drift by themselves, only after a long pause since the last plan.
 *   - It fills a disk to less than the level that relieving a disk stops at.
 * Threads: any. */
#pragma once

#include "klamm/balance/planner.h"
#include "klamm/metadata/balancer.h"

struct kl_cluster_health {
    size_t live_brokers;
    size_t unreported_brokers; /* Live, but their disks are not known. */
    size_t drained_brokers;
    /* These two count only brokers that have replicas. A broker is gone once it has been down for
     * klamm.balancer.broker.timeout.ms, unless it is drained for maintenance. */
    size_t down_brokers;
    size_t gone_brokers;
    size_t offline_partitions;
    size_t under_replicated_partitions;
    size_t reassigning_partitions;
};

struct kl_balancer_history {
    int64_t interval_ms;        /* klamm.balancer.interval.ms */
    int64_t since_last_plan_ms; /* Since it ended; INT64_MAX if there has been none. */
    enum kl_plan_state last_plan_state;
    bool was_uneven; /* The previous check found the cluster healthy, and moves to even it out. */
};

struct kl_balancer_attempt {
    enum kl_plan_kind kind;
    struct kl_balance_options options;
    bool may_start; /* If not, moves that are found only set was_uneven for the next check. */
};

struct kl_balancer_choice {
    /* To be planned in this order, until one has moves. */
    struct kl_balancer_attempt items[3];
    size_t count;
    /* Why some work is not attempted, or NULL. */
    const char *waits_because;
};

struct kl_balancer_choice kl_balancer_choose(const struct kl_cluster_health *health,
                                             const struct kl_balancer_history *history);
