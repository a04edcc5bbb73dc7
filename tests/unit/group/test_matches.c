/* Tests the topics that a consumer group's members get through a shared regular expression. */
#include "consumer.h"

#define ALL_OF_A 0xfU
#define ALL_OF_B 0xf0000U
#define ACLS_ON "authorizer.class.name=org.apache.kafka.metadata.authorizer.StandardAuthorizer\n"

static void start_with_acls(void)
{
    fixture_start();
    configure(ACLS_ON);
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

START_TEST(a_topic_is_assigned_although_the_coordinator_moves_twice)
{
    create_topic("c", 1);
    struct consumer members[] = { { .id = "owner", .topics = "", .pattern = "c" },
                                  { .id = "idle", .topics = "", .pattern = "c" },
                                  { .id = "other" } };
    converge(members, 3);
    const uint64_t partition = members[0].assigned;
    ck_assert_uint_ne(partition, 0);

    /* The assignor runs before the idle member has been matched again. */
    fail_over();
    ck_assert_error(consumer_leave(&members[0], -1), NONE);
    acknowledge_assignment(&members[2]);
    fail_over();
    converge(&members[1], 2);
    ck_assert_uint_eq(members[1].assigned, partition);
}
END_TEST

START_TEST(the_members_own_results_stay_within_the_memory_limit)
{
    const int64_t limit = KL_MIB;
    configure(ACLS_ON "klamm.group.max.memory.bytes=1048576");
    struct consumer members[200];
    for (size_t i = 0; i < KL_COUNT_OF(members); i++) {
        const char *id = kl_arena_format(&fixture.arena, "%zu", i).data;
        members[i] = (struct consumer){ .id = id, .topics = "", .pattern = "t.*" };
        ck_assert_error(consumer_heartbeat(&members[i]), NONE);
    }
    for (int i = 0; i < 500; i++) {
        create_topic(kl_arena_format(&fixture.arena, "t%d", i).data, 1);
    }
    pass_ms(1000);
    /* Keep the assignor, which has its own check, from running for each member. */
    configure(ACLS_ON "klamm.group.max.memory.bytes=1048576\n"
                      "group.consumer.assignment.interval.ms=10000");
    enum kl_wire_error last = KL_WIRE_NONE;
    for (size_t i = 0; i < KL_COUNT_OF(members); i++) {
        last = minimal_heartbeat(&members[i]);
    }
    ck_assert_int_le(fixture.leader->memory.used_bytes, limit + (limit / 4) + KL_KIB);
    ck_assert_error(last, GROUP_MAX_SIZE_REACHED);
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
    tcase_add_test(tc, a_topic_is_assigned_although_the_coordinator_moves_twice);
    tcase_add_test(tc, the_members_own_results_stay_within_the_memory_limit);
    tcase_add_test(tc, an_assignment_that_fits_only_without_its_epochs_is_stored);
}
