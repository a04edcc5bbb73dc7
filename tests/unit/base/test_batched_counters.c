/* Tests when a loop's changes reach a batched counter's estimate. */
#include "klamm/base/batched_counters.h"
#include "klamm/base/loop.h"
#include "unit.h"

#define BATCH 100
#define LIMIT ((size_t)BATCH * 8 * KL_MAX_LOOPS)

static struct kl_batched_counters *counters;
static struct kl_loop *loops[2];

static void setup(void)
{
    counters = kl_batched_counters_new(2);
    for (size_t i = 0; i < KL_COUNT_OF(loops); i++) {
        loops[i] = kl_loop_new("test");
    }
}

static void teardown(void)
{
    for (size_t i = 0; i < KL_COUNT_OF(loops); i++) {
        kl_loop_free(loops[i]);
    }
    kl_batched_counters_free(counters);
}

static bool add_on(size_t loop, int64_t amount)
{
    kl_loop_step(loops[loop], 0);
    return kl_batched_counters_add(counters, 1, amount, LIMIT);
}

static void assert_counts(size_t estimate, size_t sum)
{
    ck_assert_uint_eq(kl_batched_counters_estimate(counters, 1), estimate);
    ck_assert_uint_eq(kl_batched_counters_sum(counters, 1), sum);
    ck_assert_uint_eq(kl_batched_counters_sum(counters, 0), 0);
}

START_TEST(changes_that_cancel_out_never_reach_the_estimate)
{
    for (int i = 0; i < 1000; i++) {
        ck_assert(!add_on(0, BATCH - 1));
        assert_counts(0, BATCH - 1);
        ck_assert(!add_on(0, 1 - BATCH));
    }
}
END_TEST

START_TEST(each_loop_holds_back_less_than_a_batch)
{
    ck_assert(!add_on(0, BATCH - 1));
    ck_assert(!add_on(1, BATCH - 1));
    ck_assert(add_on(1, 1));
    assert_counts(BATCH, (2 * BATCH) - 1);
    ck_assert(add_on(1, 1 - (2 * BATCH)));
    assert_counts(0, 0);
}
END_TEST

START_TEST(other_threads_change_the_estimate_at_once)
{
    ck_assert(kl_batched_counters_add(counters, 1, 1, LIMIT));
    assert_counts(1, 1);
}
END_TEST

UNIT_CASE(batched_counters, tc)
{
    tcase_add_checked_fixture(tc, setup, teardown);
    tcase_add_test(tc, changes_that_cancel_out_never_reach_the_estimate);
    tcase_add_test(tc, each_loop_holds_back_less_than_a_batch);
    tcase_add_test(tc, other_threads_change_the_estimate_at_once);
}
