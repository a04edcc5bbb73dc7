/* Timeouts for a coordinator's state machine. Unlike a loop's timers they read no clock: whoever
 * drives the machine asks for those that are due.
 * Threads: owner only. */
#pragma once

#include "klamm/base/deadline_heap.h"
#include "klamm/base/macros.h"

struct kl_coordinator_context;

/* Embedded in what it concerns, and cancelled before that is freed. Zeroed, it is not set. */
struct kl_coordinator_timer {
    void (*on_expired)(struct kl_coordinator_timer *timer, struct kl_coordinator_context *context);
    struct kl_deadline deadline;
};

/* Replaces an earlier deadline. */
static inline void kl_coordinator_timer_set(struct kl_deadline_heap *timers,
                                            struct kl_coordinator_timer *timer, int64_t deadline_ms)
{
    kl_deadline_heap_set(timers, &timer->deadline, deadline_ms);
}

/* Harmless on an alarm that is not set. */
static inline void kl_coordinator_timer_cancel(struct kl_deadline_heap *timers,
                                               struct kl_coordinator_timer *timer)
{
    kl_deadline_heap_remove(timers, &timer->deadline);
}

/* Unsets and returns the earliest alarm if it is due, or else NULL. */
static inline struct kl_coordinator_timer *
kl_coordinator_timer_take_due(struct kl_deadline_heap *timers, int64_t now_ms)
{
    struct kl_deadline *due = kl_deadline_heap_take_due(timers, now_ms);
    return due ? KL_CONTAINER_OF(due, struct kl_coordinator_timer, deadline) : NULL;
}

static inline bool kl_coordinator_timer_is_set(const struct kl_coordinator_timer *timer)
{
    return kl_deadline_is_set(&timer->deadline);
}
