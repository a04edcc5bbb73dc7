/* Tests Streams groups: topologies and their internal topics, task roles, endpoints and limits. */
#include "streams.h"

#define ALL_TASKS 0xf000fU

/* "a" and "b" have 4 partitions, and "wide" has 6. */
static const struct {
    const char *topology;
    const char *missing; /* The topics to create, with their partition counts. */
} sizings[] = {
    { "a,>r <r,+c", "r:4 c:4 " },
    { "a,wide,>r,+c <r", "r:6 c:6 " },
    { "<s,+c <r,>s wide,>r", "s:6 c:6 r:6 " },
    { "a,>r <r:2,>s,+c <s", "r:2 s:2 c:2 " },
    { "a,>r wide,<r,=,+c", "r:6 c:6 " },
    { "a,>r wide,>s <r,<s,=", "r:6 s:6 " },
    { "a,>r wide,>s <r,<s:3,=", "r:3 s:3 " },
    { "a,>r,<r", "r:4 " },
};

START_TEST(internal_topics_are_sized_from_their_sources)
{
    create_topic("wide", 6);
    struct thread one = { .id = "one", .topology = parse_topology(sizings[_i].topology) };
    ck_assert_error(thread_heartbeat(&one), NONE);
    ck_assert_ptr_nonnull(status_of(&one, KL_STREAMS_MISSING_INTERNAL_TOPICS));
    struct kl_buf missing = { 0 };
    KL_EACH(topic, one.call.missing_topics) {
        kl_buf_printf(&missing, "%s:%d ", topic->name.data, topic->num_partitions);
        ck_assert_int_eq(topic->replication_factor, -1);
        create_topic(topic->name.data, topic->num_partitions);
    }
    ck_assert_text(kl_buf_str(&missing), sizings[_i].missing);
    kl_buf_fini(&missing);
    converge_threads(&one, 1);
    ck_assert_uint_ne(one.assigned.active, 0);
}
END_TEST

static const char *const invalid_topologies[] = { "+c",         "a a",    "<r",  "<r,>s <s,>r",
                                                  "a,>r <r:-1", "a,+c:4", "a,a", "a,<a" };

START_TEST(an_invalid_topology_is_refused_and_leaves_no_group)
{
    struct thread one = { .id = "one", .topology = parse_topology(invalid_topologies[_i]) };
    ck_assert_error(thread_heartbeat(&one), STREAMS_INVALID_TOPOLOGY);
    ck_assert_int_eq(fixture.leader->memory.used_bytes, 0);
}
END_TEST

START_TEST(bad_indexes_repeated_ids_and_oversized_topologies_are_refused)
{
    struct thread one = { .id = "one", .topology = parse_topology("a,b,=") };
    one.topology->subtopologies.items[0].copartition_groups.items[0].source_topics.items[1] = 2;
    ck_assert_error(thread_heartbeat(&one), STREAMS_INVALID_TOPOLOGY);
    one.topology = parse_topology("a b");
    one.topology->subtopologies.items[1].subtopology_id = KL_STR("0");
    ck_assert_error(thread_heartbeat(&one), STREAMS_INVALID_TOPOLOGY);

    one.topology = parse_topology("a");
    struct kl_str_array *sources = &one.topology->subtopologies.items[0].source_topics;
    while (sources->count <= KL_STREAMS_MAX_TOPICS) {
        *kl_str_push(&fixture.arena, sources) =
            kl_arena_format(&fixture.arena, "%zu", sources->count);
    }
    ck_assert_error(thread_heartbeat(&one), STREAMS_INVALID_TOPOLOGY);
    sources->count--;
    fixture.max_record_bytes = 10000;
    ck_assert_error(thread_heartbeat(&one), STREAMS_INVALID_TOPOLOGY);
    fixture.max_record_bytes = KL_MIB;
    configure_streams("klamm.group.max.memory.bytes=1048576");
    ck_assert_error(thread_heartbeat(&one), GROUP_MAX_SIZE_REACHED);
    ck_assert_int_eq(fixture.leader->memory.used_bytes, 0);
    configure_streams("group.streams.max.size=1");
    ck_assert_error(thread_heartbeat(&one), NONE);
    struct thread two = { .id = "two", .topology = one.topology };
    ck_assert_error(thread_heartbeat(&two), GROUP_MAX_SIZE_REACHED);
}
END_TEST

START_TEST(tasks_are_withdrawn_when_a_source_outgrows_its_changelog)
{
    struct thread one = { .id = "one" };
    converge_threads(&one, 1);
    add_partition("b");
    acknowledge_tasks(&one);
    ck_assert_uint_eq(one.assigned.active, 0);
    ck_assert_str_eq(status_of(&one, KL_STREAMS_INCORRECTLY_PARTITIONED_TOPICS),
                     "The internal topic log has 4 partitions, but the topology needs 5.");
    add_partition("log");
    converge_threads(&one, 1);
    ck_assert_uint_eq(one.assigned.active, 0x1f000f);
}
END_TEST

START_TEST(a_task_changes_its_role_without_being_closed)
{
    configure_group("g", "streams.num.standby.replicas", "1");
    struct thread threads[] = { { .id = "one" }, { .id = "two" } };
    converge_threads(threads, 1);
    ck_assert_uint_eq(threads[0].assigned.standby, 0);
    acknowledge_tasks(&threads[1]);
    acknowledge_tasks(&threads[0]);
    ck_assert_uint_eq(threads[0].assigned.active, 0x30003);
    ck_assert_uint_eq(threads[0].assigned.standby, 0xc0000);
    converge_threads(threads, 2);

    ck_assert_error(thread_leave(&threads[0], -1), NONE);
    ck_assert_uint_eq(threads[1].assigned.standby, 0x30000);
    acknowledge_tasks(&threads[1]);
    ck_assert_uint_eq(threads[1].assigned.active, ALL_TASKS);
    ck_assert_uint_eq(threads[1].assigned.standby, 0);
}
END_TEST

START_TEST(a_task_goes_to_the_process_that_reports_its_state)
{
    configure_streams("group.streams.initial.rebalance.delay.ms=3000");
    struct thread threads[] = { { .id = "one" }, { .id = "two" } };
    threads[_i].state_of = "1";
    acknowledge_tasks(&threads[0]);
    pass_ms(2999);
    acknowledge_tasks(&threads[1]);
    ck_assert_ptr_nonnull(status_of(&threads[1], KL_STREAMS_ASSIGNMENT_DELAYED));
    pass_ms(1);
    converge_threads(threads, 2);
    ck_assert_uint_ne(threads[_i].assigned.active & 0x80000U, 0);
}
END_TEST

START_TEST(endpoints_are_sent_exactly_when_they_change)
{
    struct thread threads[] = { { .id = "one", .host = "x", .process = "x" },
                                { .id = "two", .host = "x", .process = "x" },
                                { .id = "three", .host = "y" } };
    const struct kl_streams_group_heartbeat_response_host_array *hosts =
        &threads[0].call.response.partitions_by_user_endpoint;
    converge_threads(threads, 3);
    fail_over();
    acknowledge_tasks(&threads[0]);
    ck_assert(hosts->is_null);
    threads[0].endpoint_epoch = -1;
    acknowledge_tasks(&threads[0]);
    ck_assert_uint_eq(hosts->count, 2);

    ck_assert_error(thread_leave(&threads[2], -1), NONE);
    acknowledge_tasks(&threads[1]);
    fail_over();
    acknowledge_tasks(&threads[0]);
    ck_assert_uint_eq(hosts->count, 1);
    ck_assert_uint_eq(hosts->items[0].active_partitions.count, 2);
    ck_assert_uint_eq(hosts->items[0].active_partitions.items[1].partitions.count, 4);
}
END_TEST

START_TEST(a_member_with_a_stale_topology_is_told_no_topic)
{
    struct thread one = { .id = "one", .host = "x", .topology = parse_topology("a,+secret") };
    struct thread stale = { .id = "stale", .topology = parse_topology("b"), .endpoint_epoch = -1 };
    one.topology->epoch = 1;
    acknowledge_tasks(&one);
    acknowledge_tasks(&stale);
    ck_assert_ptr_nonnull(status_of(&stale, KL_STREAMS_STALE_TOPOLOGY));
    ck_assert_uint_eq(stale.call.response.status.count, 1);
    ck_assert_uint_eq(stale.call.missing_topics.count, 0);
    ck_assert(stale.call.response.partitions_by_user_endpoint.is_null);
}
END_TEST

START_TEST(a_transaction_may_commit_with_an_old_epoch_only_for_a_task_that_stayed)
{
    struct thread threads[] = { { .id = "one" }, { .id = "two" } };
    converge_threads(threads, 1);
    const int32_t old_epoch = threads[0].epoch;
    converge_threads(threads, 2);
    ck_assert_error(thread_leave(&threads[1], -1), NONE);
    converge_threads(threads, 1);
    fail_over();
    ck_assert_error(COMMIT(.member = "one", .generation = old_epoch, .partition = 3,
                           .producer_id = 7, .version = 5),
                    ILLEGAL_GENERATION);
    ck_assert_error(COMMIT(.member = "one", .generation = old_epoch, .offset = 9, .producer_id = 7,
                           .version = 5),
                    NONE);
    end_transaction(7, true);
    ck_assert_int_eq(committed("a", 0), 9);
}
END_TEST

START_TEST(offsets_expire_only_after_the_application_has_stopped)
{
    configure_streams("offsets.retention.minutes=10\noffsets.retention.check.interval.ms=1000");
    struct thread one = { .id = "one" };
    converge_threads(&one, 1);
    ck_assert_error(COMMIT(.member = "one", .generation = one.epoch, .offset = 5), NONE);
    for (int i = 0; i < 100; i++) {
        pass_ms(30000);
        acknowledge_tasks(&one);
    }
    ck_assert_error(thread_leave(&one, -1), NONE);
    pass_ms(590000);
    ck_assert_int_eq(committed("a", 0), 5);
    pass_ms(20000);
    ck_assert_int_eq(committed("a", 0), -1);
    ck_assert_int_eq(fixture.leader->memory.used_bytes, 0);
}
END_TEST

UNIT_CASE(streams, tc)
{
    tcase_add_checked_fixture(tc, streams_fixture_start, fixture_stop);
    tcase_add_loop_test(tc, internal_topics_are_sized_from_their_sources, 0, KL_COUNT_OF(sizings));
    tcase_add_loop_test(tc, an_invalid_topology_is_refused_and_leaves_no_group, 0,
                        KL_COUNT_OF(invalid_topologies));
    tcase_add_test(tc, bad_indexes_repeated_ids_and_oversized_topologies_are_refused);
    tcase_add_test(tc, tasks_are_withdrawn_when_a_source_outgrows_its_changelog);
    tcase_add_test(tc, a_task_changes_its_role_without_being_closed);
    tcase_add_loop_test(tc, a_task_goes_to_the_process_that_reports_its_state, 0, 2);
    tcase_add_test(tc, endpoints_are_sent_exactly_when_they_change);
    tcase_add_test(tc, a_member_with_a_stale_topology_is_told_no_topic);
    tcase_add_test(tc, a_transaction_may_commit_with_an_old_epoch_only_for_a_task_that_stayed);
    tcase_add_test(tc, offsets_expire_only_after_the_application_has_stopped);
}
