/* An executor's FIFO job queue and its threads. */
#include "klamm/base/executor.h"

#include <pthread.h>
#include <time.h>

#include "klamm/base/alloc.h"
#include "klamm/base/clock.h"
#include "klamm/base/watchdog.h"
#include "loop/executor_internal.h"

#define IDLE_EXIT_SECONDS 60

/* After an inline job has been slow, such jobs run on the executor's threads for this long. */
#define SLOW_PERIOD_MS 1000

static _Thread_local struct kl_running_job *current_job;

struct kl_executor {
    const char *name;
    _Atomic int64_t slow_until_ms; /* Written with the mutex held. */

    pthread_mutex_t mutex; /* Guards everything below. */
    pthread_cond_t has_work;
    pthread_cond_t is_idle; /* Signalled when the last job ends, and when a thread exits. */
    struct kl_job *queue;
    struct kl_job **queue_end;
    size_t queued;
    struct kl_list running_jobs;
    size_t running;
    size_t max_running;
    size_t adopted_count; /* How many of the running jobs began inline. */
    uint64_t takeover_count;
    size_t thread_count;
    /* Each thread that exits joins the previous one, and kl_executor_free joins the last. */
    pthread_t last_exited;
    bool has_exited;
    bool is_closing;
};

static void run_done(struct kl_task *task)
{
    struct kl_job *job = KL_CONTAINER_OF(task, struct kl_job, task);
    job->done(job);
}

static void report_back(struct kl_job *job)
{
    job->task.run = run_done;
    kl_loop_post(job->loop, &job->task);
}

/* Hold the mutex for the next four functions. */

static void begin_running(struct kl_running_job *running, int64_t submitted_ms, int64_t now_ms)
{
    running->submitted_ms = submitted_ms;
    atomic_store(&running->progress_ms, now_ms);
    kl_list_push_back(&running->executor->running_jobs, &running->link);
    running->executor->running++;
}

static void end_running(struct kl_running_job *running)
{
    struct kl_executor *executor = running->executor;
    kl_list_remove(&running->link);
    if (--executor->running == 0 && executor->queued == 0) {
        pthread_cond_broadcast(&executor->is_idle);
    }
}

static void mark_slow(struct kl_executor *executor)
{
    atomic_store(&executor->slow_until_ms,
                 executor->adopted_count > 0 ? INT64_MAX : kl_monotonic_ms() + SLOW_PERIOD_MS);
}

/* Releases the mutex while the job runs. */
static void run_next_job(struct kl_executor *executor)
{
    struct kl_job *job = executor->queue;
    executor->queue = job->next;
    if (--executor->queued == 0) {
        executor->queue_end = &executor->queue;
    }
    const int64_t started_ms = kl_monotonic_ms();
    struct kl_running_job running = { .executor = executor };
    begin_running(&running, job->queued_ms, started_ms);
    pthread_mutex_unlock(&executor->mutex);

    const bool reports_back = job->done != NULL;
    const bool may_run_inline = job->may_run_inline;
    current_job = &running;
    job->work(job);
    current_job = NULL;
    const bool was_slow = may_run_inline && kl_monotonic_ms() - started_ms > KL_WATCHDOG_TICK_MS;
    if (reports_back) {
        report_back(job);
    }

    pthread_mutex_lock(&executor->mutex);
    if (was_slow) {
        mark_slow(executor);
    }
    end_running(&running);
}

static bool can_start_job(const struct kl_executor *executor)
{
    return executor->queue && executor->running < executor->max_running;
}

/* Returns false if the thread should exit. Hold the mutex. */
static bool wait_for_job(struct kl_executor *executor)
{
    struct timespec deadline;
    clock_gettime(CLOCK_MONOTONIC, &deadline);
    deadline.tv_sec += IDLE_EXIT_SECONDS;
    while (!can_start_job(executor) && !executor->is_closing &&
           pthread_cond_timedwait(&executor->has_work, &executor->mutex, &deadline) == 0) {
    }
    return can_start_job(executor);
}

/* Runs jobs until this thread should exit. Hold the mutex, which this releases. */
static void serve(struct kl_executor *executor)
{
    while (wait_for_job(executor)) {
        run_next_job(executor);
    }
    const pthread_t previous = executor->last_exited;
    const bool has_previous = executor->has_exited;
    executor->last_exited = pthread_self();
    executor->has_exited = true;
    executor->thread_count--;
    pthread_cond_broadcast(&executor->is_idle);
    pthread_mutex_unlock(&executor->mutex);
    if (has_previous) {
        pthread_join(previous, NULL);
    }
}

static void *run_thread(void *arg)
{
    struct kl_executor *executor = arg;
    pthread_setname_np(pthread_self(), executor->name);
    pthread_mutex_lock(&executor->mutex);
    serve(executor);
    return NULL;
}

void kl_executor_adopt(struct kl_running_job *running)
{
    struct kl_executor *executor = running->executor;
    const int64_t now_ms = kl_monotonic_ms();
    pthread_mutex_lock(&executor->mutex);
    begin_running(running, now_ms, now_ms);
    executor->thread_count++;
    executor->adopted_count++;
    executor->takeover_count++;
    mark_slow(executor);
    pthread_mutex_unlock(&executor->mutex);
}

void kl_executor_serve_adopted(struct kl_running_job *running, struct kl_job *job)
{
    struct kl_executor *executor = running->executor;
    pthread_setname_np(pthread_self(), executor->name);
    report_back(job);
    pthread_mutex_lock(&executor->mutex);
    executor->adopted_count--;
    mark_slow(executor);
    end_running(running);
    serve(executor);
}

bool kl_executor_is_slow(const struct kl_executor *executor, int64_t now_ms)
{
    return now_ms < atomic_load_explicit(&executor->slow_until_ms, memory_order_relaxed);
}

void kl_executor_note_progress(void)
{
    if (current_job) {
        atomic_store_explicit(&current_job->progress_ms, kl_monotonic_ms(), memory_order_relaxed);
    }
}

/* Starts threads until each job has one or the limit is reached. Hold the mutex. */
static void add_threads(struct kl_executor *executor)
{
    const size_t wanted = KL_MIN(executor->running + executor->queued, executor->max_running);
    for (; executor->thread_count < wanted; executor->thread_count++) {
        pthread_t thread;
        if (pthread_create(&thread, NULL, run_thread, executor) != 0) {
            /* The existing threads can still run every job, only more slowly. */
            KL_ASSERT(executor->thread_count > 0);
            return;
        }
    }
}

struct kl_executor *kl_executor_new(const char *name, size_t max_threads)
{
    KL_ASSERT(max_threads > 0);
    struct kl_executor *executor = KL_NEW(struct kl_executor);
    executor->name = name;
    pthread_mutex_init(&executor->mutex, NULL);
    kl_monotonic_cond_init(&executor->has_work);
    pthread_cond_init(&executor->is_idle, NULL);
    executor->queue_end = &executor->queue;
    kl_list_init(&executor->running_jobs);
    executor->max_running = max_threads;
    return executor;
}

void kl_executor_free(struct kl_executor *executor)
{
    if (!executor) {
        return;
    }
    kl_executor_drain(executor);
    pthread_mutex_lock(&executor->mutex);
    executor->is_closing = true;
    pthread_cond_broadcast(&executor->has_work);
    while (executor->thread_count > 0) {
        pthread_cond_wait(&executor->is_idle, &executor->mutex);
    }
    pthread_mutex_unlock(&executor->mutex);

    if (executor->has_exited) {
        pthread_join(executor->last_exited, NULL);
    }
    pthread_cond_destroy(&executor->is_idle);
    pthread_cond_destroy(&executor->has_work);
    pthread_mutex_destroy(&executor->mutex);
    free(executor);
}

void kl_executor_resize(struct kl_executor *executor, size_t max_threads)
{
    KL_ASSERT(max_threads > 0);
    pthread_mutex_lock(&executor->mutex);
    executor->max_running = max_threads;
    add_threads(executor);
    pthread_cond_broadcast(&executor->has_work);
    pthread_mutex_unlock(&executor->mutex);
}

static bool submit(struct kl_executor *executor, struct kl_job *job, struct kl_loop *loop,
                   size_t max_queued)
{
    KL_ASSERT(loop || !job->done);
    job->loop = loop;
    job->next = NULL;
    job->queued_ms = kl_monotonic_ms();

    pthread_mutex_lock(&executor->mutex);
    KL_ASSERT(!executor->is_closing);
    const bool has_room = executor->queued < max_queued;
    if (has_room) {
        *executor->queue_end = job;
        executor->queue_end = &job->next;
        executor->queued++;
        add_threads(executor);
        pthread_cond_signal(&executor->has_work);
    }
    pthread_mutex_unlock(&executor->mutex);
    return has_room;
}

void kl_executor_submit(struct kl_executor *executor, struct kl_job *job, struct kl_loop *loop)
{
    submit(executor, job, loop, SIZE_MAX);
}

bool kl_executor_try_submit(struct kl_executor *executor, struct kl_job *job, struct kl_loop *loop)
{
    return submit(executor, job, loop, KL_EXECUTOR_MAX_QUEUED);
}

void kl_executor_cancel(struct kl_executor *executor, struct kl_job *job)
{
    KL_ASSERT(job->done);
    pthread_mutex_lock(&executor->mutex);
    struct kl_job **link = &executor->queue;
    while (*link && *link != job) {
        link = &(*link)->next;
    }
    if (*link) {
        *link = job->next;
        executor->queue_end = job->next ? executor->queue_end : link;
        if (--executor->queued == 0 && executor->running == 0) {
            pthread_cond_broadcast(&executor->is_idle);
        }
        report_back(job);
    }
    pthread_mutex_unlock(&executor->mutex);
}

bool kl_executor_drain(struct kl_executor *executor)
{
    bool has_waited = false;
    pthread_mutex_lock(&executor->mutex);
    for (; executor->running > 0 || executor->queued > 0; has_waited = true) {
        pthread_cond_wait(&executor->is_idle, &executor->mutex);
    }
    pthread_mutex_unlock(&executor->mutex);
    return has_waited;
}

struct kl_executor_stats kl_executor_stats(struct kl_executor *executor)
{
    pthread_mutex_lock(&executor->mutex);
    const int64_t now_ms = kl_monotonic_ms();
    struct kl_executor_stats stats = {
        .name = executor->name,
        .queued = executor->queued,
        .running = executor->running,
        .oldest_job_ms = executor->queue ? now_ms - executor->queue->queued_ms : 0,
        .takeover_count = executor->takeover_count,
    };
    KL_LIST_EACH(link, &executor->running_jobs) {
        const struct kl_running_job *running = KL_CONTAINER_OF(link, struct kl_running_job, link);
        stats.oldest_job_ms = KL_MAX(stats.oldest_job_ms, now_ms - running->submitted_ms);
        stats.blocked_ms = KL_MAX(stats.blocked_ms, now_ms - atomic_load(&running->progress_ms));
    }
    pthread_mutex_unlock(&executor->mutex);
    return stats;
}
