/* Runs inline jobs on a loop's own thread, and moves the loop to a new thread if one blocks.
 *
 * A loop runs an inline job only between callbacks and outside libuv, when all of its state is in
 * struct kl_loop and none is on the stack. So any other thread can carry on from there.
 *
 * The loop's inline_sequence is odd while a job runs. Whoever makes it even again, by a
 * compare-and-swap, owns the loop: the loop's thread when the job returns, or the watchdog before
 * that. */
#include "klamm/base/watchdog.h"

#include <time.h>

#include "klamm/base/alloc.h"
#include "klamm/base/clock.h"
#include "loop/executor_internal.h"
#include "loop/internal.h"

/* A loop that is inside a job at two successive ticks, and has finished fewer jobs than this
 * between them, is blocked. Allowing for a few catches a disk on which every write is slow. */
#define MIN_JOBS_PER_TICK 4

/* After this many ticks without an inline job, the watchdog sleeps until the next one. */
#define IDLE_TICKS 40

struct watched_loop {
    struct kl_loop *loop;
    uint64_t seen_sequence; /* At the previous tick. */
};

struct kl_watchdog {
    pthread_t thread;
    atomic_bool is_asleep;

    pthread_mutex_t mutex; /* Guards the fields below, and is held throughout a takeover. */
    pthread_cond_t wakeup;
    KL_VEC(struct watched_loop) loops;
    bool is_closing;
};

static bool is_in_job(uint64_t sequence)
{
    return sequence % 2 == 1;
}

static bool claim_loop(struct kl_loop *loop, uint64_t sequence)
{
    return atomic_compare_exchange_strong(&loop->inline_sequence, &sequence, sequence + 1);
}

static void take_over(struct kl_loop *loop, uint64_t sequence)
{
    if (!claim_loop(loop, sequence)) {
        return;
    }
    struct kl_running_job *running = loop->inline_running;
    /* The new thread needs the mutex before it runs the loop, so it finds the executor slow. */
    if (kl_loop_start_thread(loop)) {
        kl_executor_adopt(running);
    } else {
        atomic_store(&loop->inline_sequence, sequence);
    }
}

/* Returns whether any loop has run a job since the previous call. Hold the mutex. */
static bool check_loops(struct kl_watchdog *watchdog)
{
    bool is_active = false;
    KL_EACH(watched, watchdog->loops) {
        const uint64_t before = watched->seen_sequence;
        const uint64_t sequence = atomic_load(&watched->loop->inline_sequence);
        watched->seen_sequence = sequence;
        is_active |= sequence != before || is_in_job(sequence);
        if (is_in_job(before) && is_in_job(sequence) &&
            (sequence - before) / 2 < MIN_JOBS_PER_TICK) {
            take_over(watched->loop, sequence);
        }
    }
    return is_active;
}

static void wait_one_tick(struct kl_watchdog *watchdog)
{
    const int64_t deadline_ms = kl_monotonic_ms() + KL_WATCHDOG_TICK_MS;
    const struct timespec deadline = { deadline_ms / 1000, deadline_ms % 1000 * 1000000 };
    while (!watchdog->is_closing &&
           pthread_cond_timedwait(&watchdog->wakeup, &watchdog->mutex, &deadline) == 0) {
    }
}

static void sleep_until_next_job(struct kl_watchdog *watchdog)
{
    /* A loop raises its sequence and then reads is_asleep. Doing the two in the other order here
     * means that either it wakes this thread, or check_loops sees its job. */
    atomic_store(&watchdog->is_asleep, true);
    const bool is_active = check_loops(watchdog);
    while (!is_active && atomic_load(&watchdog->is_asleep) && !watchdog->is_closing) {
        pthread_cond_wait(&watchdog->wakeup, &watchdog->mutex);
    }
    atomic_store(&watchdog->is_asleep, false);
}

static void *run_watchdog(void *arg)
{
    struct kl_watchdog *watchdog = arg;
    pthread_setname_np(pthread_self(), "loop-watchdog");
    pthread_mutex_lock(&watchdog->mutex);
    for (int idle_ticks = IDLE_TICKS; !watchdog->is_closing;) {
        if (idle_ticks == IDLE_TICKS) {
            sleep_until_next_job(watchdog);
            idle_ticks = 0;
        }
        idle_ticks = check_loops(watchdog) ? 0 : idle_ticks + 1;
        wait_one_tick(watchdog);
    }
    pthread_mutex_unlock(&watchdog->mutex);
    return NULL;
}

static void wake(struct kl_watchdog *watchdog)
{
    pthread_mutex_lock(&watchdog->mutex);
    atomic_store(&watchdog->is_asleep, false);
    pthread_cond_signal(&watchdog->wakeup);
    pthread_mutex_unlock(&watchdog->mutex);
}

struct kl_watchdog *kl_watchdog_new(void)
{
    struct kl_watchdog *watchdog = KL_NEW(struct kl_watchdog);
    pthread_mutex_init(&watchdog->mutex, NULL);
    kl_monotonic_cond_init(&watchdog->wakeup);
    if (pthread_create(&watchdog->thread, NULL, run_watchdog, watchdog) != 0) {
        kl_panic(__FILE__, __LINE__, "cannot start a thread");
    }
    return watchdog;
}

void kl_watchdog_add(struct kl_watchdog *watchdog, struct kl_loop *loop)
{
    KL_ASSERT(!loop->has_thread);
    loop->watchdog = watchdog;
    pthread_mutex_lock(&watchdog->mutex);
    KL_VEC_PUSH(&watchdog->loops, (struct watched_loop){ .loop = loop });
    pthread_mutex_unlock(&watchdog->mutex);
}

void kl_watchdog_free(struct kl_watchdog *watchdog)
{
    pthread_mutex_lock(&watchdog->mutex);
    watchdog->is_closing = true;
    pthread_cond_signal(&watchdog->wakeup);
    pthread_mutex_unlock(&watchdog->mutex);
    pthread_join(watchdog->thread, NULL);

    KL_VEC_FINI(&watchdog->loops);
    pthread_cond_destroy(&watchdog->wakeup);
    pthread_mutex_destroy(&watchdog->mutex);
    free(watchdog);
}

void kl_watchdog_await_takeover(struct kl_watchdog *watchdog)
{
    pthread_mutex_lock(&watchdog->mutex);
    pthread_mutex_unlock(&watchdog->mutex);
}

void kl_executor_run_inline(struct kl_executor *executor, struct kl_job *job)
{
    struct kl_loop *loop = kl_loop_current();
    KL_ASSERT(loop && job->done);
    job->may_run_inline = true;
    if (!loop->watchdog) {
        kl_executor_submit(executor, job, loop);
        return;
    }
    job->executor = executor;
    job->loop = loop;
    job->next = NULL;
    *loop->inline_jobs_end = job;
    loop->inline_jobs_end = &job->next;
}

bool kl_loop_run_inline_job(struct kl_loop *loop)
{
    struct kl_job *job = loop->inline_jobs;
    loop->inline_jobs = job->next;
    if (!loop->inline_jobs) {
        loop->inline_jobs_end = &loop->inline_jobs;
    }
    if (KL_UNLIKELY(kl_executor_is_slow(job->executor, kl_loop_now_ms(loop)))) {
        kl_executor_submit(job->executor, job, loop);
        return true;
    }
    struct kl_watchdog *watchdog = loop->watchdog;
    struct kl_running_job running = { .executor = job->executor };
    loop->inline_running = &running;
    kl_loop_set_current(NULL);

    const uint64_t sequence = atomic_fetch_add(&loop->inline_sequence, 1) + 1;
    if (KL_UNLIKELY(atomic_load(&watchdog->is_asleep))) {
        wake(watchdog);
    }
    job->work(job);
    if (KL_UNLIKELY(!claim_loop(loop, sequence))) {
        /* The watchdog gives the loop back if it cannot start a thread. */
        kl_watchdog_await_takeover(watchdog);
        if (!claim_loop(loop, sequence)) {
            kl_executor_serve_adopted(&running, job);
            return false;
        }
    }
    loop->inline_running = NULL;
    kl_loop_set_current(loop);
    job->done(job);
    return true;
}
