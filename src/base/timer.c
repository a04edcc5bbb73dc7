/* A loop's timers. They sit in a heap of our own because a libuv timer cannot be embedded in a
 * request: it is large, and closing it is asynchronous. */
#include "klamm/base/clock.h"
#include "klamm/base/loop.h"
#include "loop_state.h"

static void place(struct kl_loop *loop, struct kl_timer *timer, size_t position)
{
    loop->timers.items[position - 1] = timer;
    timer->heap_position = position;
}

static struct kl_timer *timer_at(const struct kl_loop *loop, size_t position)
{
    return loop->timers.items[position - 1];
}

/* Puts timer where it belongs, starting from the vacant position. */
static void settle(struct kl_loop *loop, struct kl_timer *timer, size_t position)
{
    while (position > 1 && timer->deadline_ms < timer_at(loop, position / 2)->deadline_ms) {
        place(loop, timer_at(loop, position / 2), position);
        position /= 2;
    }
    for (size_t child = position * 2; child <= loop->timers.count; child = position * 2) {
        if (child < loop->timers.count &&
            timer_at(loop, child + 1)->deadline_ms < timer_at(loop, child)->deadline_ms) {
            child++;
        }
        if (timer->deadline_ms <= timer_at(loop, child)->deadline_ms) {
            break;
        }
        place(loop, timer_at(loop, child), position);
        position = child;
    }
    place(loop, timer, position);
}

void kl_timer_init(struct kl_timer *timer, struct kl_loop *loop,
                   void (*on_expired)(struct kl_timer *))
{
    *timer = (struct kl_timer){ .loop = loop, .on_expired = on_expired };
}

void kl_timer_start_at(struct kl_timer *timer, int64_t deadline_ms)
{
    struct kl_loop *loop = timer->loop;
    KL_ASSERT_OWNER(loop);
    if (!kl_timer_is_active(timer)) {
        KL_VEC_PUSH(&loop->timers, timer);
        timer->heap_position = loop->timers.count;
    }
    timer->deadline_ms = deadline_ms;
    settle(loop, timer, timer->heap_position);
}

void kl_timer_start(struct kl_timer *timer, int64_t delay_ms)
{
    kl_timer_start_at(timer, kl_deadline_ms(kl_loop_now_ms(timer->loop), KL_MAX(delay_ms, 0)));
}

void kl_timer_stop(struct kl_timer *timer)
{
    if (!kl_timer_is_active(timer)) {
        return;
    }
    struct kl_loop *loop = timer->loop;
    KL_ASSERT_OWNER(loop);
    struct kl_timer *last = loop->timers.items[--loop->timers.count];
    if (last != timer) {
        settle(loop, last, timer->heap_position);
    }
    timer->heap_position = 0;
}

static void on_alarm(uv_timer_t *alarm)
{
    struct kl_loop *loop = alarm->data;
    kl_loop_note_work(loop);
    loop->alarm_at_ms = INT64_MAX;
    const int64_t now_ms = kl_loop_now_ms(loop);

    /* The count keeps a timer that restarts itself without delay from holding the loop. */
    for (size_t turns = loop->timers.count; turns > 0 && loop->timers.count > 0; turns--) {
        struct kl_timer *timer = timer_at(loop, 1);
        if (timer->deadline_ms > now_ms) {
            break;
        }
        kl_timer_stop(timer);
        timer->on_expired(timer);
    }
}

void kl_loop_set_alarm(struct kl_loop *loop)
{
    /* An alarm that is too early is left alone: one needless wake-up costs less than moving it
     * for every request that parks and then completes. */
    if (loop->timers.count == 0 || timer_at(loop, 1)->deadline_ms >= loop->alarm_at_ms) {
        return;
    }
    const int64_t now_ms = kl_loop_now_ms(loop);
    loop->alarm_at_ms = KL_MAX(timer_at(loop, 1)->deadline_ms, now_ms);
    uv_timer_start(&loop->alarm, on_alarm, (uint64_t)(loop->alarm_at_ms - now_ms), 0);
}
