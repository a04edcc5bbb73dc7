/* Tests the topics that a consumer group's members get through a shared regular expression. */
#include "consumer.h"

#define ALL_OF_A 0xfU
#define ALL_OF_B 0xf0000U

static void start_with_acls(void)
{
    fixture_start();
    configure("authorizer.class.name=org.apache.kafka.metadata.authorizer.StandardAuthorizer");
}

START_TEST(a_member_gets_only_the_topics_that_it_may_describe)
{
    struct consumer members[] = { { .id = "one", .topics = "", .pattern = ".*" },
                                  { .id = "two", .topics = "", .pattern = ".*" } };
    struct consumer *outsider = &members[_i];
    struct consumer *insider = &members[1 - _i];
    outsider->hidden = "b";
    converge(members, 2);
    ck_assert_uint_eq(outsider->assigned, ALL_OF_A);
    ck_assert_uint_eq(insider->assigned, ALL_OF_B);

    const int32_t epoch = insider->epoch;
    fail_over();
    converge(members, 2);
    ck_assert_int_eq(insider->epoch, epoch);

    /* The assignor runs after a failover, before the outsider has been matched again. */
    fail_over();
    add_partition("b");
    acknowledge_assignment(insider);
    acknowledge_assignment(outsider);
    ck_assert_uint_eq(outsider->assigned, ALL_OF_A);
    converge(members, 2);
    ck_assert_uint_eq(insider->assigned, 0x1f0000);

    ck_assert_error(consumer_leave(insider, -1), NONE);
    converge(outsider, 1);
    ck_assert_uint_eq(outsider->assigned, ALL_OF_A);
}
END_TEST

START_TEST(a_member_loses_a_topic_that_it_may_no_longer_describe)
{
    struct consumer members[] = { { .id = "one", .topics = "", .pattern = "b", .instance = "i" },
                                  { .id = "two", .topics = "", .pattern = "b" } };
    converge(members, 2);
    ck_assert_uint_ne(members[0].assigned, 0);
    if (_i == 0) {
        fail_over();
    } else {
        ck_assert_error(consumer_leave(&members[0], -2), NONE);
        members[0] =
            (struct consumer){ .id = "heir", .topics = "", .pattern = "b", .instance = "i" };
    }
    members[0].hidden = "b";
    acknowledge_assignment(&members[0]);
    ck_assert_uint_eq(members[0].assigned, 0);
    converge(members, 2);
    ck_assert_uint_eq(members[1].assigned, ALL_OF_B);
}
END_TEST

/* The same proportions as 40,000 topics have with the default max.message.bytes. */
START_TEST(an_assignment_that_fits_only_without_its_epochs_is_stored)
{
    fixture.max_record_bytes = KL_MIB / 40;
    for (int i = 0; i < 1000; i++) {
        create_topic(kl_arena_format(&fixture.arena, "t%d", i).data, 1);
    }
    struct consumer one = { .id = "one", .topics = "", .pattern = "t.*" };
    ck_assert_error(consumer_heartbeat(&one), NONE);
    ck_assert_uint_eq(one.response.assignment->topic_partitions.count, 1000);
    fail_over();
    ck_assert_uint_eq(
        describe_consumers(fixture.leader).members.items[0].assignment.topic_partitions.count,
        1000);
}
END_TEST

UNIT_CASE(matches, tc)
{
    tcase_add_checked_fixture(tc, start_with_acls, fixture_stop);
    tcase_add_loop_test(tc, a_member_gets_only_the_topics_that_it_may_describe, 0, 2);
    tcase_add_loop_test(tc, a_member_loses_a_topic_that_it_may_no_longer_describe, 0, 2);
    tcase_add_test(tc, an_assignment_that_fits_only_without_its_epochs_is_stored);
}
