/* Declares the server-side assignors of KIP-848. Members are identified by indexes from 0, and the
 * caller must order them the same way on every run.
 * Threads: any. */
#pragma once

#include <stddef.h>
#include <stdint.h>

#include "klamm/base/vec.h"

#define KL_NO_OWNER UINT32_MAX

struct kl_assigned_topic {
    KL_VEC(uint32_t) subscribers; /* Member indexes in ascending order; never empty. */
    size_t partition_count;
    /* The owner of each partition. On input: the previous owner, which may no longer subscribe to
     * the topic, or KL_NO_OWNER. On output: one of the subscribers. */
    uint32_t *owners;
};

struct kl_assignment_problem {
    struct kl_assigned_topic *items;
    size_t count;
    size_t member_count;
};

/* Gives each subscriber a contiguous range of each topic's partitions. Topics with the same
 * subscribers and partition count are thus co-partitioned, as joins require. */
void kl_assign_range(const struct kl_assignment_problem *problem);

/* Balances the number of partitions per member, keeping previous owners where possible. Members
 * with the same subscription differ by at most one partition. If all members have the same
 * subscription, no equally balanced assignment moves fewer partitions. */
void kl_assign_uniform(const struct kl_assignment_problem *problem);
