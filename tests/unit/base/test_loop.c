#include <sys/eventfd.h>
#include <unistd.h>

#include "klamm/base/alloc.h"
#include "klamm/base/clock.h"
#include "klamm/base/loop.h"
#include "klamm/base/rcu.h"
#include "klamm/base/workers.h"
#include "unit.h"

static struct kl_loop *loop;

static void open_loop(void)
{
    loop = kl_loop_new("test");
    kl_loop_step(loop, 0);
}

static void close_loop(void)
{
    kl_loop_free(loop);
}

static int64_t last_deadline_ms;
static int expired;

static void on_expired(struct kl_timer *timer)
{
    ck_assert_int_ge(timer->deadline.at_ms, last_deadline_ms);
    ck_assert_int_le(timer->deadline.at_ms, kl_loop_now_ms(loop));
    last_deadline_ms = timer->deadline.at_ms;
    expired++;
}

START_TEST(timers_fire_in_order_and_never_early)
{
    struct kl_timer timers[300];
    struct kl_rng rng = unit_rng();
    for (size_t i = 0; i < 600; i++) {
        if (i < 300) {
            kl_timer_init(&timers[i], loop, on_expired);
        }
        kl_timer_start(&timers[i % 300], (int64_t)kl_rng_below(&rng, 30));
    }
    for (size_t i = 0; i < 300; i += 3) {
        kl_timer_stop(&timers[i]);
    }
    while (expired < 200) {
        kl_loop_step(loop, 100);
    }
    for (size_t i = 0; i < 300; i++) {
        ck_assert(!kl_timer_is_active(&timers[i]));
    }
    ck_assert_int_eq(expired, 200);
}
END_TEST

struct counting_job {
    struct kl_job job;
    bool ran_off_the_loop;
    int *finished;
};

static void count_work(struct kl_job *job)
{
    KL_CONTAINER_OF(job, struct counting_job, job)->ran_off_the_loop = !kl_loop_current();
}

static void count_done(struct kl_job *job)
{
    struct counting_job *counting = KL_CONTAINER_OF(job, struct counting_job, job);
    ck_assert(counting->ran_off_the_loop && kl_loop_current() == loop);
    ++*counting->finished;
}

START_TEST(jobs_run_on_workers_and_finish_on_their_loop)
{
    static struct counting_job jobs[1000];
    int finished = 0;
    struct kl_workers *workers = kl_workers_new(4);
    for (size_t i = 0; i < KL_COUNT_OF(jobs); i++) {
        jobs[i] = (struct counting_job){
            .job = { .work = count_work, .done = count_done },
            .finished = &finished,
        };
        kl_workers_submit(workers, &jobs[i].job, loop);
    }
    kl_workers_free(workers);
    kl_loop_step(loop, 0);
    ck_assert_int_eq(finished, KL_COUNT_OF(jobs));
}
END_TEST

static size_t next_in_order;
static char places[10000];

static void check_order(void *place)
{
    next_in_order += place == &places[next_in_order];
}

START_TEST(tasks_from_one_thread_run_in_order)
{
    struct kl_loop *other = kl_loop_new("other");
    kl_loop_start(other);
    for (size_t i = 0; i < sizeof(places) - 1; i++) {
        kl_loop_call(other, check_order, &places[i]);
    }
    kl_loop_call_and_wait(other, check_order, &places[sizeof(places) - 1]);
    ck_assert_uint_eq(next_in_order, sizeof(places));
    kl_loop_stop(other);
    kl_loop_free(other);
}
END_TEST

static void post_again(struct kl_task *task)
{
    if (expired == 0) {
        kl_loop_post(loop, task);
    }
}

static void on_readable(void *watch, unsigned events)
{
    ck_assert_uint_eq(events, KL_READABLE);
    expired++;
    kl_watch_close(*(struct kl_watch **)watch);
    kl_loop_stop(loop);
}

START_TEST(a_task_that_keeps_posting_does_not_starve_sockets)
{
    int ends[2];
    ck_assert_int_eq(pipe(ends), 0);
    ck_assert_int_eq(write(ends[1], "x", 1), 1);
    struct kl_watch *watch = NULL;
    ck_assert_ok(kl_watch_open(loop, ends[0], on_readable, &watch, &watch));
    kl_watch_set(watch, KL_READABLE);
    static struct kl_task task = { .run = post_again };
    kl_loop_post(loop, &task);
    kl_loop_run(loop);
    ck_assert_int_eq(expired, 1);
}
END_TEST

static void retain(void *count)
{
    ++*(int *)count;
}

static void release(void *count)
{
    --*(int *)count;
}

START_TEST(a_peeked_value_outlives_the_callback_that_saw_it)
{
    int first = 1;
    int second = 1;
    struct kl_rcu_pointer *cell = kl_rcu_new(&first, retain, release);
    ck_assert_ptr_eq(kl_rcu_read(cell), &first);
    kl_rcu_publish(cell, &second);
    ck_assert_ptr_eq(kl_rcu_read(cell), &second);
    ck_assert_int_eq(first, 1);
    kl_loop_step(loop, 0);
    ck_assert_int_eq(first, 0);
    kl_rcu_free(cell);
    ck_assert_int_eq(second, 0);
}
END_TEST

struct passes {
    int64_t busy_ns;
    int64_t last_at_ns;
    bool has_worked;
    struct kl_timer timer;
};

static void add_pass(void *arg, int64_t busy_ns)
{
    struct passes *passes = arg;
    passes->busy_ns += busy_ns;
    passes->last_at_ns = kl_monotonic_ns();
}

static void work_a_while(struct kl_timer *timer)
{
    usleep(20000);
    KL_CONTAINER_OF(timer, struct passes, timer)->has_worked = true;
}

START_TEST(a_pass_counts_work_and_not_sleep)
{
    struct passes passes = { 0 };
    kl_timer_init(&passes.timer, loop, work_a_while);
    kl_timer_start(&passes.timer, 1000);
    kl_loop_time_passes(loop, add_pass, &passes);
    const int64_t began_ns = kl_monotonic_ns();
    while (!passes.has_worked) {
        kl_loop_step(loop, 1000);
    }
    kl_loop_step(loop, 0);
    ck_assert_int_ge(passes.busy_ns, 20000000);
    ck_assert_int_lt(passes.busy_ns, passes.last_at_ns - began_ns - 1000000);
}
END_TEST

#define CROWD 20

struct caller {
    int fd;
    struct kl_watch *watch;
    int served_count;
    unsigned events;
};

static int served_count;

/* Takes longer than a lobby's slice. */
static void serve(void *arg, unsigned events)
{
    struct caller *caller = arg;
    eventfd_t value;
    (void)eventfd_read(caller->fd, &value);
    caller->events = events;
    caller->served_count++;
    served_count++;
    usleep(1000);
}

static void enter(struct kl_new_conn_queue *lobby, struct caller *caller, int fd)
{
    *caller = (struct caller){ .fd = fd };
    ck_assert_ok(kl_new_conn_queue_add(lobby, fd, serve, caller, &caller->watch));
}

static void leave(struct caller *caller)
{
    kl_watch_close(caller->watch);
    close(caller->fd);
}

START_TEST(a_crowd_in_the_lobby_gives_way_to_a_watch_that_has_left_it)
{
    struct kl_new_conn_queue *lobby = kl_new_conn_queue_new(loop);
    struct caller regular;
    enter(lobby, &regular, eventfd(0, EFD_NONBLOCK));
    for (int i = 1; i <= CROWD; i++) {
        eventfd_write(regular.fd, 1);
        kl_loop_step(loop, 0);
        ck_assert_int_eq(regular.served_count, i);
    }
    struct caller crowd[CROWD];
    for (int i = 0; i < CROWD; i++) {
        enter(lobby, &crowd[i], eventfd(1, EFD_NONBLOCK));
    }
    eventfd_write(regular.fd, 1);
    served_count = 0;
    kl_loop_step(loop, 0);
    ck_assert_int_eq(regular.served_count, CROWD + 1);
    ck_assert_int_eq(served_count, 2);

    /* One that leaves while it is ready is not called, and nobody else is forgotten. */
    leave(&crowd[CROWD - 1]);
    for (int pass = 0; pass < CROWD; pass++) {
        kl_loop_step(loop, 0);
    }
    ck_assert_int_eq(crowd[CROWD - 1].served_count, 0);
    for (int i = 0; i < CROWD - 1; i++) {
        ck_assert_int_eq(crowd[i].served_count, 1);
        leave(&crowd[i]);
    }
    leave(&regular);
    kl_new_conn_queue_close(lobby);
    kl_new_conn_queue_free(lobby);
}
END_TEST

START_TEST(a_watch_in_the_lobby_can_be_set_to_other_events)
{
    struct kl_new_conn_queue *lobby = kl_new_conn_queue_new(loop);
    struct caller caller;
    enter(lobby, &caller, eventfd(1, EFD_NONBLOCK));
    kl_watch_set(caller.watch, 0);
    kl_loop_step(loop, 0);
    ck_assert_int_eq(caller.served_count, 0);
    kl_watch_set(caller.watch, KL_WRITABLE);
    kl_loop_step(loop, 0);
    ck_assert_int_eq(caller.served_count, 1);
    ck_assert_uint_eq(caller.events, KL_WRITABLE);
    leave(&caller);
    kl_new_conn_queue_close(lobby);
    kl_new_conn_queue_free(lobby);
}
END_TEST

UNIT_CASE(loop, tc)
{
    tcase_add_checked_fixture(tc, open_loop, close_loop);
    tcase_add_test(tc, timers_fire_in_order_and_never_early);
    tcase_add_test(tc, jobs_run_on_workers_and_finish_on_their_loop);
    tcase_add_test(tc, tasks_from_one_thread_run_in_order);
    tcase_add_test(tc, a_task_that_keeps_posting_does_not_starve_sockets);
    tcase_add_test(tc, a_peeked_value_outlives_the_callback_that_saw_it);
    tcase_add_test(tc, a_pass_counts_work_and_not_sleep);
    tcase_add_test(tc, a_crowd_in_the_lobby_gives_way_to_a_watch_that_has_left_it);
    tcase_add_test(tc, a_watch_in_the_lobby_can_be_set_to_other_events);
}
