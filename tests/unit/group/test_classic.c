/* Tests the membership and rebalances of classic groups. */
#include "classic.h"

/* Advances the clock while the client keeps heartbeating. */
static void heartbeat_for(const struct client *client, int64_t duration_ms)
{
    for (; duration_ms > 0; duration_ms -= SESSION_MS / 2) {
        heartbeat(client);
        pass_ms(KL_MIN(duration_ms, SESSION_MS / 2));
    }
}

START_TEST(only_the_leader_is_told_the_members)
{
    struct client clients[2] = { 0 };
    complete_rebalance(clients, 2);

    ck_assert(leads(&clients[0]));
    ck_assert_uint_eq(clients[0].join->response.members.count, 2);
    ck_assert_uint_eq(clients[1].join->response.members.count, 0);
    ck_assert_int_eq(clients[1].generation, 1);
    ck_assert_state("g", "Stable");
}
END_TEST

START_TEST(no_assignment_is_answered_before_its_record)
{
    struct client clients[2] = { 0 };
    join(&clients[0]);
    join(&clients[1]);
    pass_ms(0);
    joined(&clients[0]);
    joined(&clients[1]);

    send_sync(&clients[1]);
    ck_assert(!is_answered(&clients[1].sync->op));
    ck_assert_uint_eq(fixture.log.count, 0);
    send_sync(&clients[0]);
    ck_assert_uint_eq(fixture.log.count, 1);
    ck_assert_int_eq(clients[1].sync->op.end_offset, 1);
}
END_TEST

START_TEST(the_first_rebalance_waits_while_members_keep_coming)
{
    configure("group.initial.rebalance.delay.ms=3000");
    struct client clients[2] = { 0 };
    join(&clients[0]);
    pass_ms(2999);
    join(&clients[1]);
    pass_ms(3000);
    ck_assert(!is_answered(&clients[0].join->op));
    pass_ms(1);
    ck_assert_error(joined(&clients[0]), NONE);
    ck_assert_uint_eq(clients[0].join->response.members.count, 2);
}
END_TEST

START_TEST(the_first_rebalance_waits_no_longer_than_the_rebalance_timeout)
{
    configure("group.initial.rebalance.delay.ms=25000");
    struct client clients[3] = { 0 };
    for (size_t i = 0; i < 3; i++) {
        join(&clients[i]);
        pass_ms(REBALANCE_MS / 3);
    }
    ck_assert_error(joined(&clients[0]), NONE);
}
END_TEST

START_TEST(an_id_that_is_never_used_stops_holding_up_the_rebalance)
{
    struct client member = { 0 };
    struct client deserter = { 0 };
    complete_rebalance(&member, 1);
    send_join(&deserter);
    ck_assert_error(joined(&deserter), MEMBER_ID_REQUIRED);

    send_join(&member);
    pass_ms(SESSION_MS - 1);
    ck_assert(!is_answered(&member.join->op));
    pass_ms(1);
    ck_assert_error(joined(&member), NONE);
    send_join(&deserter);
    ck_assert_error(joined(&deserter), UNKNOWN_MEMBER_ID);
}
END_TEST

START_TEST(an_old_client_joins_in_one_round_trip)
{
    struct client client = { .is_old = true };
    send_join(&client);
    pass_ms(0);
    ck_assert_error(joined(&client), NONE);
}
END_TEST

START_TEST(the_oldest_pending_member_is_dropped_at_the_limit)
{
    struct client first = { 0 };
    struct client second = { 0 };
    send_join(&first);
    send_join(&second);
    joined(&first);
    joined(&second);
    for (int i = 0; i < KL_GROUP_MAX_PENDING_IDS - 1; i++) {
        send_join(&(struct client){ 0 });
    }
    send_join(&first);
    ck_assert_error(joined(&first), UNKNOWN_MEMBER_ID);
    send_join(&second);
    pass_ms(0);
    ck_assert_error(joined(&second), NONE);
}
END_TEST

START_TEST(a_leave_ends_the_wait_at_once)
{
    struct client clients[2] = { 0 };
    complete_rebalance(clients, 2);
    send_join(&clients[0]);
    ck_assert_error(heartbeat(&clients[1]), REBALANCE_IN_PROGRESS);
    ck_assert_error(leave(&clients[1]), NONE);
    ck_assert_error(joined(&clients[0]), NONE);
    ck_assert_int_eq(clients[0].generation, 2);
}
END_TEST

START_TEST(a_member_that_does_not_rejoin_is_dropped_at_the_rebalance_timeout)
{
    struct client slow = { 0 };
    struct client newcomer = { 0 };
    complete_rebalance(&slow, 1);
    join(&newcomer);
    heartbeat_for(&slow, REBALANCE_MS - 1);
    ck_assert(!is_answered(&newcomer.join->op));
    pass_ms(1);
    ck_assert_error(joined(&newcomer), NONE);
    ck_assert(leads(&newcomer));
    ck_assert_error(heartbeat(&slow), UNKNOWN_MEMBER_ID);
}
END_TEST

START_TEST(a_member_that_never_syncs_is_dropped_at_the_rebalance_timeout)
{
    struct client leader = { 0 };
    struct client follower = { 0 };
    join(&leader);
    join(&follower);
    pass_ms(0);
    joined(&leader);
    joined(&follower);
    send_sync(&follower);

    heartbeat_for(&leader, REBALANCE_MS);
    ck_assert_error(synced(&follower), REBALANCE_IN_PROGRESS);
    ck_assert_error(heartbeat(&leader), UNKNOWN_MEMBER_ID);
    ck_assert_error(heartbeat(&follower), REBALANCE_IN_PROGRESS);
}
END_TEST

START_TEST(a_silent_member_loses_its_session)
{
    struct client client = { 0 };
    complete_rebalance(&client, 1);
    pass_ms(SESSION_MS - 1);
    ck_assert_error(COMMIT(.member = client.id, .generation = 1), NONE);
    pass_ms(SESSION_MS - 1);
    ck_assert_state("g", "Stable");
    pass_ms(1);
    ck_assert_state("g", "Empty");
    fail_over();
    ck_assert_state("g", "Empty");
}
END_TEST

START_TEST(a_follower_that_asks_again_causes_no_rebalance_unless_it_changed)
{
    struct client clients[2] = { 0 };
    complete_rebalance(clients, 2);
    send_join(&clients[1]);
    ck_assert_error(joined(&clients[1]), NONE);
    ck_assert_state("g", "Stable");

    clients[1].topics = "a,b";
    send_join(&clients[1]);
    ck_assert_state("g", "PreparingRebalance");
}
END_TEST

START_TEST(a_repeated_join_releases_the_earlier_one)
{
    struct client clients[2] = { 0 };
    complete_rebalance(clients, 2);
    send_join(&clients[0]);
    struct client earlier = clients[0];
    send_join(&clients[0]);
    ck_assert_error(joined(&earlier), REBALANCE_IN_PROGRESS);
    send_join(&clients[1]);
    ck_assert_error(joined(&clients[0]), NONE);
}
END_TEST

START_TEST(the_protocol_is_elected_among_those_that_all_offer)
{
    struct client clients[] = {
        { .protocols = "mine,range,sticky" },
        { .protocols = "sticky,range,sticky" },
        { .protocols = "theirs,sticky,range" },
    };
    complete_rebalance(clients, 3);
    ck_assert_text(clients[0].join->response.protocol_name, "sticky");

    struct client strangers[] = { { .protocols = "mine" }, { .type = "connect" } };
    for (size_t i = 0; i < KL_COUNT_OF(strangers); i++) {
        send_join(&strangers[i]);
        ck_assert_error(joined(&strangers[i]), INCONSISTENT_GROUP_PROTOCOL);
    }
    /* Replaying the group's record has kept the members' other protocols. */
    struct client ranger = { .protocols = "range" };
    join(&ranger);
    ck_assert_state("g", "PreparingRebalance");
}
END_TEST

START_TEST(a_restarted_static_member_gets_its_assignment_back)
{
    struct client clients[] = { { .instance = "one" }, { .instance = "two" } };
    complete_rebalance(clients, 2);

    struct client again = { .instance = "one", .is_old = _i };
    send_join(&again);
    ck_assert_error(joined(&again), NONE);
    ck_assert_int_eq(again.generation, 1);
    ck_assert_int_eq(leads(&again), !again.is_old);
    ck_assert_int_eq(again.join->response.skip_assignment, !again.is_old);
    fail_over();
    send_assignments(&again, (struct kl_sync_group_request_assignment_array){ 0 });
    ck_assert_text(kl_bytes_str(again.sync->response.assignment), clients[0].id);
    ck_assert_error(heartbeat(&clients[0]), FENCED_INSTANCE_ID);
    ck_assert_error(heartbeat(&clients[1]), NONE);
}
END_TEST

START_TEST(a_static_restart_before_the_assignment_starts_over)
{
    struct client leader = { .instance = "one" };
    struct client old = { .instance = "two" };
    join(&leader);
    join(&old);
    pass_ms(0);
    joined(&leader);
    joined(&old);
    send_sync(&old);

    struct client again = { .instance = "two" };
    send_join(&again);
    ck_assert_error(synced(&old), FENCED_INSTANCE_ID);
    send_sync(&leader);
    ck_assert_error(synced(&leader), REBALANCE_IN_PROGRESS);
    send_join(&leader);
    ck_assert_error(joined(&again), NONE);
    ck_assert_int_eq(again.generation, 2);
}
END_TEST

START_TEST(a_static_member_that_misses_a_rebalance_stays_but_is_not_the_leader)
{
    struct client away = { .instance = "one" };
    struct client newcomer = { 0 };
    complete_rebalance(&away, 1);
    join(&newcomer);
    heartbeat_for(&away, REBALANCE_MS);
    ck_assert_error(joined(&newcomer), NONE);
    ck_assert(leads(&newcomer));
    ck_assert_uint_eq(newcomer.join->response.members.count, 2);
}
END_TEST

START_TEST(an_administrator_removes_a_static_member_by_its_instance)
{
    struct client client = { .instance = "one" };
    complete_rebalance(&client, 1);
    ck_assert_error(leave(&(struct client){ .instance = "one", .id = "x" }), FENCED_INSTANCE_ID);
    ck_assert_error(leave(&(struct client){ .instance = "two" }), UNKNOWN_MEMBER_ID);
    ck_assert_error(leave(&(struct client){ .instance = "one" }), NONE);
    ck_assert_state("g", "Empty");
}
END_TEST

START_TEST(a_full_group_refuses_newcomers_but_not_a_static_restart)
{
    configure("group.max.size=2");
    struct client clients[] = { { 0 }, { .instance = "one" } };
    complete_rebalance(clients, 2);
    struct client third = { 0 };
    send_join(&third);
    ck_assert_error(joined(&third), GROUP_MAX_SIZE_REACHED);
    struct client again = { .instance = "one" };
    send_join(&again);
    ck_assert_error(joined(&again), NONE);

    configure("group.max.size=1");
    fail_over();
    send_join(&again);
    send_join(&clients[0]);
    ck_assert_error(joined(&clients[0]), GROUP_MAX_SIZE_REACHED);
    ck_assert_error(joined(&again), NONE);
}
END_TEST

START_TEST(an_assignment_too_large_to_store_is_refused_whole)
{
    struct client client = { 0 };
    join(&client);
    pass_ms(0);
    joined(&client);
    fixture.max_record_bytes = 100;
    send_sync(&client);
    ck_assert_error(synced(&client), UNKNOWN_SERVER_ERROR);
    ck_assert_uint_eq(fixture.log.count, 0);
    ck_assert_state("g", "PreparingRebalance");
}
END_TEST

START_TEST(a_flood_of_groups_is_refused_while_a_working_one_goes_on)
{
    configure("klamm.group.max.memory.bytes=100000");
    struct client client = { 0 };
    complete_rebalance(&client, 1);
    enum kl_wire_error error = KL_WIRE_MEMBER_ID_REQUIRED;
    for (int i = 0; error == KL_WIRE_MEMBER_ID_REQUIRED && i < 1000; i++) {
        struct client flood = { .group = kl_arena_format(&fixture.arena, "flood-%d", i).data };
        send_join(&flood);
        error = joined(&flood);
    }
    ck_assert_error(error, GROUP_MAX_SIZE_REACHED);
    ck_assert_int_le(fixture.leader->memory.used_bytes, 101000);
    ck_assert_error(COMMIT(.group = "new"), INVALID_COMMIT_OFFSET_SIZE);

    client.topics = "a,b";
    complete_rebalance(&client, 1);
    ck_assert_error(COMMIT(.member = client.id, .generation = 2), NONE);
    pass_ms(600000);
    ck_assert_error(COMMIT(.group = "new"), NONE);
}
END_TEST

START_TEST(a_rebalance_of_500_members_writes_one_record)
{
    struct client *clients = KL_ARENA_ARRAY(&fixture.arena, struct client, 500);
    complete_rebalance(clients, 500);
    complete_rebalance(clients, 500);
    ck_assert_uint_eq(fixture.log.count, 2);
    fail_over();
    for (size_t i = 0; i < 500; i++) {
        ck_assert_error(heartbeat(&clients[i]), NONE);
    }
}
END_TEST

START_TEST(describe_returns_metadata_and_assignments_only_while_stable)
{
    struct client client = { .type = "connect", .metadata = kl_str_bytes(KL_STR("opaque")) };
    complete_rebalance(&client, 1);
    struct kl_describe_groups_response_group group = describe("g");
    ck_assert_text(group.protocol_type, "connect");
    ck_assert_text(kl_bytes_str(group.members.items[0].member_metadata), "opaque");
    ck_assert_text(kl_bytes_str(group.members.items[0].member_assignment), client.id);
    ck_assert_uint_eq(list_groups(" stable", "Classic").count, 1);
    ck_assert_uint_eq(list_groups("Empty", "").count, 0);
    ck_assert_uint_eq(list_groups("", "consumer").count, 0);
    ck_assert_error(delete_group("g"), NON_EMPTY_GROUP);

    send_join(&client);
    group = describe("g");
    ck_assert_text(group.protocol_data, "");
    ck_assert_uint_eq(group.members.items[0].member_metadata.size, 0);
    ck_assert_uint_eq(group.members.items[0].member_assignment.size, 0);
}
END_TEST

UNIT_CASE(classic, tc)
{
    tcase_add_checked_fixture(tc, fixture_start, fixture_stop);
    tcase_add_test(tc, only_the_leader_is_told_the_members);
    tcase_add_test(tc, no_assignment_is_answered_before_its_record);
    tcase_add_test(tc, the_first_rebalance_waits_while_members_keep_coming);
    tcase_add_test(tc, the_first_rebalance_waits_no_longer_than_the_rebalance_timeout);
    tcase_add_test(tc, an_id_that_is_never_used_stops_holding_up_the_rebalance);
    tcase_add_test(tc, an_old_client_joins_in_one_round_trip);
    tcase_add_test(tc, the_oldest_pending_member_is_dropped_at_the_limit);
    tcase_add_test(tc, a_leave_ends_the_wait_at_once);
    tcase_add_test(tc, a_member_that_does_not_rejoin_is_dropped_at_the_rebalance_timeout);
    tcase_add_test(tc, a_member_that_never_syncs_is_dropped_at_the_rebalance_timeout);
    tcase_add_test(tc, a_silent_member_loses_its_session);
    tcase_add_test(tc, a_follower_that_asks_again_causes_no_rebalance_unless_it_changed);
    tcase_add_test(tc, a_repeated_join_releases_the_earlier_one);
    tcase_add_test(tc, the_protocol_is_elected_among_those_that_all_offer);
    tcase_add_loop_test(tc, a_restarted_static_member_gets_its_assignment_back, 0, 2);
    tcase_add_test(tc, a_static_restart_before_the_assignment_starts_over);
    tcase_add_test(tc, a_static_member_that_misses_a_rebalance_stays_but_is_not_the_leader);
    tcase_add_test(tc, an_administrator_removes_a_static_member_by_its_instance);
    tcase_add_test(tc, a_full_group_refuses_newcomers_but_not_a_static_restart);
    tcase_add_test(tc, an_assignment_too_large_to_store_is_refused_whole);
    tcase_add_test(tc, a_flood_of_groups_is_refused_while_a_working_one_goes_on);
    tcase_add_test(tc, a_rebalance_of_500_members_writes_one_record);
    tcase_add_test(tc, describe_returns_metadata_and_assignments_only_while_stable);
}
