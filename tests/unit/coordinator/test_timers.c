/* Tests the coordinator timers. */
#include "klamm/base/macros.h"
#include "klamm/coordinator/timer.h"
#include "unit.h"

#define COUNT 50

START_TEST(timers_expire_in_order_however_they_are_rescheduled)
{
    struct kl_rng rng = unit_rng();
    struct kl_deadline_heap timers = { 0 };
    struct kl_coordinator_timer all[COUNT] = { 0 };
    for (int step = 0; step < 5000; step++) {
        struct kl_coordinator_timer *timer = &all[kl_rng_below(&rng, COUNT)];
        if (kl_rng_below(&rng, 4) > 0) {
            kl_coordinator_timer_set(&timers, timer, (int64_t)kl_rng_below(&rng, 1000));
        } else {
            kl_coordinator_timer_cancel(&timers, timer);
        }
        int64_t earliest_ms = INT64_MAX;
        for (size_t i = 0; i < COUNT; i++) {
            if (kl_coordinator_timer_is_set(&all[i])) {
                earliest_ms = KL_MIN(earliest_ms, all[i].deadline.at_ms);
            }
        }
        ck_assert_int_eq(kl_deadline_heap_next_ms(&timers), earliest_ms);
    }
    for (int64_t due_ms; (due_ms = kl_deadline_heap_next_ms(&timers)) != INT64_MAX;) {
        ck_assert_ptr_null(kl_coordinator_timer_take_due(&timers, due_ms - 1));
        ck_assert(!kl_coordinator_timer_is_set(kl_coordinator_timer_take_due(&timers, due_ms)));
        ck_assert_int_ge(kl_deadline_heap_next_ms(&timers), due_ms);
    }
    kl_deadline_heap_fini(&timers);
}
END_TEST

UNIT_CASE(timers, tc)
{
    tcase_add_test(tc, timers_expire_in_order_however_they_are_rescheduled);
}
