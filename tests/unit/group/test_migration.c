/* Tests upgrades, downgrades, and consumer groups that have members of both protocols. */
#include "consumer.h"

/* Starts a classic group whose only member owns every partition of "a". */
static void start_classic(struct client *client)
{
    join(client);
    pass_ms(0);
    joined(client);
    send_masks(client, (const uint64_t[]){ 0xf });
}

/* Rejoins, reporting the partitions in owned, and returns the new assignment. */
static uint64_t rejoin(struct client *client, uint64_t owned)
{
    client->owned = assignment_of(owned);
    join(client);
    ck_assert_error(joined(client), NONE);
    send_sync(client);
    return mask_of_sync(client);
}

START_TEST(a_cooperative_member_keeps_its_partitions_through_an_upgrade)
{
    struct client old = { 0 };
    struct consumer new = { .id = "new" };
    start_classic(&old);
    ck_assert_error(COMMIT(.member = old.id, .generation = 1, .offset = 7), NONE);
    ck_assert_error(consumer_heartbeat(&new), NONE);
    ck_assert_uint_eq(new.assigned, 0);
    ck_assert_state("g", "Dead");
    ck_assert_uint_eq(list_groups("", "consumer").count, 1);

    fail_over();
    ck_assert_error(heartbeat(&old), REBALANCE_IN_PROGRESS);
    ck_assert_error(COMMIT(.member = old.id, .generation = 1, .offset = 8, .version = 7), NONE);
    ck_assert_uint_eq(rejoin(&old, 0xf), 0x3);
    consumer_heartbeat(&new);
    ck_assert_uint_eq(new.assigned, 0);
    ck_assert_error(heartbeat(&old), REBALANCE_IN_PROGRESS);
    ck_assert_uint_eq(rejoin(&old, 0x3), 0x3);
    consumer_heartbeat(&new);
    ck_assert_uint_eq(new.assigned, 0xc);
    ck_assert_error(heartbeat(&old), NONE);
    ck_assert_int_eq(committed("a", 0), 8);
}
END_TEST

START_TEST(a_classic_member_is_told_when_its_partitions_are_free_or_its_topics_change)
{
    struct consumer new = { .id = "new" };
    struct client old = { 0 };
    consumer_heartbeat(&new);
    ck_assert_uint_eq(rejoin(&old, 0), 0);
    ck_assert_error(heartbeat(&old), NONE);
    consumer_heartbeat(&new);
    acknowledge_assignment(&new);
    ck_assert_error(heartbeat(&old), REBALANCE_IN_PROGRESS);
    ck_assert_uint_eq(rejoin(&old, 0), 0xc);

    add_partition("a");
    ck_assert_error(heartbeat(&old), REBALANCE_IN_PROGRESS);
}
END_TEST

START_TEST(the_group_goes_back_when_only_classic_members_are_left)
{
    struct client old = { .protocols = "range,sticky" };
    struct consumer new = { .id = "new" };
    start_classic(&old);
    consumer_heartbeat(&new);
    rejoin(&old, 0);
    consumer_leave(&new, -1);
    ck_assert_state("g", "PreparingRebalance");
    ck_assert_error(heartbeat(&old), REBALANCE_IN_PROGRESS);
    struct client clients[] = { { .protocols = "sticky" }, old };
    complete_rebalance(clients, 2);
    fail_over();
    ck_assert_state("g", "Stable");
}
END_TEST

START_TEST(a_static_member_changes_protocol_with_no_rebalance)
{
    struct client clients[] = { { .instance = "one" }, { .instance = "two" } };
    join(&clients[0]);
    join(&clients[1]);
    pass_ms(0);
    joined(&clients[0]);
    joined(&clients[1]);
    send_masks(&clients[0], (const uint64_t[]){ 0x5, 0xa });

    struct consumer new = { .id = "new", .instance = "one" };
    consumer_heartbeat(&new);
    ck_assert_uint_eq(new.assigned, 0x5);
    ck_assert_error(heartbeat(&clients[0]), FENCED_INSTANCE_ID);
    ck_assert_error(heartbeat(&clients[1]), NONE);

    consumer_leave(&new, -2);
    ck_assert_uint_eq(rejoin(&(struct client){ .instance = "one" }, 0), 0x5);
    ck_assert_state("g", "Stable");
    ck_assert_error(heartbeat(&clients[1]), NONE);
}
END_TEST

START_TEST(an_upgrade_releases_the_joins_that_wait)
{
    struct client old = { 0 };
    struct client waiting = { 0 };
    start_classic(&old);
    join(&waiting);
    consumer_heartbeat(&(struct consumer){ .id = "new" });
    ck_assert_error(joined(&waiting), REBALANCE_IN_PROGRESS);
    ck_assert_uint_eq(describe_consumers(fixture.leader).members.count, 3);
}
END_TEST

START_TEST(a_group_that_cannot_be_upgraded_is_left_alone)
{
    struct client client = { .type = _i == 0 ? "connect" : NULL };
    if (_i == 1) {
        /* The client's assignment is not in the consumer protocol's format. */
        complete_rebalance(&client, 1);
    } else {
        configure(_i == 2 ? "group.consumer.migration.policy=downgrade" : "");
        start_classic(&client);
    }
    ck_assert_error(consumer_heartbeat(&(struct consumer){ .id = "new" }), GROUP_ID_NOT_FOUND);
    ck_assert_uint_eq(fixture.log.count, 1);
    ck_assert_error(heartbeat(&client), NONE);
}
END_TEST

START_TEST(without_downgrades_classic_members_go_on_in_the_consumer_group)
{
    configure("group.consumer.migration.policy=UPGRADE");
    struct client old = { 0 };
    struct consumer new = { .id = "new" };
    start_classic(&old);
    consumer_heartbeat(&new);
    consumer_leave(&new, -1);
    ck_assert_uint_eq(rejoin(&old, 0), 0xf);
    ck_assert_consumer_state("Stable");

    struct client stranger = { .type = "connect" };
    send_join(&stranger);
    ck_assert_error(joined(&stranger), INCONSISTENT_GROUP_PROTOCOL);
    ck_assert_error(leave(&old), NONE);
    ck_assert_consumer_state("Empty");
}
END_TEST

START_TEST(an_empty_group_changes_protocol_freely_and_keeps_its_offsets)
{
    configure("group.consumer.migration.policy=disabled");
    COMMIT(.offset = 7);
    struct consumer new = { .id = "new" };
    ck_assert_error(consumer_heartbeat(&new), NONE);
    consumer_leave(&new, -1);
    struct client old = { .type = "connect" };
    complete_rebalance(&old, 1);
    leave(&old);
    ck_assert_error(consumer_heartbeat(&new), NONE);
    fail_over();
    ck_assert_consumer_state("Stable");
    ck_assert_int_eq(committed("a", 0), 7);
}
END_TEST

/* The subscription is malformed, so decoding it would give another error. */
START_TEST(an_oversized_subscription_is_refused_before_it_is_decoded)
{
    struct consumer new = { .id = "new" };
    ck_assert_error(consumer_heartbeat(&new), NONE);
    const size_t size = fixture.max_record_bytes + 1;
    struct client old = { .metadata = { memset(kl_arena_alloc(&fixture.arena, size), 0xff, size),
                                        size } };
    send_join(&old);
    ck_assert_error(joined(&old), INVALID_REQUEST);
}
END_TEST

UNIT_CASE(migration, tc)
{
    tcase_add_checked_fixture(tc, fixture_start, fixture_stop);
    tcase_add_test(tc, a_cooperative_member_keeps_its_partitions_through_an_upgrade);
    tcase_add_test(tc, a_classic_member_is_told_when_its_partitions_are_free_or_its_topics_change);
    tcase_add_test(tc, the_group_goes_back_when_only_classic_members_are_left);
    tcase_add_test(tc, a_static_member_changes_protocol_with_no_rebalance);
    tcase_add_test(tc, an_upgrade_releases_the_joins_that_wait);
    tcase_add_loop_test(tc, a_group_that_cannot_be_upgraded_is_left_alone, 0, 3);
    tcase_add_test(tc, without_downgrades_classic_members_go_on_in_the_consumer_group);
    tcase_add_test(tc, an_oversized_subscription_is_refused_before_it_is_decoded);
    tcase_add_test(tc, an_empty_group_changes_protocol_freely_and_keeps_its_offsets);
}
