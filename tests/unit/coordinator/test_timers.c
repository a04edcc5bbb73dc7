#include "klamm/base/macros.h"
#include "klamm/coordinator/timer.h"
#include "unit.h"

#define COUNT 50

START_TEST(alarms_come_due_in_order_however_they_are_moved)
{
    struct kl_rng rng = unit_rng();
    struct kl_deadline_heap alarms = { 0 };
    struct kl_coordinator_timer all[COUNT] = { 0 };
    for (int step = 0; step < 5000; step++) {
        struct kl_coordinator_timer *alarm = &all[kl_rng_below(&rng, COUNT)];
        if (kl_rng_below(&rng, 4) > 0) {
            kl_coordinator_timer_set(&alarms, alarm, (int64_t)kl_rng_below(&rng, 1000));
        } else {
            kl_coordinator_timer_cancel(&alarms, alarm);
        }
        int64_t earliest_ms = INT64_MAX;
        for (size_t i = 0; i < COUNT; i++) {
            if (kl_coordinator_timer_is_set(&all[i])) {
                earliest_ms = KL_MIN(earliest_ms, all[i].deadline.at_ms);
            }
        }
        ck_assert_int_eq(kl_deadline_heap_next_ms(&alarms), earliest_ms);
    }
    for (int64_t due_ms; (due_ms = kl_deadline_heap_next_ms(&alarms)) != INT64_MAX;) {
        ck_assert_ptr_null(kl_coordinator_timer_take_due(&alarms, due_ms - 1));
        ck_assert(!kl_coordinator_timer_is_set(kl_coordinator_timer_take_due(&alarms, due_ms)));
        ck_assert_int_ge(kl_deadline_heap_next_ms(&alarms), due_ms);
    }
    kl_deadline_heap_fini(&alarms);
}
END_TEST

UNIT_CASE(alarms, tc)
{
    tcase_add_test(tc, alarms_come_due_in_order_however_they_are_moved);
}
