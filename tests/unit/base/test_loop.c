/* Tests the event loop, timers, jobs, RCU pointers and the new-connection queue. */
#include <sys/eventfd.h>
#include <unistd.h>

#include "klamm/base/alloc.h"
#include "klamm/base/clock.h"
#include "klamm/base/executor.h"
#include "klamm/base/loop.h"
#include "klamm/base/rcu.h"
#include "klamm/base/time_slice.h"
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

START_TEST(jobs_run_on_an_executor_and_finish_on_their_loop)
{
    static struct counting_job jobs[1000];
    int finished = 0;
    struct kl_executor *executor = kl_executor_new("test", 4);
    for (size_t i = 0; i < KL_COUNT_OF(jobs); i++) {
        jobs[i] = (struct counting_job){
            .job = { .work = count_work, .done = count_done },
            .finished = &finished,
        };
        kl_executor_submit(executor, &jobs[i].job, loop);
    }
    kl_executor_free(executor);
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

START_TEST(an_rcu_value_outlives_the_callback_that_read_it)
{
    int first = 1;
    int second = 1;
    struct kl_rcu_pointer *pointer = kl_rcu_new(&first, retain, release);
    ck_assert_ptr_eq(kl_rcu_read(pointer), &first);
    kl_rcu_publish(pointer, &second);
    ck_assert_ptr_eq(kl_rcu_read(pointer), &second);
    ck_assert_int_eq(first, 1);
    kl_loop_step(loop, 0);
    ck_assert_int_eq(first, 0);
    kl_rcu_free(pointer);
    ck_assert_int_eq(second, 0);
}
END_TEST

struct iterations {
    int64_t busy_ns;
    int64_t last_at_ns;
    bool has_worked;
    struct kl_timer timer;
};

static void add_iteration(void *arg, int64_t busy_ns)
{
    struct iterations *iterations = arg;
    iterations->busy_ns += busy_ns;
    iterations->last_at_ns = kl_monotonic_ns();
}

static void work_a_while(struct kl_timer *timer)
{
    usleep(20000);
    KL_CONTAINER_OF(timer, struct iterations, timer)->has_worked = true;
}

START_TEST(an_iteration_counts_work_and_not_sleep)
{
    struct iterations iterations = { 0 };
    kl_timer_init(&iterations.timer, loop, work_a_while);
    kl_timer_start(&iterations.timer, 1000);
    kl_loop_set_iteration_hook(loop, add_iteration, &iterations);
    const int64_t began_ns = kl_monotonic_ns();
    while (!iterations.has_worked) {
        kl_loop_step(loop, 1000);
    }
    kl_loop_step(loop, 0);
    ck_assert_int_ge(iterations.busy_ns, 20000000);
    ck_assert_int_lt(iterations.busy_ns, iterations.last_at_ns - began_ns - 1000000);
}
END_TEST

static void work_in_a_slice(struct kl_timer *timer)
{
    struct kl_time_slice slice = kl_time_slice_begin(loop);
    work_a_while(timer);
    ck_assert(!kl_time_slice_charge(&slice));
}

/* Returns the length of a time slice in the iteration after work. */
static int64_t slice_ns_after(void (*work)(struct kl_timer *), struct iterations *iterations)
{
    *iterations = (struct iterations){ 0 };
    kl_timer_init(&iterations->timer, loop, work);
    kl_timer_start(&iterations->timer, 0);
    while (iterations->busy_ns < 20000000 || !iterations->has_worked) {
        kl_loop_step(loop, 0);
    }
    const struct kl_time_slice slice = kl_time_slice_begin(loop);
    return slice.ends_ns - slice.charged_until_ns;
}

START_TEST(only_work_outside_time_slices_lengthens_the_next_slice)
{
    struct iterations iterations;
    kl_loop_set_iteration_hook(loop, add_iteration, &iterations);
    const int64_t short_ns = slice_ns_after(work_in_a_slice, &iterations);
    ck_assert_int_le(short_ns, KL_MAX(iterations.busy_ns - 20000000, 20000));
    ck_assert_int_eq(slice_ns_after(work_a_while, &iterations), 10000000);
}
END_TEST

struct ordered_task {
    struct kl_task task;
    struct ordered_task *posts_first;
    int place;
};

static int run_count;

static void record_place(struct kl_task *task)
{
    struct ordered_task *ordered = KL_CONTAINER_OF(task, struct ordered_task, task);
    ordered->place = ++run_count;
    if (ordered->posts_first) {
        kl_loop_post_first(loop, &ordered->posts_first->task);
    }
}

START_TEST(a_task_that_is_posted_first_runs_before_those_already_queued)
{
    struct ordered_task urgent = { .task.run = record_place };
    struct ordered_task earlier = { .task.run = record_place, .posts_first = &urgent };
    struct ordered_task later = { .task.run = record_place };
    kl_loop_post(loop, &earlier.task);
    kl_loop_post(loop, &later.task);
    kl_loop_step(loop, 0);
    ck_assert_int_eq(earlier.place, 1);
    ck_assert_int_eq(urgent.place, 2);
    ck_assert_int_eq(later.place, 3);

    /* It also runs when no other task is queued. */
    kl_loop_post_first(loop, &urgent.task);
    ck_assert(kl_loop_flush(loop));
    ck_assert_int_eq(urgent.place, 4);
}
END_TEST

struct polled_socket {
    struct kl_watch *watch;
    struct ordered_task response;
};

static void post_response(void *arg, unsigned events)
{
    (void)events;
    struct polled_socket *polled = arg;
    kl_watch_close(polled->watch);
    kl_loop_post(loop, &polled->response.task);
}

START_TEST(a_task_that_is_posted_after_the_poll_waits_for_the_work_of_ready_sockets)
{
    int ends[2];
    ck_assert_int_eq(pipe(ends), 0);
    ck_assert_int_eq(write(ends[1], "x", 1), 1);
    struct polled_socket polled = { .response.task.run = record_place };
    ck_assert_ok(kl_watch_open(loop, ends[0], post_response, &polled, &polled.watch));
    kl_watch_set(polled.watch, KL_READABLE);
    struct ordered_task next_part = { .task.run = record_place };
    run_count = 0;
    kl_loop_post_after_poll(loop, &next_part.task);
    kl_loop_step(loop, 0);
    ck_assert_int_eq(polled.response.place, 1);
    ck_assert_int_eq(next_part.place, 2);

    /* A loop that has stopped polling still runs it. */
    kl_loop_post_after_poll(loop, &next_part.task);
    ck_assert(kl_loop_flush(loop));
    ck_assert_int_eq(next_part.place, 3);
}
END_TEST

#define NEW_CONN_COUNT 20

struct conn {
    int fd;
    struct kl_watch *watch;
    int served_count;
    unsigned events;
};

static int served_count;

/* Takes longer than the longest time slice. */
static void serve(void *arg, unsigned events)
{
    struct conn *conn = arg;
    eventfd_t value;
    (void)eventfd_read(conn->fd, &value);
    conn->events = events;
    conn->served_count++;
    served_count++;
    usleep(11000);
}

static void add_conn(struct kl_new_conn_queue *queue, struct conn *conn, int fd)
{
    *conn = (struct conn){ .fd = fd };
    ck_assert_ok(kl_new_conn_queue_add(queue, fd, serve, conn, &conn->watch));
}

static void close_conn(struct conn *conn)
{
    kl_watch_close(conn->watch);
    close(conn->fd);
}

START_TEST(many_new_connections_do_not_delay_an_established_one)
{
    struct kl_new_conn_queue *queue = kl_new_conn_queue_new(loop);
    struct conn established;
    add_conn(queue, &established, eventfd(0, EFD_NONBLOCK));
    for (int i = 1; i <= NEW_CONN_COUNT; i++) {
        eventfd_write(established.fd, 1);
        kl_loop_step(loop, 0);
        ck_assert_int_eq(established.served_count, i);
    }
    struct conn new_conns[NEW_CONN_COUNT];
    for (int i = 0; i < NEW_CONN_COUNT; i++) {
        add_conn(queue, &new_conns[i], eventfd(1, EFD_NONBLOCK));
    }
    eventfd_write(established.fd, 1);
    served_count = 0;
    kl_loop_step(loop, 0);
    ck_assert_int_eq(established.served_count, NEW_CONN_COUNT + 1);
    ck_assert_int_eq(served_count, 2);

    /* A watch that is closed while ready gets no callback, whether or not the queue has polled its
     * event yet. All the others are still served. */
    const int polled = 2;
    const int unpolled = NEW_CONN_COUNT - 1;
    close_conn(&new_conns[polled]);
    close_conn(&new_conns[unpolled]);
    for (int pass = 0; pass < NEW_CONN_COUNT; pass++) {
        kl_loop_step(loop, 0);
    }
    for (int i = 0; i < NEW_CONN_COUNT; i++) {
        const bool is_closed = i == polled || i == unpolled;
        ck_assert_int_eq(new_conns[i].served_count, is_closed ? 0 : 1);
        if (!is_closed) {
            close_conn(&new_conns[i]);
        }
    }
    close_conn(&established);
    kl_new_conn_queue_close(queue);
    kl_new_conn_queue_free(queue);
}
END_TEST

START_TEST(a_watch_in_the_new_conn_queue_can_be_set_to_other_events)
{
    struct kl_new_conn_queue *queue = kl_new_conn_queue_new(loop);
    struct conn conn;
    add_conn(queue, &conn, eventfd(1, EFD_NONBLOCK));
    kl_watch_set(conn.watch, 0);
    kl_loop_step(loop, 0);
    ck_assert_int_eq(conn.served_count, 0);
    kl_watch_set(conn.watch, KL_WRITABLE);
    kl_loop_step(loop, 0);
    ck_assert_int_eq(conn.served_count, 1);
    ck_assert_uint_eq(conn.events, KL_WRITABLE);
    close_conn(&conn);
    kl_new_conn_queue_close(queue);
    kl_new_conn_queue_free(queue);
}
END_TEST

UNIT_CASE(loop, tc)
{
    tcase_add_checked_fixture(tc, open_loop, close_loop);
    tcase_add_test(tc, timers_fire_in_order_and_never_early);
    tcase_add_test(tc, jobs_run_on_an_executor_and_finish_on_their_loop);
    tcase_add_test(tc, tasks_from_one_thread_run_in_order);
    tcase_add_test(tc, a_task_that_is_posted_first_runs_before_those_already_queued);
    tcase_add_test(tc, a_task_that_is_posted_after_the_poll_waits_for_the_work_of_ready_sockets);
    tcase_add_test(tc, a_task_that_keeps_posting_does_not_starve_sockets);
    tcase_add_test(tc, an_rcu_value_outlives_the_callback_that_read_it);
    tcase_add_test(tc, an_iteration_counts_work_and_not_sleep);
    tcase_add_test(tc, only_work_outside_time_slices_lengthens_the_next_slice);
    tcase_add_test(tc, many_new_connections_do_not_delay_an_established_one);
    tcase_add_test(tc, a_watch_in_the_new_conn_queue_can_be_set_to_other_events);
}
