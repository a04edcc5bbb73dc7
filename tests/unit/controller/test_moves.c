/* Tests how the controller carries out a plan, where that depends on time or on a failover. */
#include "fixture.h"
#include "klamm/metadata/balancer.h"
#include "klamm/protocol/messages/balancer.h"
#include "klamm/protocol/messages/report_load.h"

#define ALL "1234"
#define MOVE_TIMEOUT_MS 600000

static void set_up(void)
{
    fixture_open_cluster("", "aaaa");
    for (int32_t id = 1; id <= 4; id++) {
        fixture.brokers[id].has_balancer = true;
        fixture_fence(id);
        fixture_restart(id, true);
    }
}

/* No broker reports, so the plan is made when the controller has waited long enough. */
static void start_plan(struct kl_plan_moves_request request)
{
    const struct kl_plan_moves_response *asked =
        fixture_submit_and_commit(&kl_decide_plan_moves, &request);
    ck_assert_error(asked->error_code, NONE);
    fixture_advance_clock(20000, ALL);
    const struct kl_start_moves_response *started = fixture_submit_and_commit(
        &kl_decide_start_moves, &(struct kl_start_moves_request){ asked->plan_id, -1, -1 });
    ck_assert_error(started->error_code, NONE);
    fixture_advance_clock(100, ALL);
}

static void start_move(struct kl_i32_array replicas)
{
    struct kl_plan_moves_request_assignment assignment = { KL_STR("t"), 0, replicas };
    start_plan((struct kl_plan_moves_request){ .kind = KL_PLAN_REASSIGN,
                                               .assignments = { &assignment, 1 } });
}

static const struct kl_describe_moves_response *status(void)
{
    return fixture_submit_and_commit(&kl_decide_describe_moves,
                                     &kl_describe_moves_request_defaults);
}

static void cancel(void)
{
    const struct kl_cancel_moves_response *response =
        fixture_submit_and_commit(&kl_decide_cancel_moves, &kl_cancel_moves_request_defaults);
    ck_assert_error(response->error_code, NONE);
}

/* Reports on the first partitions of "t". */
static void report(int32_t id, struct kl_report_load_request_replica *replicas, size_t count,
                   int64_t free_bytes)
{
    struct kl_report_load_request_directory directory = { .free_bytes = free_bytes };
    for (size_t i = 0; i < count; i++) {
        replicas[i].topic_id = kl_image_topic(fixture_live_image(), KL_STR("t"))->id;
        replicas[i].partition_index = (int32_t)i;
    }
    const struct kl_report_load_response *response = fixture_submit_and_commit(
        &kl_decide_report_load, &(struct kl_report_load_request){
                                    .broker_id = id,
                                    .broker_epoch = fixture.brokers[id].epoch,
                                    .directories = { &directory, 1 },
                                    .replicas = { replicas, count },
                                });
    ck_assert_error(response->error_code, NONE);
}

static void report_copy(int32_t id, int64_t lag_records, int64_t lag_bytes, int64_t free_bytes)
{
    struct kl_report_load_request_replica replica = kl_report_load_request_replica_defaults;
    replica.lag_records = lag_records;
    replica.lag_bytes = lag_bytes;
    report(id, &replica, 1, free_bytes);
}

START_TEST(a_copy_may_take_any_time_while_its_lag_falls)
{
    fixture_create_on(IDS(1), "");
    start_move(IDS(2));
    report_copy(2, 0, 0, 100);
    for (int64_t lag_records = 1000; lag_records > 997; lag_records--) {
        report_copy(2, lag_records, 0, 100);
        fixture_advance_clock(MOVE_TIMEOUT_MS - 5000, ALL);
        ck_assert_int_eq(status()->state, KL_PLAN_RUNNING);
    }
    report_copy(2, 2000, 0, 100);
    fixture_advance_clock(10000, ALL);
    ck_assert_int_eq(status()->state, KL_PLAN_FAILED);
    ck_assert_str_eq(fixture_state(), "leader=1 isr=1");
}
END_TEST

START_TEST(a_copy_that_begins_again_after_a_restart_is_measured_anew)
{
    fixture_create_on(IDS(1), "");
    start_move(IDS(2));
    report_copy(2, 10, 0, 100);
    fixture_fence(2);
    fixture_restart(2, false);
    for (int64_t lag_records = 1000; lag_records > 997; lag_records--) {
        report_copy(2, lag_records, 0, 100);
        fixture_advance_clock(MOVE_TIMEOUT_MS - 5000, ALL);
        ck_assert_int_eq(status()->state, KL_PLAN_RUNNING);
    }
}
END_TEST

START_TEST(a_copy_between_directories_may_wait_for_one_that_advances)
{
    fixture_create(fixture_topic("t", 2, 1, ""));
    struct kl_plan_moves_request_assignment assignments[] = {
        { KL_STR("t"), 0, IDS(1, 2) },
        { KL_STR("t"), 1, IDS(1, 2) },
    };
    start_plan((struct kl_plan_moves_request){ .kind = KL_PLAN_REASSIGN,
                                               .assignments = { assignments, 2 } });
    struct kl_report_load_request_replica replicas[2] = { 0 };
    for (replicas[1].dir_copied_bytes = 1; replicas[1].dir_copied_bytes < 4;
         replicas[1].dir_copied_bytes++) {
        report(1, replicas, 2, 100);
        fixture_advance_clock(MOVE_TIMEOUT_MS - 5000, ALL);
        ck_assert_uint_eq(status()->running.count, 2);
    }
    replicas[1].dir_copied_bytes--;
    report(1, replicas, 2, 100);
    fixture_advance_clock(10000, ALL);
    ck_assert_int_eq(status()->failed_moves, 2);
}
END_TEST

START_TEST(a_copy_from_a_broker_that_does_not_report_stops_if_it_cannot_fit)
{
    fixture_create_on(IDS(1), "");
    start_move(IDS(2));
    report_copy(2, 10, 100, 100);
    fixture_advance_clock(2000, ALL);
    ck_assert_int_eq(status()->state, KL_PLAN_RUNNING);
    report_copy(2, 10, 101, 100);
    fixture_advance_clock(2000, ALL);
    ck_assert_text(status()->failures.items[0], "t-0: broker 2 has no room for it");
}
END_TEST

START_TEST(a_cancel_restores_the_order_of_the_old_replicas)
{
    fixture_create_on(IDS(1, 2), "min.insync.replicas=2");
    start_move(IDS(3, 4, 2));
    ck_assert_error(fixture_set_isr(IDS(1, 2, 3)), NONE);
    cancel();
    ck_assert_str_eq(fixture_state(), "leader=1 isr=1,2");
    ck_assert(kl_broker_ids_equal(fixture_partition()->replicas, kl_broker_ids_of(IDS(1, 2))));
}
END_TEST

START_TEST(a_cancel_keeps_a_new_replica_that_the_partition_needs)
{
    fixture_create_on(IDS(1, 2), "min.insync.replicas=2");
    start_move(IDS(3, 4));
    ck_assert_error(fixture_set_isr(IDS(1, 2, 3)), NONE);
    fixture_fence(2);
    if (_i == 1) {
        fixture_fence(1);
        fixture_fence(3);
    }
    cancel();
    ck_assert(kl_broker_ids_contain(fixture_partition()->adding, 3));
    ck_assert_uint_eq(status()->failures.count, 1);
}
END_TEST

START_TEST(a_cancel_keeps_a_new_replica_that_the_minimum_of_racks_needs)
{
    fixture.brokers[1].rack = "b";
    fixture_fence(1);
    fixture_restart(1, true);
    fixture_create_on(IDS(1, 2), "min.insync.replicas=1 klamm.min.insync.racks=2");
    start_move(IDS(1, 3, 4));
    ck_assert_error(fixture_set_isr(IDS(1, 2, 3)), NONE);
    fixture_fence(2);
    cancel();
    ck_assert(kl_broker_ids_contain(fixture_partition()->isr, 3));
    ck_assert_uint_eq(status()->failures.count, 1);
}
END_TEST

START_TEST(a_later_reassignment_to_the_same_replicas_is_not_undone_as_the_moves_own)
{
    fixture_create_on(IDS(1), "");
    start_move(IDS(2));
    /* The clock stands still, so the balancer sees none of the states in between. */
    ck_assert_error(fixture_reassign(IDS(3)), NONE);
    ck_assert_error(fixture_set_isr(IDS(1, 3)), NEW_LEADER_ELECTED);
    ck_assert_error(fixture_reassign(IDS(2)), NONE);
    cancel();
    ck_assert_int_eq(fixture_partition()->leader, 3);
    ck_assert(kl_broker_ids_equal(fixture_partition()->replicas, kl_broker_ids_of(IDS(2, 3))));
}
END_TEST

/* The partitions of "t" that are not yet on broker 2 alone. Completes their reassignments. */
static size_t complete_reassignments(void)
{
    size_t unmoved = 0;
    const struct kl_image *image = kl_image_retain(fixture_live_image());
    const struct kl_topic_image *topic = kl_image_topic(image, KL_STR("t"));
    KL_TREE_EACH(struct kl_partition_image, partition, &topic->partitions) {
        unmoved += !kl_broker_ids_equal(partition->replicas, kl_broker_ids_of(IDS(2)));
        if (kl_partition_image_is_reassigning(partition)) {
            const struct kl_alter_partition_request request =
                fixture_isr_request(topic, partition, IDS(partition->leader, 2));
            fixture_submit(&kl_decide_alter_partition, &request);
        }
    }
    kl_image_release(image);
    return unmoved;
}

START_TEST(a_long_plan_ends_exactly_once_through_many_failovers_and_leaves_one_record)
{
    enum {
        COUNT = 400
    };
    struct kl_rng rng = unit_rng();
    fixture_create(fixture_topic("t", COUNT, 1, ""));
    struct kl_plan_moves_request request = { .kind = KL_PLAN_REASSIGN };
    for (int32_t index = 0; index < COUNT; index++) {
        static const int32_t target[] = { 2 };
        *kl_plan_moves_request_assignment_push(&fixture.arena, &request.assignments) =
            (struct kl_plan_moves_request_assignment){ KL_STR("t"), index,
                                                       kl_i32_array_of(target, 1) };
    }
    const size_t move_count = complete_reassignments();
    start_plan(request);
    ck_assert_uint_gt(
        kl_image_balancer_state(fixture_live_image(), KL_BALANCER_QUEUE)->entries.count, 2);

    while (complete_reassignments() > 0) {
        ck_assert_uint_le(fixture_live_image()->partition_counts.reassigning, 4);
        /* A step of the plan, of which a failover may lose any number of batches. */
        fixture.now_ms += 100;
        kl_controller_core_run(fixture.core);
        if (kl_rng_below(&rng, 3) == 0) {
            fixture_commit_some(kl_rng_below(&rng, fixture.uncommitted.count + 1));
            fixture_lose_leadership();
            fixture_elect();
        }
        fixture_commit();
        fixture_advance_clock(600, ALL);
    }
    fixture_advance_clock(1000, ALL);
    ck_assert_int_eq(status()->state, KL_PLAN_DONE);
    ck_assert_int_eq(status()->done_moves, (int32_t)move_count);
    ck_assert_ptr_null(kl_image_balancer_state(fixture_committed_image(), KL_BALANCER_QUEUE));
    ck_assert_ptr_null(kl_image_balancer_state(fixture_committed_image(), KL_BALANCER_RUNNING));
}
END_TEST

UNIT_CASE(moves, tc)
{
    tcase_add_checked_fixture(tc, set_up, fixture_close);
    tcase_add_test(tc, a_copy_may_take_any_time_while_its_lag_falls);
    tcase_add_test(tc, a_copy_that_begins_again_after_a_restart_is_measured_anew);
    tcase_add_test(tc, a_copy_between_directories_may_wait_for_one_that_advances);
    tcase_add_test(tc, a_copy_from_a_broker_that_does_not_report_stops_if_it_cannot_fit);
    tcase_add_test(tc, a_cancel_restores_the_order_of_the_old_replicas);
    tcase_add_loop_test(tc, a_cancel_keeps_a_new_replica_that_the_partition_needs, 0, 2);
    tcase_add_test(tc, a_cancel_keeps_a_new_replica_that_the_minimum_of_racks_needs);
    tcase_add_test(tc, a_later_reassignment_to_the_same_replicas_is_not_undone_as_the_moves_own);
    tcase_add_test(tc, a_long_plan_ends_exactly_once_through_many_failovers_and_leaves_one_record);
}
