/* Tests consumer groups (KIP-848). */
#include "consumer.h"

START_TEST(a_partition_moves_only_after_its_owner_has_revoked_it)
{
    struct consumer one = { .id = "one" };
    struct consumer two = { .id = "two" };
    ck_assert_error(consumer_heartbeat(&one), NONE);
    ck_assert_int_eq(one.epoch, 2);
    ck_assert_uint_eq(one.assigned, 0xf);
    consumer_heartbeat(&two);
    ck_assert_int_eq(two.epoch, 3);
    ck_assert_uint_eq(two.assigned, 0);

    minimal_heartbeat(&one);
    ck_assert_uint_eq(one.assigned, 0x3);
    minimal_heartbeat(&one);
    consumer_heartbeat(&one);
    minimal_heartbeat(&two);
    ck_assert_int_eq(one.epoch, 2);
    ck_assert_uint_eq(two.assigned, 0);
    ck_assert_consumer_state("Reconciling");

    fail_over();
    acknowledge_assignment(&one);
    ck_assert_int_eq(one.epoch, 3);
    minimal_heartbeat(&two);
    ck_assert_uint_eq(two.assigned, 0xc);
    ck_assert_consumer_state("Stable");
}
END_TEST

START_TEST(a_stable_members_heartbeat_writes_nothing_and_gets_no_assignment)
{
    struct consumer one = { .id = "one", .pattern = "b" };
    converge(&one, 1);
    create_topic("c", 1);
    const size_t record_count = fixture.log.count;
    pass_ms(2000);
    ck_assert_error(minimal_heartbeat(&one), NONE);
    ck_assert_ptr_null(one.response.assignment);
    ck_assert_int_eq(one.response.heartbeat_interval_ms, 5000);
    ck_assert_uint_eq(fixture.log.count, record_count);
}
END_TEST

START_TEST(an_old_epoch_is_accepted_only_after_a_lost_response)
{
    struct consumer one = { .id = "one" };
    ck_assert_error(consumer_heartbeat(&(struct consumer){ .id = "one", .epoch = 1 }),
                    GROUP_ID_NOT_FOUND);
    consumer_heartbeat(&one);
    ck_assert_error(consumer_heartbeat(&(struct consumer){ .id = "two", .epoch = 2 }),
                    UNKNOWN_MEMBER_ID);
    ck_assert_error(consumer_heartbeat(&(struct consumer){ .id = "one", .epoch = 3 }),
                    FENCED_MEMBER_EPOCH);

    add_partition("a");
    struct consumer unaware = one;
    consumer_heartbeat(&one);
    ck_assert_int_eq(one.epoch, 3);
    ck_assert_error(minimal_heartbeat(&unaware), FENCED_MEMBER_EPOCH);
    unaware.owned |= 0x10000;
    ck_assert_error(consumer_heartbeat(&unaware), FENCED_MEMBER_EPOCH);
    unaware.owned = 0xf;
    ck_assert_error(consumer_heartbeat(&unaware), NONE);
    ck_assert_uint_eq(unaware.assigned, 0x1f);
}
END_TEST

START_TEST(a_member_that_does_not_revoke_is_removed_at_its_rebalance_timeout)
{
    struct consumer one = { .id = "one" };
    struct consumer two = { .id = "two" };
    consumer_heartbeat(&one);
    consumer_heartbeat(&two);
    for (int i = 0; i < 2; i++) {
        ck_assert_error(consumer_heartbeat(&one), NONE);
        consumer_heartbeat(&two);
        pass_ms(REBALANCE_MS / 2);
    }
    ck_assert_error(consumer_heartbeat(&one), UNKNOWN_MEMBER_ID);
    consumer_heartbeat(&two);
    ck_assert_uint_eq(two.assigned, 0xf);
}
END_TEST

START_TEST(a_group_sets_its_own_times_within_the_brokers_bounds)
{
    configure_group("g", "consumer.session.timeout.ms", "50000");
    configure_group("g", "consumer.heartbeat.interval.ms", "99999");
    struct consumer one = { .id = "one" };
    consumer_heartbeat(&one);
    ck_assert_int_eq(one.response.heartbeat_interval_ms, 15000);
    pass_ms(49999);
    ck_assert_consumer_state("Stable");
    pass_ms(1);
    ck_assert_consumer_state("Empty");
}
END_TEST

START_TEST(the_assignment_follows_the_topics)
{
    struct consumer one = { .id = "one", .topics = "b,c" };
    converge(&one, 1);
    ck_assert_uint_eq(one.assigned, 0xf0000);
    create_topic("c", 2);
    minimal_heartbeat(&one);
    ck_assert_uint_eq(one.assigned, 0x3000f0000);
    delete_topic("b");
    converge(&one, 1);
    ck_assert_uint_eq(one.assigned, 0x300000000);
}
END_TEST

START_TEST(a_pattern_is_matched_at_once_and_again_when_topics_come)
{
    struct consumer one = { .id = "one", .topics = "", .pattern = "[" };
    ck_assert_error(consumer_heartbeat(&one), INVALID_REGULAR_EXPRESSION);
    ck_assert_uint_eq(list_groups("", "").count, 0);

    one.pattern = "[bc]";
    consumer_heartbeat(&one);
    ck_assert_uint_eq(one.assigned, 0xf0000);
    ck_assert_error(COMMIT(.member = "one", .generation = one.epoch, .topic = "b"), NONE);
    ck_assert_error(delete_offset("g", "b", 0), GROUP_SUBSCRIBED_TO_TOPIC);
    create_topic("c", 1);
    minimal_heartbeat(&one);
    ck_assert_uint_eq(one.assigned, 0x1000f0000);

    one.pattern = "a";
    converge(&one, 1);
    ck_assert_uint_eq(one.assigned, 0xf);
    ck_assert_error(delete_offset("g", "b", 0), NONE);
}
END_TEST

START_TEST(a_topic_created_while_a_shards_first_pattern_is_matched_is_not_missed)
{
    struct consumer one = {
        .id = "one", .topics = "", .pattern = "[bc]", .created_meanwhile = "c"
    };
    consumer_heartbeat(&one);
    ck_assert_uint_eq(one.assigned, 0xf0000);
    minimal_heartbeat(&one);
    ck_assert_uint_eq(one.assigned, 0x1000f0000);
}
END_TEST

START_TEST(the_members_choose_the_assignor)
{
    struct consumer consumers[] = {
        { .id = "1", .topics = "a,b", .assignor = "range" },
        { .id = "2", .topics = "a,b" },
        { .id = "3", .topics = "a,b", .instance = "first" },
    };
    converge(consumers, 3);
    ck_assert_text(describe_consumers(fixture.leader).assignor_name, "range");
    ck_assert_uint_eq(consumers[2].assigned, 0x30003);
    ck_assert_uint_eq(consumers[0].assigned, 0x40004);
    ck_assert_uint_eq(consumers[1].assigned, 0x80008);
}
END_TEST

START_TEST(a_static_member_comes_back_to_its_partitions)
{
    struct consumer consumers[] = { { .id = "old", .instance = "one" }, { .id = "other" } };
    converge(consumers, 2);
    const struct consumer old = consumers[0];
    struct consumer again = { .id = "new", .instance = "one" };
    ck_assert_error(consumer_heartbeat(&again), UNRELEASED_INSTANCE_ID);
    ck_assert_error(consumer_leave(&consumers[0], -2), NONE);
    fail_over();
    acknowledge_assignment(&consumers[1]);

    ck_assert_error(consumer_heartbeat(&again), NONE);
    ck_assert_int_eq(again.epoch, old.epoch);
    ck_assert_uint_eq(again.assigned, old.assigned);
    consumers[0] = old;
    ck_assert_error(consumer_heartbeat(&consumers[0]), FENCED_INSTANCE_ID);

    consumer_leave(&again, -2);
    pass_ms(CONSUMER_SESSION_MS / 2);
    acknowledge_assignment(&consumers[1]);
    pass_ms(CONSUMER_SESSION_MS / 2);
    acknowledge_assignment(&consumers[1]);
    ck_assert_uint_eq(consumers[1].assigned, 0xf);
}
END_TEST

START_TEST(a_commit_from_an_earlier_epoch_is_good_for_partitions_held_since)
{
    struct consumer one = { .id = "one" };
    consumer_heartbeat(&one);
    add_partition("a");
    consumer_heartbeat(&one);
    fail_over();
    ck_assert_error(COMMIT(.member = "one", .generation = 2, .partition = 0), NONE);
    ck_assert_error(COMMIT(.member = "one", .generation = 2, .partition = 4), STALE_MEMBER_EPOCH);
    ck_assert_error(COMMIT(.member = "one", .generation = 1), STALE_MEMBER_EPOCH);
    ck_assert_error(COMMIT(.member = "one", .generation = 4), STALE_MEMBER_EPOCH);
    ck_assert_error(COMMIT(.member = "one", .generation = 3, .topic = "b"), NONE);
    ck_assert_error(COMMIT(.member = "one", .generation = 3, .version = 8), UNSUPPORTED_VERSION);
    ck_assert_error(COMMIT(.member = "one", .generation = 4, .producer_id = 1, .version = 5),
                    ILLEGAL_GENERATION);
    ck_assert_error(COMMIT(.offset = 1), UNKNOWN_MEMBER_ID);
    consumer_leave(&one, -1);
    ck_assert_error(COMMIT(.offset = 1), NONE);
}
END_TEST

START_TEST(offsets_outlast_the_last_member_by_the_retention)
{
    configure("offsets.retention.minutes=1\noffsets.retention.check.interval.ms=1000");
    struct consumer one = { .id = "one" };
    consumer_heartbeat(&one);
    COMMIT(.member = "one", .generation = one.epoch, .offset = 7);
    for (int i = 0; i < 4; i++) {
        pass_ms(30000);
        consumer_heartbeat(&one);
    }
    consumer_leave(&one, -1);
    pass_ms(59000);
    fail_over();
    pass_ms(999);
    ck_assert_int_eq(committed("a", 0), 7);
    pass_ms(1);
    ck_assert_int_eq(committed("a", 0), -1);
    ck_assert_uint_eq(list_groups("", "").count, 0);
}
END_TEST

START_TEST(five_hundred_joins_share_one_run_of_the_assignor)
{
    configure("group.consumer.assignment.interval.ms=1000");
    create_topic("wide", 2000);
    struct consumer *consumers = KL_ARENA_ARRAY(&fixture.arena, struct consumer, 500);
    for (int i = 0; i < 500; i++) {
        consumers[i].id = kl_arena_format(&fixture.arena, "%d", i).data;
        consumers[i].topics = "wide";
        ck_assert_error(consumer_heartbeat(&consumers[i]), NONE);
    }
    ck_assert_consumer_state("Assigning");
    pass_ms(1000);
    converge(consumers, 500);
    ck_assert_uint_le(fixture.log.count, 6 * 500);
    const struct kl_consumer_group_describe_response_group group =
        describe_consumers(fixture.leader);
    KL_EACH(member, group.members) {
        ck_assert_uint_eq(member->assignment.topic_partitions.items[0].partitions.count, 4);
    }
}
END_TEST

START_TEST(a_member_that_does_not_fit_changes_nothing)
{
    configure("group.consumer.max.size=1");
    struct consumer one = { .id = "one", .instance = "one" };
    consumer_heartbeat(&one);
    const size_t record_count = fixture.log.count;
    ck_assert_error(consumer_heartbeat(&(struct consumer){ .id = "two" }), GROUP_MAX_SIZE_REACHED);
    fixture.max_record_bytes = 1000;
    one.topics = kl_arena_format(&fixture.arena, "%01000d", 0).data;
    ck_assert_error(consumer_heartbeat(&one), INVALID_REQUEST);
    ck_assert_uint_eq(fixture.log.count, record_count);

    consumer_leave(&one, -2);
    ck_assert_error(consumer_heartbeat(&(struct consumer){ .id = "two", .instance = "one" }), NONE);
}
END_TEST

START_TEST(a_subscription_cannot_outgrow_the_memory_limit_by_its_partitions)
{
    configure("klamm.group.max.memory.bytes=100000");
    create_topic("wide", 2000);
    struct consumer one = { .id = "one", .topics = "wide" };
    ck_assert_error(consumer_heartbeat(&one), GROUP_MAX_SIZE_REACHED);
    ck_assert_int_lt(fixture.leader->memory.used_bytes, 100000);
    one.topics = "a";
    converge(&one, 1);
    ck_assert_uint_eq(one.assigned, 0xf);
}
END_TEST

UNIT_CASE(consumer, tc)
{
    tcase_add_checked_fixture(tc, fixture_start, fixture_stop);
    tcase_add_test(tc, a_partition_moves_only_after_its_owner_has_revoked_it);
    tcase_add_test(tc, a_stable_members_heartbeat_writes_nothing_and_gets_no_assignment);
    tcase_add_test(tc, an_old_epoch_is_accepted_only_after_a_lost_response);
    tcase_add_test(tc, a_member_that_does_not_revoke_is_removed_at_its_rebalance_timeout);
    tcase_add_test(tc, a_group_sets_its_own_times_within_the_brokers_bounds);
    tcase_add_test(tc, the_assignment_follows_the_topics);
    tcase_add_test(tc, a_pattern_is_matched_at_once_and_again_when_topics_come);
    tcase_add_test(tc, a_topic_created_while_a_shards_first_pattern_is_matched_is_not_missed);
    tcase_add_test(tc, the_members_choose_the_assignor);
    tcase_add_test(tc, a_static_member_comes_back_to_its_partitions);
    tcase_add_test(tc, a_commit_from_an_earlier_epoch_is_good_for_partitions_held_since);
    tcase_add_test(tc, offsets_outlast_the_last_member_by_the_retention);
    tcase_add_test(tc, five_hundred_joins_share_one_run_of_the_assignor);
    tcase_add_test(tc, a_subscription_cannot_outgrow_the_memory_limit_by_its_partitions);
    tcase_add_test(tc, a_member_that_does_not_fit_changes_nothing);
}
