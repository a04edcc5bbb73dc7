/* The server-side assignors of KIP-848. They see members as numbers from 0, in an order that the
 * caller keeps stable.
 * Threads: any. */
#pragma once

#include <stddef.h>
#include <stdint.h>

#include "klamm/base/vec.h"

#define KL_NO_OWNER UINT32_MAX

struct kl_assigned_topic {
    KL_VEC(uint32_t) subscribers; /* Ascending, and at least one. */
    size_t partition_count;
    /* For each partition: beforehand the member that had it, which may have unsubscribed since,
     * or KL_NO_OWNER; afterwards a subscriber. */
    uint32_t *owners;
};

struct kl_assignment_problem {
    struct kl_assigned_topic *items;
    size_t count;
    size_t member_count;
};

/* Gives each subscriber a run of each topic's partitions, so that topics with the same
 * subscribers and as many partitions can be joined. */
void kl_assign_range(const struct kl_assignment_problem *problem);

/* Evens out the number of partitions. Members with the same subscriptions end at most one apart,
 * and if all have the same, no assignment as even moves fewer partitions. */
void kl_assign_uniform(const struct kl_assignment_problem *problem);
