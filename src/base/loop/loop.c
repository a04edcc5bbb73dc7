/* Runs a libuv event loop, and the tasks that are posted to it from any thread. */
#include "klamm/base/loop.h"

#include <sched.h>
#include <stdio.h>

#include "klamm/base/alloc.h"
#include "loop/internal.h"

/* Tasks that keep posting more tasks run for at most this many rounds before the loop polls its
 * sockets again. */
#define MAX_TASK_ROUNDS 8

static _Thread_local struct kl_loop *current;
static atomic_bool index_is_taken[KL_MAX_LOOPS];

static size_t take_index(void)
{
    for (size_t i = 0; i < KL_MAX_LOOPS; i++) {
        if (!atomic_exchange(&index_is_taken[i], true)) {
            return i;
        }
    }
    KL_UNREACHABLE();
}

static void run_tasks(struct kl_task *task)
{
    while (task) {
        struct kl_task *next = task->next;
        task->run(task);
        task = next;
    }
}

static bool has_local_work(const struct kl_loop *loop)
{
    return loop->inline_jobs || loop->round || loop->local_tasks || loop->awaiting_poll ||
           loop->polled;
}

static void end_wait_for_poll(struct kl_loop *loop)
{
    while (loop->awaiting_poll) {
        struct kl_task *task = loop->awaiting_poll;
        loop->awaiting_poll = task->next;
        task->next = loop->polled;
        loop->polled = task;
    }
}

/* Runs the tasks that the loop has posted to itself, and after each the inline jobs that it
 * submitted. Returns false if the loop has moved to another thread. */
static bool run_local_work(struct kl_loop *loop)
{
    for (int rounds = 0;;) {
        if (loop->inline_jobs) {
            if (!kl_loop_run_inline_job(loop)) {
                return false;
            }
        } else if (loop->round) {
            struct kl_task *task = loop->round;
            loop->round = task->next;
            task->run(task);
        } else if (loop->local_tasks && rounds++ < MAX_TASK_ROUNDS) {
            loop->round = loop->local_tasks;
            loop->local_tasks = NULL;
            loop->local_tasks_end = &loop->local_tasks;
        } else if (loop->polled) {
            struct kl_task *task = loop->polled;
            loop->polled = task->next;
            kl_loop_begin_iteration(loop);
            task->run(task);
        } else {
            return true;
        }
    }
}

static void run_mailbox(struct kl_loop *loop)
{
    struct kl_task *oldest = NULL;
    for (struct kl_task *task = atomic_exchange(&loop->mailbox, NULL); task;) {
        struct kl_task *older = task->next;
        task->next = oldest;
        oldest = task;
        task = older;
    }
    run_tasks(oldest);
}

static void on_wake(uv_async_t *wake)
{
    kl_loop_begin_iteration(wake->data);
    run_mailbox(wake->data);
}

static void on_idle(uv_idle_t *idle)
{
    kl_loop_begin_iteration(idle->data);
    uv_idle_stop(idle);
}

void kl_loop_set_iteration_hook(struct kl_loop *loop, void (*on_iteration)(void *, int64_t),
                                void *arg)
{
    loop->on_iteration = on_iteration;
    loop->iteration_arg = arg;
}

int64_t kl_loop_busy_ns(const struct kl_loop *loop)
{
    return atomic_load_explicit(&loop->busy_ns, memory_order_relaxed);
}

static void end_iteration(struct kl_loop *loop)
{
    const int64_t busy_ns = (int64_t)(uv_hrtime() - loop->iteration_began_ns);
    loop->iteration_began_ns = 0;
    loop->other_work_ns = busy_ns - loop->sliced_ns;
    loop->sliced_ns = 0;
    atomic_store_explicit(&loop->busy_ns, kl_loop_busy_ns(loop) + busy_ns, memory_order_relaxed);
    if (loop->on_iteration) {
        loop->on_iteration(loop->iteration_arg, busy_ns);
    }
}

static void on_before_sleep(uv_prepare_t *prepare)
{
    struct kl_loop *loop = prepare->data;
    loop->iteration++;
    end_wait_for_poll(loop);
    if (has_local_work(loop)) {
        uv_idle_start(&loop->idle, on_idle);
    }
    kl_loop_arm_uv_timer(loop);
    if (loop->iteration_began_ns > 0) {
        end_iteration(loop);
    }
}

struct kl_loop *kl_loop_new(const char *name)
{
    struct kl_loop *loop = KL_NEW(struct kl_loop);
    (void)snprintf(loop->name, sizeof(loop->name), "%s", name);
    loop->index = take_index();
    loop->local_tasks_end = &loop->local_tasks;
    loop->inline_jobs_end = &loop->inline_jobs;
    loop->uv_timer_at_ms = INT64_MAX;

    if (uv_loop_init(&loop->uv) != 0 || uv_async_init(&loop->uv, &loop->wake, on_wake) != 0) {
        kl_panic(__FILE__, __LINE__, "out of file descriptors for an event loop");
    }
    uv_prepare_init(&loop->uv, &loop->before_sleep);
    uv_prepare_start(&loop->before_sleep, on_before_sleep);
    uv_idle_init(&loop->uv, &loop->idle);
    uv_timer_init(&loop->uv, &loop->uv_timer);
    loop->wake.data = loop->before_sleep.data = loop->idle.data = loop->uv_timer.data = loop;
    return loop;
}

void kl_loop_join(struct kl_loop *loop)
{
    if (loop->has_thread) {
        kl_latch_wait(&loop->has_stopped);
        pthread_join(loop->last_thread, NULL);
        loop->has_thread = false;
        loop->watchdog = NULL;
    }
}

bool kl_loop_flush(struct kl_loop *loop)
{
    KL_ASSERT(!loop->has_thread);
    struct kl_loop *outer = current;
    current = loop;
    bool has_run = false;
    for (; has_local_work(loop) || atomic_load(&loop->mailbox); has_run = true) {
        run_mailbox(loop);
        end_wait_for_poll(loop);
        run_local_work(loop);
    }
    current = outer;
    return has_run;
}

void kl_loop_free(struct kl_loop *loop)
{
    if (!loop) {
        return;
    }
    kl_loop_join(loop);
    kl_loop_flush(loop);
    struct kl_loop *outer = current == loop ? NULL : current;
    current = loop;

    /* A posting thread may still be in uv_async_send although its task has already run. Wait for
     * it before closing the handle. */
    while (atomic_load(&loop->senders) > 0) {
        sched_yield();
    }
    kl_deadline_heap_fini(&loop->timers);

    uv_close((uv_handle_t *)&loop->wake, NULL);
    uv_close((uv_handle_t *)&loop->before_sleep, NULL);
    uv_close((uv_handle_t *)&loop->idle, NULL);
    uv_close((uv_handle_t *)&loop->uv_timer, NULL);
    uv_run(&loop->uv, UV_RUN_NOWAIT);
    const bool every_watch_was_closed = uv_loop_close(&loop->uv) == 0;
    KL_ASSERT(every_watch_was_closed);
    current = outer;

    atomic_store(&index_is_taken[loop->index], false);
    free(loop);
}

/* Returns true when the loop has stopped, and false if it has moved to another thread. */
static bool run_until_stopped(struct kl_loop *loop)
{
    while (run_local_work(loop)) {
        if (loop->is_stopping) {
            loop->is_stopping = false;
            return true;
        }
        uv_run(&loop->uv, UV_RUN_ONCE);
    }
    return false;
}

void kl_loop_run(struct kl_loop *loop)
{
    KL_ASSERT(!loop->watchdog);
    struct kl_loop *outer = current;
    current = loop;
    run_until_stopped(loop);
    current = outer;
}

static void *run_thread(void *arg)
{
    struct kl_loop *loop = arg;
    pthread_setname_np(pthread_self(), loop->name);
    if (loop->watchdog) {
        kl_watchdog_await_takeover(loop->watchdog);
    }
    current = loop;
    if (run_until_stopped(loop)) {
        current = NULL;
        loop->last_thread = pthread_self();
        kl_latch_open(&loop->has_stopped);
    }
    return NULL;
}

bool kl_loop_start_thread(struct kl_loop *loop)
{
    pthread_t thread;
    return pthread_create(&thread, NULL, run_thread, loop) == 0;
}

void kl_loop_start(struct kl_loop *loop)
{
    KL_ASSERT(!loop->has_thread);
    loop->has_thread = true;
    kl_latch_init(&loop->has_stopped);
    if (!kl_loop_start_thread(loop)) {
        kl_panic(__FILE__, __LINE__, "cannot start a thread");
    }
}

static void on_step_over(struct kl_timer *timer)
{
    uv_stop(&timer->loop->uv);
}

void kl_loop_step(struct kl_loop *loop, int64_t wait_ms)
{
    KL_ASSERT(!loop->watchdog);
    current = loop;
    const bool may_wait = wait_ms > 0 && !has_local_work(loop);
    run_local_work(loop);
    struct kl_timer limit;
    kl_timer_init(&limit, loop, on_step_over);
    if (may_wait) {
        kl_timer_start(&limit, wait_ms);
    }
    kl_loop_arm_uv_timer(loop);
    uv_run(&loop->uv, may_wait ? UV_RUN_ONCE : UV_RUN_NOWAIT);
    kl_timer_stop(&limit);
    run_local_work(loop);
}

static void stop(void *arg)
{
    struct kl_loop *loop = arg;
    loop->is_stopping = true;
}

void kl_loop_stop(struct kl_loop *loop)
{
    kl_loop_call(loop, stop, loop);
}

struct kl_loop *kl_loop_current(void)
{
    return current;
}

void kl_loop_set_current(struct kl_loop *loop)
{
    current = loop;
}

size_t kl_loop_index(const struct kl_loop *loop)
{
    return loop->index;
}

int64_t kl_loop_now_ms(const struct kl_loop *loop)
{
    return (int64_t)uv_now(&loop->uv);
}

uint64_t kl_loop_iteration(const struct kl_loop *loop)
{
    return loop->iteration;
}

void *kl_loop_uv(struct kl_loop *loop)
{
    return &loop->uv;
}

void kl_loop_post(struct kl_loop *loop, struct kl_task *task)
{
    if (loop == current) {
        task->next = NULL;
        *loop->local_tasks_end = task;
        loop->local_tasks_end = &task->next;
        return;
    }
    atomic_fetch_add(&loop->senders, 1);
    struct kl_task *newest = atomic_load(&loop->mailbox);
    do {
        task->next = newest;
    } while (!atomic_compare_exchange_weak(&loop->mailbox, &newest, task));
    if (!newest) {
        uv_async_send(&loop->wake);
    }
    atomic_fetch_sub(&loop->senders, 1);
}

void kl_loop_post_first(struct kl_loop *loop, struct kl_task *task)
{
    KL_ASSERT_OWNER(loop);
    task->next = loop->round;
    loop->round = task;
}

void kl_loop_post_after_poll(struct kl_loop *loop, struct kl_task *task)
{
    KL_ASSERT_OWNER(loop);
    task->next = loop->awaiting_poll;
    loop->awaiting_poll = task;
}

struct call {
    struct kl_task task;
    void (*run)(void *);
    void *arg;
    struct kl_latch *returned;
};

static void run_call(struct kl_task *task)
{
    struct call *call = KL_CONTAINER_OF(task, struct call, task);
    call->run(call->arg);
    if (call->returned) {
        kl_latch_open(call->returned);
    }
    free(call);
}

static void post_call(struct kl_loop *loop, void (*run)(void *), void *arg,
                      struct kl_latch *returned)
{
    struct call *call = kl_alloc(sizeof(*call));
    *call = (struct call){ .task.run = run_call, .run = run, .arg = arg, .returned = returned };
    kl_loop_post(loop, &call->task);
}

void kl_loop_call(struct kl_loop *loop, void (*run)(void *), void *arg)
{
    post_call(loop, run, arg, NULL);
}

void kl_loop_call_and_wait(struct kl_loop *loop, void (*run)(void *), void *arg)
{
    KL_ASSERT(loop != current);
    struct kl_latch returned;
    kl_latch_init(&returned);
    post_call(loop, run, arg, &returned);
    kl_latch_wait(&returned);
}
