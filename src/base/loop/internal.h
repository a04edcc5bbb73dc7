/* The fields of an event loop, which its task queue, timers and watches share. */
#pragma once

#include <pthread.h>
#include <stdatomic.h>
#include <uv.h>

#include "klamm/base/loop.h"
#include "klamm/base/vec.h"

struct kl_loop {
    uv_loop_t uv;
    char name[16]; /* The kernel's limit for a thread's name. */
    size_t index;
    pthread_t thread;
    bool has_thread;
    bool is_stopping;

    /* Tasks posted from the loop's own thread, oldest first. They run before the loop sleeps. */
    struct kl_task *local_tasks;
    struct kl_task **local_tasks_end;
    uv_prepare_t before_sleep;
    uv_idle_t idle;

    void (*on_iteration)(void *arg, int64_t busy_ns);
    void *iteration_arg;
    uint64_t iteration_began_ns; /* Zero while the loop is polling, or has no hook. */

    /* All timers, ordered by deadline. One libuv timer fires for the earliest. */
    struct kl_deadline_heap timers;
    uv_timer_t uv_timer;
    int64_t uv_timer_at_ms; /* INT64_MAX while unset. */

    /* Tasks from other threads, newest first. */
    _Atomic(struct kl_task *) mailbox;
    atomic_uint senders; /* The number of other threads that are inside kl_loop_post. */
    uv_async_t wake;
};

/* Sets the libuv timer to fire no later than the earliest deadline in timers. */
void kl_loop_arm_uv_timer(struct kl_loop *loop);

/* Records when the iteration's work began; every libuv callback calls this first. libuv's own
 * idle-time metric is not used, because it costs a second poll per iteration. */
static inline void kl_loop_begin_iteration(struct kl_loop *loop)
{
    if (loop->iteration_began_ns == 0 && loop->on_iteration) {
        loop->iteration_began_ns = uv_hrtime();
    }
}
