/* One-shot timers. A loop keeps them in a heap behind a single libuv timer, because a libuv
 * timer cannot be embedded in a request: it is large, and closing it is asynchronous. */
#include "klamm/base/clock.h"
#include "klamm/base/loop.h"
#include "loop/internal.h"

void kl_timer_init(struct kl_timer *timer, struct kl_loop *loop,
                   void (*on_expired)(struct kl_timer *))
{
    *timer = (struct kl_timer){ .loop = loop, .on_expired = on_expired };
}

void kl_timer_start_at(struct kl_timer *timer, int64_t deadline_ms)
{
    KL_ASSERT_OWNER(timer->loop);
    kl_deadline_heap_set(&timer->loop->timers, &timer->deadline, deadline_ms);
}

void kl_timer_start(struct kl_timer *timer, int64_t delay_ms)
{
    kl_timer_start_at(timer, kl_deadline_ms(kl_loop_now_ms(timer->loop), KL_MAX(delay_ms, 0)));
}

void kl_timer_start_no_later_than(struct kl_timer *timer, int64_t deadline_ms)
{
    if (!kl_timer_is_active(timer) || deadline_ms < timer->deadline.at_ms) {
        kl_timer_start_at(timer, deadline_ms);
    }
}

void kl_timer_stop(struct kl_timer *timer)
{
    if (kl_timer_is_active(timer)) {
        KL_ASSERT_OWNER(timer->loop);
        kl_deadline_heap_remove(&timer->loop->timers, &timer->deadline);
    }
}

static void on_uv_timer(uv_timer_t *uv_timer)
{
    struct kl_loop *loop = uv_timer->data;
    kl_loop_begin_iteration(loop);
    loop->uv_timer_at_ms = INT64_MAX;
    const int64_t now_ms = kl_loop_now_ms(loop);

    /* Fire at most as many timers as there were at the start, so that a timer that restarts
     * itself with no delay cannot block the loop. */
    for (size_t left = loop->timers.entries.count; left > 0; left--) {
        struct kl_deadline *due = kl_deadline_heap_take_due(&loop->timers, now_ms);
        if (!due) {
            break;
        }
        struct kl_timer *timer = KL_CONTAINER_OF(due, struct kl_timer, deadline);
        timer->on_expired(timer);
    }
}

void kl_loop_arm_uv_timer(struct kl_loop *loop)
{
    /* Leave the libuv timer alone if it is set too early. One needless wake-up is cheaper than
     * moving it whenever a delayed request completes. */
    const int64_t next_ms = kl_deadline_heap_next_ms(&loop->timers);
    if (next_ms >= loop->uv_timer_at_ms) {
        return;
    }
    const int64_t now_ms = kl_loop_now_ms(loop);
    loop->uv_timer_at_ms = KL_MAX(next_ms, now_ms);
    uv_timer_start(&loop->uv_timer, on_uv_timer, (uint64_t)(loop->uv_timer_at_ms - now_ms), 0);
}
