#include <stdio.h>

#include "images.h"
#include "klamm/base/loop.h"
#include "klamm/config/config.h"
#include "klamm/security/client_quotas.h"
#include "unit.h"

#define BURST_S 10

static struct kl_client_quotas *quotas;
static int64_t now_ms;

static void setup(void)
{
    struct kl_config *config = kl_config_from_text("");
    quotas = kl_client_quotas_new(config);
    kl_config_release(config);
}

static void teardown(void)
{
    kl_client_quotas_free(quotas);
}

/* A name is NULL where the entity has no such part, and "" for the default. */
static void set_quota(const char *user, const char *client_id, const char *key, double value)
{
    struct kl_client_quota_record_entity parts[2];
    struct kl_client_quota_record record = { .entity.items = parts,
                                             .key = kl_str_from(key),
                                             .value = value };
    if (user) {
        parts[record.entity.count++] =
            (struct kl_client_quota_record_entity){ KL_STR("user"),
                                                    kl_str_from(*user ? user : NULL) };
    }
    if (client_id) {
        parts[record.entity.count++] =
            (struct kl_client_quota_record_entity){ KL_STR("client-id"),
                                                    kl_str_from(*client_id ? client_id : NULL) };
    }
    image_apply(&kl_client_quota_record_schema, &record);
}

static int32_t charge(const char *user, const char *client_id, enum kl_quota_kind kind,
                      int64_t amount)
{
    const struct kl_quota_client client = { image_now(), kl_str_from(user), kl_str_from(client_id),
                                            now_ms };
    return kl_client_quotas_charge(quotas, &client, kind, amount);
}

static int32_t produce(const char *user, const char *client_id, int64_t bytes)
{
    return charge(user, client_id, KL_QUOTA_PRODUCED_BYTES, bytes);
}

START_TEST(a_burst_is_allowed_and_the_excess_is_throttled)
{
    set_quota("u", NULL, "producer_byte_rate", 1000);
    ck_assert_int_eq(produce("u", "c", BURST_S * INT64_C(1000)), 0);
    ck_assert_int_eq(produce("u", "d", 500), 500);
    ck_assert_int_eq(produce("other", "c", 1000000), 0);
    ck_assert_int_eq(charge("u", "c", KL_QUOTA_FETCHED_BYTES, 1000000), 0);
    now_ms += 200;
    ck_assert_int_eq(produce("u", "c", 0), 300);
    now_ms += 3600000;
    ck_assert_int_eq(produce("u", "c", BURST_S * INT64_C(1000) + 1), 1);
}
END_TEST

START_TEST(a_client_that_waits_as_told_gets_its_rate)
{
    set_quota(NULL, "", "producer_byte_rate", 50000);
    int64_t sent = 0;
    for (; now_ms < 1000000; sent += 16384) {
        now_ms += produce("u", "c", 16384);
    }
    ck_assert_double_eq_tol((double)sent, 50000.0 * (1000 + BURST_S), 2 * 16384);
}
END_TEST

static const char *const by_precedence[][2] = {
    { "u", "c" }, { "u", "" },  { "u", NULL }, { "", "c" },
    { "", "" },   { "", NULL }, { NULL, "c" }, { NULL, "" },
};

START_TEST(the_most_specific_quota_applies)
{
    for (size_t i = (size_t)_i; i < KL_COUNT_OF(by_precedence); i++) {
        set_quota(by_precedence[i][0], by_precedence[i][1], "producer_byte_rate",
                  i == (size_t)_i ? 100 : 1e9);
    }
    ck_assert_int_eq(produce("u", "c", (BURST_S + 1) * INT64_C(100)), 1000);
}
END_TEST

START_TEST(a_default_quota_is_for_each_client_alone)
{
    set_quota("", NULL, "producer_byte_rate", 100);
    ck_assert_int_eq(produce("u", "c", 1100), 1000);
    ck_assert_int_eq(produce("v", "c", 1000), 0);
    ck_assert_int_eq(produce("u", "d", 0), 1000);
}
END_TEST

START_TEST(request_time_never_costs_more_than_one_window)
{
    set_quota("u", NULL, "request_percentage", 1);
    ck_assert_int_eq(charge("u", "c", KL_QUOTA_BUSY_NS, 105000000), 500);
    ck_assert_int_eq(charge("u", "c", KL_QUOTA_BUSY_NS, INT64_C(60000000000)), 1000);
}
END_TEST

START_TEST(too_many_client_ids_evict_the_least_recently_used_bucket)
{
    set_quota(NULL, "", "producer_byte_rate", 1);
    ck_assert_int_eq(produce("u", "first", INT64_MAX), INT32_MAX);
    for (int i = 0; i < KL_MAX_QUOTA_BUCKETS * 5 / 4; i++) {
        char id[16];
        (void)snprintf(id, sizeof(id), "%d", i);
        produce("u", id, 1);
    }
    ck_assert_int_eq(produce("u", "first", 0), 0);
}
END_TEST

/* The charges are small enough for the loops to put them off while the bucket is fairly full. */
START_TEST(small_charges_on_several_loops_add_up_to_the_quota)
{
    struct kl_loop *loops[] = { kl_loop_new("a"), kl_loop_new("b"), kl_loop_new("c") };
    set_quota("u", NULL, "producer_byte_rate", 1000);
    for (int i = 0; i < 1000 * BURST_S; i++) {
        kl_loop_step(loops[i % KL_COUNT_OF(loops)], 0);
        ck_assert_int_eq(produce("u", "c", 1), 0);
    }
    ck_assert_int_eq(produce("u", "c", 500), 500);

    /* One loop's large charge takes effect on the others at once. */
    now_ms += 2000 * BURST_S;
    ck_assert_int_eq(produce("u", "c", 1), 0);
    kl_loop_step(loops[1], 0);
    ck_assert_int_eq(produce("u", "c", 1000 * (BURST_S + 1)), 1001);
    kl_loop_step(loops[0], 0);
    ck_assert_int_eq(produce("u", "c", 1), 1002);
    for (size_t i = 0; i < KL_COUNT_OF(loops); i++) {
        kl_loop_free(loops[i]);
    }
}
END_TEST

UNIT_CASE(client_quotas, tc)
{
    tcase_add_checked_fixture(tc, image_setup, image_teardown);
    tcase_add_checked_fixture(tc, setup, teardown);
    tcase_add_test(tc, a_burst_is_allowed_and_the_excess_is_throttled);
    tcase_add_test(tc, a_client_that_waits_as_told_gets_its_rate);
    tcase_add_loop_test(tc, the_most_specific_quota_applies, 0, KL_COUNT_OF(by_precedence));
    tcase_add_test(tc, small_charges_on_several_loops_add_up_to_the_quota);
    tcase_add_test(tc, a_default_quota_is_for_each_client_alone);
    tcase_add_test(tc, request_time_never_costs_more_than_one_window);
    tcase_add_test(tc, too_many_client_ids_evict_the_least_recently_used_bucket);
}
