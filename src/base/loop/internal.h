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
    struct kl_task *own_tasks;
    struct kl_task **own_tasks_end;
    uv_prepare_t before_sleep;
    uv_idle_t stay_awake;

    void (*on_pass)(void *arg, int64_t busy_ns);
    void *pass_arg;
    uint64_t pass_began_ns; /* Zero between passes. */

    /* A binary heap by deadline, behind one libuv timer. */
    struct kl_deadline_heap timers;
    uv_timer_t alarm;
    int64_t alarm_at_ms; /* INT64_MAX while unset. */

    /* Tasks from other threads, newest first. */
    _Atomic(struct kl_task *) mailbox;
    atomic_uint senders; /* Threads inside kl_loop_post. */
    uv_async_t wake;
};

/* Makes sure that the loop wakes for its earliest timer. */
void kl_loop_set_alarm(struct kl_loop *loop);

/* Each callback from libuv begins with this. libuv can measure its own sleep, but then polls
 * twice for each. */
static inline void kl_loop_note_work(struct kl_loop *loop)
{
    if (loop->pass_began_ns == 0 && loop->on_pass) {
        loop->pass_began_ns = uv_hrtime();
    }
}
