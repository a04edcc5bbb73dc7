/* Runs a libuv event loop, and the tasks that are posted to it from any thread. */
#include "klamm/base/loop.h"

#include <sched.h>
#include <stdio.h>

#include "klamm/base/alloc.h"
#include "klamm/base/latch.h"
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

static void run_local_tasks(struct kl_loop *loop)
{
    for (int round = 0; loop->local_tasks && round < MAX_TASK_ROUNDS; round++) {
        struct kl_task *tasks = loop->local_tasks;
        loop->local_tasks = NULL;
        loop->local_tasks_end = &loop->local_tasks;
        run_tasks(tasks);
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

static void on_before_sleep(uv_prepare_t *prepare)
{
    struct kl_loop *loop = prepare->data;
    run_local_tasks(loop);
    if (loop->local_tasks) {
        uv_idle_start(&loop->idle, on_idle);
    }
    kl_loop_arm_uv_timer(loop);
    if (loop->iteration_began_ns > 0) {
        loop->on_iteration(loop->iteration_arg, (int64_t)(uv_hrtime() - loop->iteration_began_ns));
        loop->iteration_began_ns = 0;
    }
}

struct kl_loop *kl_loop_new(const char *name)
{
    struct kl_loop *loop = KL_NEW(struct kl_loop);
    (void)snprintf(loop->name, sizeof(loop->name), "%s", name);
    loop->index = take_index();
    loop->local_tasks_end = &loop->local_tasks;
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
        pthread_join(loop->thread, NULL);
        loop->has_thread = false;
    }
}

bool kl_loop_flush(struct kl_loop *loop)
{
    KL_ASSERT(!loop->has_thread);
    struct kl_loop *outer = current;
    current = loop;
    bool has_run = false;
    for (; loop->local_tasks || atomic_load(&loop->mailbox); has_run = true) {
        run_mailbox(loop);
        run_local_tasks(loop);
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

void kl_loop_run(struct kl_loop *loop)
{
    struct kl_loop *outer = current;
    current = loop;
    while (!loop->is_stopping) {
        uv_run(&loop->uv, UV_RUN_DEFAULT);
    }
    loop->is_stopping = false;
    current = outer;
}

static void *run_thread(void *arg)
{
    struct kl_loop *loop = arg;
    pthread_setname_np(pthread_self(), loop->name);
    kl_loop_run(loop);
    return NULL;
}

void kl_loop_start(struct kl_loop *loop)
{
    KL_ASSERT(!loop->has_thread);
    loop->has_thread = true;
    if (pthread_create(&loop->thread, NULL, run_thread, loop) != 0) {
        kl_panic(__FILE__, __LINE__, "cannot start a thread");
    }
}

static void on_step_over(struct kl_timer *timer)
{
    uv_stop(&timer->loop->uv);
}

void kl_loop_step(struct kl_loop *loop, int64_t wait_ms)
{
    current = loop;
    const bool may_wait = wait_ms > 0 && !loop->local_tasks;
    struct kl_timer limit;
    kl_timer_init(&limit, loop, on_step_over);
    if (may_wait) {
        kl_timer_start(&limit, wait_ms);
    }
    kl_loop_arm_uv_timer(loop);
    uv_run(&loop->uv, may_wait ? UV_RUN_ONCE : UV_RUN_NOWAIT);
    kl_timer_stop(&limit);
    run_local_tasks(loop);
}

static void stop(void *arg)
{
    struct kl_loop *loop = arg;
    loop->is_stopping = true;
    uv_stop(&loop->uv);
}

void kl_loop_stop(struct kl_loop *loop)
{
    kl_loop_call(loop, stop, loop);
}

struct kl_loop *kl_loop_current(void)
{
    return current;
}

size_t kl_loop_index(const struct kl_loop *loop)
{
    return loop->index;
}

int64_t kl_loop_now_ms(const struct kl_loop *loop)
{
    return (int64_t)uv_now(&loop->uv);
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
