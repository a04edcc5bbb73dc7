/* Wakes an object on its own loop from any thread. However many objects are signalled, and
 * however often, their loop gets one task per pass; and unlike a task, a wake-up can be withdrawn.
 *
 * Signals are raised under partition mutexes. The system call that rouses a sleeping loop waits
 * for kl_wakeups_flush, after the mutex is released, so that the woken thread does not run
 * straight into it.
 * Threads: as each function says. */
#pragma once

#include <pthread.h>
#include <stdalign.h>
#include <stdbool.h>

#include "klamm/base/list.h"
#include "klamm/base/loop.h"

/* One loop's queue. */
struct kl_waker {
    alignas(64) pthread_mutex_t mutex; /* A leaf: nothing is locked under it. */
    struct kl_list signalled;
    bool is_posted;

    struct kl_loop *loop;
    struct kl_task task;
    struct kl_waker *next_unflushed; /* Belongs to the thread that set is_posted. */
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

/* Wake-ups run in the order of their first signal. Threads: any; it must then flush. */
void kl_wakeup_signal(struct kl_wakeup *wakeup);

/* Delivers what this thread has signalled. Costs nothing if there is none. Threads: any. */
void kl_wakeups_flush(void);

/* Withdraws a signal. Once nobody can raise another, wakeup may be freed. Threads: its loop. */
void kl_wakeup_cancel(struct kl_wakeup *wakeup);
