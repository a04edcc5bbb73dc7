/* Tests the order in which a loop runs its wake-ups and its other tasks. */
#include "klamm/replica/wakeup.h"
#include "unit.h"

#define WAITER_COUNT 100

struct waiter {
    struct kl_wakeup wakeup;
    int place; /* From 1, once it has been woken. */
};

static int woken_count;
static int woken_before_task;

static void on_woken(struct kl_wakeup *wakeup)
{
    KL_CONTAINER_OF(wakeup, struct waiter, wakeup)->place = ++woken_count;
}

static void on_task(struct kl_task *task)
{
    (void)task;
    woken_before_task = woken_count;
}

START_TEST(many_wakeups_run_in_order_and_let_a_later_task_in)
{
    struct kl_loop *loop = kl_loop_new("test");
    kl_loop_step(loop, 0);
    struct kl_wakers *wakers = kl_wakers_new();
    struct waiter waiters[WAITER_COUNT] = { 0 };
    for (int i = 0; i < WAITER_COUNT; i++) {
        kl_wakeup_init(&waiters[i].wakeup, wakers, on_woken);
        kl_wakeup_signal(&waiters[i].wakeup);
    }
    kl_wakeups_flush();
    struct kl_task task = { .run = on_task };
    kl_loop_post(loop, &task);
    kl_loop_flush(loop);

    ck_assert_int_gt(woken_before_task, 0);
    ck_assert_int_lt(woken_before_task, WAITER_COUNT);
    for (int i = 0; i < WAITER_COUNT; i++) {
        ck_assert_int_eq(waiters[i].place, i + 1);
    }

    /* The queue is empty again, so the next signal must post the task anew. */
    kl_wakeup_signal(&waiters[0].wakeup);
    kl_wakeups_flush();
    kl_loop_flush(loop);
    ck_assert_int_eq(waiters[0].place, WAITER_COUNT + 1);
    kl_loop_free(loop);
    kl_wakers_free(wakers);
}
END_TEST

UNIT_CASE(wakeup, tc)
{
    tcase_add_test(tc, many_wakeups_run_in_order_and_let_a_later_task_in);
}
