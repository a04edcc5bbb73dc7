/* The inside of a loop, shared by its mailbox, timers and watches. */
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

    /* Tasks from this thread, oldest first. They run before the loop sleeps. */
    struct kl_task *local_tasks;
    struct kl_task **local_tasks_end;
    uv_prepare_t before_sleep;
    uv_idle_t idle;

    void (*on_iteration)(void *arg, int64_t busy_ns);
    void *iteration_arg;
    uint64_t iteration_began_ns; /* Zero between passes. */

    /* A binary heap by deadline, behind one libuv timer. */
    struct kl_deadline_heap timers;
    uv_timer_t uv_timer;
    int64_t uv_timer_at_ms; /* INT64_MAX while unset. */

    /* Tasks from other threads, newest first. */
    _Atomic(struct kl_task *) mailbox;
    atomic_uint senders; /* Threads inside kl_loop_post. */
    uv_async_t wake;
};

/* Makes sure that the loop wakes for its earliest timer. */
void kl_loop_arm_uv_timer(struct kl_loop *loop);

/* Each callback from libuv begins with this. libuv can measure its own sleep, but then polls
 * twice for each. */
static inline void kl_loop_begin_iteration(struct kl_loop *loop)
{
    if (loop->iteration_began_ns == 0 && loop->on_iteration) {
        loop->iteration_began_ns = uv_hrtime();
    }
}
