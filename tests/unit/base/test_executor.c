/* Tests executors' queues, and inline jobs under a watchdog. */
#include <pthread.h>
#include <semaphore.h>
#include <unistd.h>

#include "klamm/base/executor.h"
#include "klamm/base/latch.h"
#include "klamm/base/watchdog.h"
#include "unit.h"

struct test_job {
    struct kl_job job;
    bool blocks; /* Until may_go_on is posted. */
    pthread_t worker;
    pthread_t loop_thread; /* The one that ran done. */
    bool has_worked;
    struct kl_latch is_done;
};

static struct kl_executor *executor;
static struct kl_watchdog *watchdog;
static struct kl_loop *loop;
static sem_t is_blocked;
static sem_t may_go_on;

static void set_up(void)
{
    sem_init(&is_blocked, 0, 0);
    sem_init(&may_go_on, 0, 0);
    executor = kl_executor_new("test", 1);
    watchdog = kl_watchdog_new();
    loop = kl_loop_new("test");
    kl_watchdog_add(watchdog, loop);
    kl_loop_start(loop);
}

static void tear_down(void)
{
    kl_loop_stop(loop);
    kl_loop_join(loop);
    kl_executor_free(executor);
    kl_watchdog_free(watchdog);
    kl_loop_free(loop);
}

static void work(struct kl_job *job)
{
    struct test_job *self = KL_CONTAINER_OF(job, struct test_job, job);
    ck_assert_ptr_null(kl_loop_current());
    self->worker = pthread_self();
    self->has_worked = true;
    if (self->blocks) {
        sem_post(&is_blocked);
        sem_wait(&may_go_on);
    }
}

static void done(struct kl_job *job)
{
    struct test_job *self = KL_CONTAINER_OF(job, struct test_job, job);
    ck_assert_ptr_eq(kl_loop_current(), loop);
    self->loop_thread = pthread_self();
    kl_latch_open(&self->is_done);
}

static void init_job(struct test_job *job, bool blocks)
{
    *job = (struct test_job){ .job = { .work = work, .done = done }, .blocks = blocks };
    kl_latch_init(&job->is_done);
}

static void run_inline(void *job)
{
    kl_executor_run_inline(executor, job);
}

static bool runs_on_the_loops_thread(void)
{
    struct test_job job;
    init_job(&job, false);
    kl_loop_call(loop, run_inline, &job.job);
    kl_latch_wait(&job.is_done);
    return pthread_equal(job.worker, job.loop_thread);
}

static void note_thread(void *thread)
{
    *(pthread_t *)thread = pthread_self();
}

START_TEST(a_loop_goes_on_while_its_inline_job_is_blocked)
{
    ck_assert(runs_on_the_loops_thread());
    for (uint64_t round = 1; round <= 2; round++) {
        struct test_job blocked;
        init_job(&blocked, true);
        kl_loop_call(loop, run_inline, &blocked.job);
        sem_wait(&is_blocked);

        pthread_t loop_thread;
        kl_loop_call_and_wait(loop, note_thread, &loop_thread);
        ck_assert(!pthread_equal(loop_thread, blocked.worker));
        const struct kl_executor_stats stats = kl_executor_stats(executor);
        ck_assert_uint_eq(stats.running, 1);
        ck_assert_uint_eq(stats.takeover_count, round);

        /* The next job is not risked on the loop. It waits for the executor's only thread. */
        struct test_job next;
        init_job(&next, false);
        kl_loop_call_and_wait(loop, run_inline, &next.job);
        while (kl_executor_stats(executor).queued == 0) {
            usleep(1000);
        }
        sem_post(&may_go_on);
        kl_latch_wait(&blocked.is_done);
        kl_latch_wait(&next.is_done);
        ck_assert(pthread_equal(blocked.loop_thread, loop_thread));
        ck_assert(!pthread_equal(next.worker, loop_thread));

        while (!runs_on_the_loops_thread()) {
            usleep(10000);
        }
    }
}
END_TEST

static void take_a_little_less_than_a_tick(struct kl_job *job)
{
    (void)job;
    usleep(KL_WATCHDOG_TICK_MS * 1000 / 2);
}

static void repeat_until_taken_over(struct kl_job *job)
{
    if (kl_executor_stats(executor).takeover_count == 0) {
        run_inline(job);
    } else {
        done(job);
    }
}

START_TEST(a_run_of_slow_inline_jobs_counts_as_blocked)
{
    struct test_job job;
    init_job(&job, false);
    job.job.work = take_a_little_less_than_a_tick;
    job.job.done = repeat_until_taken_over;
    kl_loop_call(loop, run_inline, &job.job);
    kl_latch_wait(&job.is_done);
    ck_assert_uint_eq(kl_executor_stats(executor).takeover_count, 1);
}
END_TEST

START_TEST(a_full_queue_refuses_and_a_cancelled_job_is_skipped)
{
    struct test_job blocked;
    init_job(&blocked, true);
    kl_executor_submit(executor, &blocked.job, loop);
    sem_wait(&is_blocked);

    static struct test_job jobs[KL_EXECUTOR_MAX_QUEUED + 1];
    for (size_t i = 0; i < KL_COUNT_OF(jobs); i++) {
        init_job(&jobs[i], false);
        ck_assert(kl_executor_try_submit(executor, &jobs[i].job, loop) ==
                  (i < KL_EXECUTOR_MAX_QUEUED));
    }
    struct test_job *last = &jobs[KL_EXECUTOR_MAX_QUEUED - 1];
    kl_executor_cancel(executor, &last->job);
    kl_executor_cancel(executor, &blocked.job);
    kl_latch_wait(&last->is_done);
    ck_assert(kl_executor_try_submit(executor, &jobs[KL_EXECUTOR_MAX_QUEUED].job, loop));

    sem_post(&may_go_on);
    kl_latch_wait(&jobs[KL_EXECUTOR_MAX_QUEUED].is_done);
    for (size_t i = 0; i < KL_COUNT_OF(jobs); i++) {
        ck_assert(jobs[i].has_worked == (&jobs[i] != last));
    }
}
END_TEST

static void block_twice(struct kl_job *job)
{
    work(job);
    kl_executor_note_progress();
    work(job);
}

START_TEST(a_long_job_that_makes_progress_is_old_but_not_blocked)
{
    struct test_job job;
    init_job(&job, true);
    job.job.work = block_twice;
    kl_executor_submit(executor, &job.job, loop);
    sem_wait(&is_blocked);
    while (kl_executor_stats(executor).blocked_ms < 20) {
        usleep(1000);
    }
    sem_post(&may_go_on);
    sem_wait(&is_blocked);
    const struct kl_executor_stats stats = kl_executor_stats(executor);
    ck_assert_int_ge(stats.oldest_job_ms - stats.blocked_ms, 20);
    sem_post(&may_go_on);
    kl_latch_wait(&job.is_done);
}
END_TEST

UNIT_CASE(executor, tc)
{
    tcase_add_checked_fixture(tc, set_up, tear_down);
    tcase_add_test(tc, a_loop_goes_on_while_its_inline_job_is_blocked);
    tcase_add_test(tc, a_run_of_slow_inline_jobs_counts_as_blocked);
    tcase_add_test(tc, a_full_queue_refuses_and_a_cancelled_job_is_skipped);
    tcase_add_test(tc, a_long_job_that_makes_progress_is_old_but_not_blocked);
}
