/* Tests how the locator chooses the controller to send requests to. */
#include "controller/locator.h"
#include "unit.h"

static const struct kl_voter_config voters[] = {
    { 1, { "one", 1001 } },
    { 2, { "two", 1002 } },
    { 3, { "three", 1003 } },
};
static const struct kl_voter_config servers[] = { { -1, { "a", 1 } }, { -1, { "b", 2 } } };
static const struct kl_node_config voter = { 2, .is_controller = true, .voters = { voters, 3 } };
static const struct kl_node_config broker = { 9, .voters = { servers, 2 } };

static struct kl_locator locator;

static void tear_down(void)
{
    kl_locator_fini(&locator);
}

static bool follow(int32_t id, int32_t epoch, const char *host)
{
    const struct kl_controller_hint hint = { id, epoch, kl_str_from(host), 7 };
    return kl_locator_apply_hint(&locator, &hint, 0);
}

START_TEST(a_voter_asks_itself_and_then_each_in_turn)
{
    kl_locator_init(&locator, &voter, 0);
    ck_assert(locator.is_local);
    kl_locator_try_next(&locator, 0);
    ck_assert_str_eq(locator.host, "three");
    kl_locator_try_next(&locator, 0);
    ck_assert_str_eq(locator.host, "one");
    ck_assert(!locator.is_local);
}
END_TEST

START_TEST(the_configured_address_of_the_leader_wins)
{
    kl_locator_init(&locator, &voter, 0);
    ck_assert(follow(1, 4, "elsewhere"));
    ck_assert_str_eq(locator.host, "one");
    ck_assert_int_eq(locator.epoch, 4);
}
END_TEST

START_TEST(a_stale_hint_is_ignored_and_a_repeated_one_is_no_new_epoch)
{
    kl_locator_init(&locator, &voter, 0);
    ck_assert(follow(1, 4, NULL));
    ck_assert(!follow(1, 4, NULL));
    ck_assert(!follow(3, 3, NULL));
    ck_assert_int_eq(locator.id, 2);
    ck_assert_int_eq(locator.epoch, 4);
}
END_TEST

START_TEST(a_higher_epoch_without_a_leader_does_not_make_the_leader_stale)
{
    kl_locator_init(&locator, &voter, 0);
    ck_assert(follow(1, 4, NULL));
    ck_assert(!follow(-1, 23, NULL));
    ck_assert(!follow(1, 4, NULL));
    ck_assert_int_eq(locator.id, 1);
    ck_assert_int_eq(locator.epoch, 4);
}
END_TEST

START_TEST(a_response_that_names_this_node_keeps_the_connection)
{
    kl_locator_init(&locator, &voter, 0);
    ck_assert(follow(1, 4, NULL));
    kl_locator_confirm(&locator, voter.id);
    ck_assert_str_eq(locator.host, "one");
    ck_assert(!locator.is_local);
}
END_TEST

START_TEST(a_bootstrap_server_leads_to_an_unlisted_leader_and_back)
{
    kl_locator_init(&locator, &broker, 0);
    ck_assert(follow(5, 1, "five"));
    ck_assert_str_eq(locator.host, "five");
    kl_locator_try_next(&locator, 0);
    ck_assert_str_eq(locator.host, "b");
}
END_TEST

START_TEST(the_time_of_losing_the_leader_is_recorded_once)
{
    kl_locator_init(&locator, &voter, 0);
    kl_locator_confirm(&locator, 2);
    kl_locator_try_next(&locator, 100);
    kl_locator_try_next(&locator, 200);
    ck_assert(!locator.is_confirmed);
    ck_assert_int_eq(locator.lost_at_ms, 100);
}
END_TEST

UNIT_CASE(locator, tc)
{
    tcase_add_checked_fixture(tc, NULL, tear_down);
    tcase_add_test(tc, a_voter_asks_itself_and_then_each_in_turn);
    tcase_add_test(tc, the_configured_address_of_the_leader_wins);
    tcase_add_test(tc, a_stale_hint_is_ignored_and_a_repeated_one_is_no_new_epoch);
    tcase_add_test(tc, a_higher_epoch_without_a_leader_does_not_make_the_leader_stale);
    tcase_add_test(tc, a_response_that_names_this_node_keeps_the_connection);
    tcase_add_test(tc, a_bootstrap_server_leads_to_an_unlisted_leader_and_back);
    tcase_add_test(tc, the_time_of_losing_the_leader_is_recorded_once);
}
