/* Defines the timers of a coordinator's state machine. Unlike event loop timers, they read no
 * clock: the runtime, or a test, supplies the time and takes the timers that have expired.
 * Threads: owner only. */
#pragma once

#include "klamm/base/deadline_heap.h"
#include "klamm/base/macros.h"

struct kl_coordinator_context;

/* Embed a timer in the object that it belongs to, and cancel it before freeing that object. A
 * zeroed timer is not set. */
struct kl_coordinator_timer {
    void (*on_expired)(struct kl_coordinator_timer *timer, struct kl_coordinator_context *context);
    struct kl_deadline deadline;
};

/* Sets the timer, replacing any deadline that it already has. */
static inline void kl_coordinator_timer_set(struct kl_deadline_heap *timers,
                                            struct kl_coordinator_timer *timer, int64_t deadline_ms)
{
    kl_deadline_heap_set(timers, &timer->deadline, deadline_ms);
}

/* Does nothing if the timer is not set. */
static inline void kl_coordinator_timer_cancel(struct kl_deadline_heap *timers,
                                               struct kl_coordinator_timer *timer)
{
    kl_deadline_heap_remove(timers, &timer->deadline);
}

/* If the earliest timer has expired, unsets and returns it. Otherwise returns NULL. */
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
