/* Tests the replication throttle's rate and its lists of replicas. */
#include "klamm/replica/throttle.h"
#include "unit.h"

START_TEST(transfers_average_out_at_the_rate)
{
    struct kl_throttle throttle = { 0 };
    kl_throttle_set_rate(&throttle, 1000);
    int64_t sent_bytes = 0;
    for (int64_t now_ms = 5000; now_ms < 105000; now_ms++) {
        if (kl_throttle_delay_ms(&throttle, now_ms) == 0) {
            kl_throttle_record(&throttle, 500, now_ms);
            sent_bytes += 500;
        }
    }
    /* A hundred seconds, and the second of credit at the start. */
    ck_assert_int_eq(sent_bytes, 101000);
}
END_TEST

START_TEST(removing_the_limit_ends_the_delay)
{
    struct kl_throttle throttle = { 0 };
    kl_throttle_set_rate(&throttle, 1);
    kl_throttle_record(&throttle, 61, 5000);
    ck_assert_int_eq(kl_throttle_delay_ms(&throttle, 5000), 60000);
    kl_throttle_set_rate(&throttle, INT64_MAX);
    kl_throttle_record(&throttle, 1000000, 5000);
    ck_assert_int_eq(kl_throttle_delay_ms(&throttle, 5000), 0);
}
END_TEST

START_TEST(a_list_names_replicas_by_partition_and_broker)
{
    ck_assert(kl_throttle_names_replica(KL_STR("0:1, 2:3"), 2, 3));
    ck_assert(kl_throttle_names_replica(KL_STR(" * "), 7, 7));
    ck_assert(!kl_throttle_names_replica(KL_STR("0:1,2:3"), 0, 3));
    ck_assert(!kl_throttle_names_replica(KL_STR("2"), 2, 2));
    ck_assert(!kl_throttle_names_replica(KL_STR(""), 0, 0));
    ck_assert(!kl_throttle_names_replica(KL_STR_NULL, 0, 0));
}
END_TEST

UNIT_CASE(throttle, tc)
{
    tcase_add_test(tc, transfers_average_out_at_the_rate);
    tcase_add_test(tc, removing_the_limit_ends_the_delay);
    tcase_add_test(tc, a_list_names_replicas_by_partition_and_broker);
}
