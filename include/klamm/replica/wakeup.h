/* Lets any thread schedule a callback for an object on that object's own loop. A loop gets one task
 * at a time, however many of its objects are signalled. Unlike a task, a wake-up can be
 * cancelled.
 *
 * Signals are raised with a partition's mutex held. The system call that wakes the loop is deferred
 * to kl_wakeups_flush, after the unlock, so that the woken thread does not block on that mutex.
 * Threads: as each function says. */
#pragma once

#include <pthread.h>
#include <stdalign.h>
#include <stdbool.h>

#include "klamm/base/list.h"
#include "klamm/base/loop.h"

/* One loop's queue. */
struct kl_waker {
    alignas(64) pthread_mutex_t mutex; /* No other lock is taken while this one is held. */
    struct kl_list signalled;
    bool is_posted;

    struct kl_loop *loop;
    struct kl_task task;
    struct kl_waker *next_unflushed; /* Used only by the thread that set is_posted. */
};

struct kl_wakers {
    struct kl_waker of_loop[KL_MAX_LOOPS];
};

struct kl_wakers *kl_wakers_new(void);

/* The loops must have ended. */
void kl_wakers_free(struct kl_wakers *wakers);

struct kl_wakeup {
    struct kl_waker *waker;
    struct kl_list link;
    void (*on_woken)(struct kl_wakeup *wakeup);
};

/* Binds wakeup to the calling loop. */
void kl_wakeup_init(struct kl_wakeup *wakeup, struct kl_wakers *wakers,
                    void (*on_woken)(struct kl_wakeup *));

/* Wake-ups run in the order of their first signal.
 * Threads: any; that thread must call kl_wakeups_flush afterwards. */
void kl_wakeup_signal(struct kl_wakeup *wakeup);

/* Wakes the loops that this thread has signalled. Cheap if there are none. Threads: any. */
void kl_wakeups_flush(void);

/* Cancels a pending signal. wakeup may be freed once no thread can signal it again.
 * Threads: its loop. */
void kl_wakeup_cancel(struct kl_wakeup *wakeup);
