/* The fields of an event loop, which its task queue, timers and watches share. */
#pragma once

#include <pthread.h>
#include <stdatomic.h>
#include <uv.h>

#include "klamm/base/latch.h"
#include "klamm/base/loop.h"
#include "klamm/base/vec.h"

struct kl_loop {
    uv_loop_t uv;
    char name[16]; /* The kernel's limit for a thread's name. */
    size_t index;
    bool has_thread;
    /* The thread that was running the loop when it stopped sets last_thread, and opens the latch.
     */
    struct kl_latch has_stopped;
    pthread_t last_thread;
    bool is_stopping;
    uint64_t iteration;

    /* Tasks posted from the loop's own thread, oldest first. They run before the loop sleeps. */
    struct kl_task *local_tasks;
    struct kl_task **local_tasks_end;
    struct kl_task *round; /* The tasks that run before local_tasks, in that order. */
    /* The tasks of kl_loop_post_after_poll, before and after that poll. */
    struct kl_task *awaiting_poll;
    struct kl_task *polled;
    uv_prepare_t before_sleep;
    uv_idle_t idle;

    /* See watchdog.c. Without a watchdog, the loop has no inline jobs. */
    struct kl_watchdog *watchdog;
    struct kl_job *inline_jobs;
    struct kl_job **inline_jobs_end;
    struct kl_running_job *inline_running;
    _Atomic uint64_t inline_sequence;

    void (*on_iteration)(void *arg, int64_t busy_ns);
    void *iteration_arg;
    uint64_t iteration_began_ns; /* Zero while the loop is polling. */
    _Atomic int64_t busy_ns;

    /* See time_slice.h. */
    int64_t sliced_ns;     /* Spent in time slices, in this iteration. */
    int64_t other_work_ns; /* Spent outside them, in the previous iteration. */

    /* All timers, ordered by deadline. One libuv timer fires for the earliest. */
    struct kl_deadline_heap timers;
    uv_timer_t uv_timer;
    int64_t uv_timer_at_ms; /* INT64_MAX while unset. */

    /* Tasks from other threads, newest first. */
    _Atomic(struct kl_task *) mailbox;
    atomic_uint senders; /* The number of other threads that are inside kl_loop_post. */
    uv_async_t wake;
};

/* loop.c */

void kl_loop_set_current(struct kl_loop *loop);

/* Starts a thread that runs the loop until it stops. False if no thread can be created. */
bool kl_loop_start_thread(struct kl_loop *loop);

/* watchdog.c */

/* Runs the first inline job. Returns false if the loop has moved to another thread meanwhile, in
 * which case this thread must not touch the loop again. */
bool kl_loop_run_inline_job(struct kl_loop *loop);

/* Returns when no takeover is in progress. */
void kl_watchdog_await_takeover(struct kl_watchdog *watchdog);

/* timer.c */

/* Sets the libuv timer to fire no later than the earliest deadline in timers. */
void kl_loop_arm_uv_timer(struct kl_loop *loop);

/* Records when the iteration's work began; every libuv callback calls this first. libuv's own
 * idle-time metric is not used, because it costs a second poll per iteration. */
static inline void kl_loop_begin_iteration(struct kl_loop *loop)
{
    if (loop->iteration_began_ns == 0) {
        loop->iteration_began_ns = uv_hrtime();
    }
}
