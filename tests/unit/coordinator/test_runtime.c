/* Tests how the coordinator runtime loads shards, runs operations and commits writes. */
#include "fakes.h"
#include "klamm/base/clock.h"
#include "klamm/coordinator/marker.h"

START_TEST(no_response_shows_uncommitted_state)
{
    fixture_lead();
    struct call write = { .amount = 5 };
    struct call read = { 0 };
    fixture_submit(&write);
    fixture_submit(&read);
    ck_assert(!write.is_done && !read.is_done);
    fixture_commit();
    ck_assert(write.is_done && read.is_done);
    ck_assert_error(read.op.error, NONE);
    ck_assert_int_eq(read.sum, 5);
}
END_TEST

START_TEST(reads_are_answered_after_writes_complete_out_of_order)
{
    fixture_lead();
    struct call calls[] = { { .amount = 1 }, { .amount = 2 } };
    fixture_submit(&calls[0]);
    fixture_submit(&calls[1]);
    ck_assert_uint_eq(fakes.writes.count, 2);
    const struct write first = fakes.writes.items[0];
    fakes.writes.items[0] = fakes.writes.items[1];
    fakes.writes.items[1] = first;
    fixture_commit();

    struct call read = { 0 };
    fixture_submit(&read);
    ck_assert(calls[0].is_done && calls[1].is_done && read.is_done);
    ck_assert_int_eq(read.sum, 3);
}
END_TEST

START_TEST(a_fresh_read_waits_for_the_followers_and_fails_if_leadership_is_lost)
{
    fixture_lead();
    const int64_t now_ns = kl_monotonic_ns();
    struct call early = { .fresh_as_of_ns = now_ns - 1 };
    struct call late = { .fresh_as_of_ns = now_ns };
    fixture_submit(&late);
    fixture_submit(&early);
    fixture_lead();
    ck_assert(!early.is_done && !late.is_done);

    fixture.confirmed_ns = now_ns - 1;
    fixture_commit();
    ck_assert(early.is_done && !late.is_done);
    ck_assert_error(early.op.error, NONE);

    fixture_set_role(_i == 0 ? KL_ROLE_FOLLOWER : KL_ROLE_REMOVED);
    ck_assert(late.is_done);
    ck_assert_error(late.op.error, NOT_COORDINATOR);
}
END_TEST

START_TEST(an_empty_shard_has_no_state_until_it_is_asked)
{
    fixture_lead();
    ck_assert_int_eq(fixture.states_created, 0);
    ck_assert_int_eq(fixture_sum(), 0);
    ck_assert_int_eq(fixture.records_read, 0);
}
END_TEST

START_TEST(operations_that_arrive_together_share_a_batch_and_a_large_one_is_split)
{
    fixture_lead();
    struct call calls[] = { { .amount = 1 },
                            { .amount = 2 },
                            { .amount = 1, .record_count = 300 } };
    fixture_post(&calls[0]);
    fixture_submit(&calls[1]);
    ck_assert_uint_eq(fixture.batch_count, 1);
    fixture_submit(&calls[2]);
    ck_assert_uint_gt(fixture.batch_count, 3);
    fixture_commit();
    fixture_set_role(KL_ROLE_FOLLOWER);
    fixture_lead();
    ck_assert_int_eq(fixture_sum(), 303);
}
END_TEST

START_TEST(a_follower_replays_what_is_committed_and_a_takeover_reads_only_the_rest)
{
    fixture_replicate(1);
    fixture_replicate(2);
    fixture_commit();
    fixture_replicate(4);
    FIXTURE_AWAIT(fixture.records_read == 2);
    struct call early = { 0 };
    fixture_submit(&early);
    ck_assert_error(early.op.error, NOT_COORDINATOR);
    ck_assert_int_eq(fixture.records_read, 2);

    fixture_lead();
    ck_assert_int_eq(fixture.activations, 0);
    struct call patient = { 0 };
    fixture_submit(&patient);
    ck_assert(!patient.is_done);
    fixture_commit();
    ck_assert_error(patient.op.error, NONE);
    ck_assert_int_eq(patient.sum, 7);
    ck_assert_int_eq(fixture.records_read, 3);
    ck_assert_int_eq(fixture.activations, 1);
}
END_TEST

START_TEST(a_slow_load_answers_coordinator_load_in_progress)
{
    fixture_replicate(1);
    fixture_lead();
    struct call calls[2] = { 0 };
    fixture_submit(&calls[0]);
    FIXTURE_AWAIT(calls[0].is_done);
    ck_assert_error(calls[0].op.error, COORDINATOR_LOAD_IN_PROGRESS);
    fixture_submit(&calls[1]);
    ck_assert_error(calls[1].op.error, COORDINATOR_LOAD_IN_PROGRESS);
    fixture_commit();
    ck_assert_int_eq(fixture_sum(), 1);
}
END_TEST

START_TEST(a_leader_serves_only_once_the_image_shows_its_epoch)
{
    fixture_set_role(KL_ROLE_LEADER);
    struct call call = { 0 };
    fixture_submit(&call);
    ck_assert(!call.is_done);
    fixture_publish();
    ck_assert(call.is_done);
    ck_assert_int_eq(fixture.topic_changes, 0);
    fixture_publish();
    ck_assert_int_eq(fixture.topic_changes, 1);
}
END_TEST

START_TEST(losing_the_partition_fails_everything_that_waits)
{
    static const enum kl_partition_role roles[] = { KL_ROLE_FOLLOWER, KL_ROLE_OFFLINE,
                                                    KL_ROLE_REMOVED };
    fixture_lead();
    struct call calls[] = { { .waits = true, .delay_ms = 3600000 },
                            { .amount = 1 },
                            { .amount = 0 } };
    fixture_submit(&calls[0]);
    fixture_submit(&calls[1]);
    fixture_set_role(roles[_i]);
    fixture_submit(&calls[2]);
    for (size_t i = 0; i < KL_COUNT_OF(calls); i++) {
        ck_assert_error(calls[i].op.error, NOT_COORDINATOR);
    }
}
END_TEST

START_TEST(a_new_leader_epoch_alone_fails_no_operation)
{
    fixture_lead();
    struct call call = { .amount = 1 };
    fixture_submit(&call);
    fixture_lead();
    fixture_commit();
    ck_assert(call.is_done);
    ck_assert_error(call.op.error, NONE);
    ck_assert_int_eq(fixture.states_created, 1);

    /* A new epoch does fail operations if another leader has written in between. */
    fixture_replicate(2);
    fixture_lead();
    fixture_commit();
    ck_assert_int_eq(fixture_sum(), 3);
}
END_TEST

START_TEST(a_new_leader_epoch_activates_the_machine_without_a_request)
{
    fixture_replicate(1);
    fixture_commit();
    fixture_lead();
    ck_assert_int_eq(fixture.activations, 1);
    fixture_set_role(KL_ROLE_LEADER);
    ck_assert_int_eq(fixture.activations, 2);
    ck_assert_int_eq(fixture.states_created, 1);
}
END_TEST

START_TEST(a_failed_write_reloads_the_state_from_the_log)
{
    const bool survives = _i;
    fixture_lead();
    struct call call = { .amount = 5 };
    fixture_submit(&call);
    fixture_fail_writes(survives ? KL_WIRE_REQUEST_TIMED_OUT : KL_WIRE_KAFKA_STORAGE_ERROR);
    ck_assert_int_eq(call.op.error,
                     survives ? KL_WIRE_COORDINATOR_NOT_AVAILABLE : KL_WIRE_NOT_COORDINATOR);
    if (!survives) {
        fixture_truncate(0);
    }
    fixture_commit();
    ck_assert_int_eq(fixture_sum(), survives ? 5 : 0);
}
END_TEST

START_TEST(a_record_from_another_writer_is_not_overlooked)
{
    fixture_lead();
    fixture_sum();
    fixture_replicate(2);
    struct call call = { .amount = 5 };
    fixture_submit(&call);
    fixture_commit();
    ck_assert_error(call.op.error, COORDINATOR_NOT_AVAILABLE);
    ck_assert_int_eq(fixture_sum(), 2);
}
END_TEST

START_TEST(a_truncation_below_what_was_replayed_starts_over)
{
    fixture_replicate(1);
    fixture_replicate(2);
    fixture_commit();
    FIXTURE_AWAIT(fixture.records_read == 2);
    fixture_run_until_idle();
    fixture_truncate(1);
    fixture_replicate(4);
    fixture_commit();
    fixture_lead();
    ck_assert_int_eq(fixture_sum(), 5);
}
END_TEST

START_TEST(a_shard_that_is_cut_off_refuses_even_reads)
{
    fixture_lead();
    ck_assert_int_eq(fixture_sum(), 0);
    fixture.partition.accepts_writes = false;
    fixture.partition.is_cut_off = true;
    struct call read = { 0 };
    fixture_submit(&read);
    ck_assert_error(read.op.error, NOT_COORDINATOR);

    fixture.partition.accepts_writes = true;
    fixture.partition.is_cut_off = false;
    ck_assert_int_eq(fixture_sum(), 0);
    ck_assert_int_eq(fixture.activations, 1);
}
END_TEST

START_TEST(without_enough_replicas_reads_go_on_and_sessions_restart_afterwards)
{
    fixture_lead();
    struct call alarmed = { .amount = 1, .waits = true, .delay_ms = 100 };
    fixture_post(&alarmed);
    FIXTURE_AWAIT(fixture.states_created == 1);
    fixture.partition.accepts_writes = false;
    struct call write = { .amount = 2 };
    fixture_submit(&write);
    ck_assert_error(write.op.error, COORDINATOR_NOT_AVAILABLE);
    for (int i = 0; i < 20; i++) {
        fixture_step();
    }
    ck_assert_int_eq(fixture_sum(), 0);

    fixture.partition.accepts_writes = true;
    FIXTURE_AWAIT(fixture.batch_count == 1);
    fixture_commit();
    ck_assert_int_eq(alarmed.sum, 1);
    ck_assert_int_eq(fixture.activations, 1);
    ck_assert_int_eq(fixture.states_created, 1);
}
END_TEST

START_TEST(a_log_that_cannot_be_replayed_is_never_served_in_part)
{
    fixture_replicate(1);
    fixture_replicate(POISON);
    fixture_commit();
    fixture_lead();
    struct call call = { 0 };
    fixture_submit(&call);
    ck_assert_error(call.op.error, COORDINATOR_NOT_AVAILABLE);

    fixture_set_role(KL_ROLE_FOLLOWER);
    fixture_truncate(1);
    fixture_lead();
    ck_assert_int_eq(fixture_sum(), 1);
}
END_TEST

static void on_marked(void *arg, enum kl_wire_error error)
{
    *(enum kl_wire_error *)arg = error;
}

static void mark(enum kl_wire_error *result, struct kl_marker marker, int8_t version)
{
    *result = KL_WIRE_UNKNOWN_SERVER_ERROR;
    marker.producer_id = 9;
    kl_coordinator_write_marker(fixture.coordinator, 0, &marker, version, on_marked, result);
    fixture_run_until_idle();
}

START_TEST(transactions_and_their_markers_reach_the_machine_live_and_on_replay)
{
    fixture_lead();
    struct call calls[] = { { .amount = 1, .producer_id = 9 }, { .amount = 2, .producer_id = 9 } };
    enum kl_wire_error results[2];
    for (size_t i = 0; i < 2; i++) {
        fixture_submit(&calls[i]);
        mark(&results[i], (struct kl_marker){ .is_commit = i == 1 }, 0);
    }
    fixture_commit();
    ck_assert_error(results[1], NONE);
    ck_assert_int_eq(fixture_sum(), 2);
    fixture_set_role(KL_ROLE_FOLLOWER);
    mark(&results[0], (struct kl_marker){ 0 }, 0);
    ck_assert_error(results[0], NOT_LEADER_OR_FOLLOWER);
    fixture_lead();
    ck_assert_int_eq(fixture_sum(), 2);
}
END_TEST

START_TEST(a_marker_that_the_log_would_refuse_never_reaches_the_machine)
{
    fixture_lead();
    fixture.defers_appends = true;
    struct call call = { .amount = 1, .producer_id = 9 };
    fixture_submit(&call);
    enum kl_wire_error result;
    mark(&result, (struct kl_marker){ .producer_epoch = 3, .coordinator_epoch = 5 }, 2);

    fixture.marker_refusal = KL_WIRE_INVALID_PRODUCER_EPOCH;
    fixture_finish_appends();
    fixture_commit();
    ck_assert_error(result, INVALID_PRODUCER_EPOCH);
    fixture.marker_refusal = KL_WIRE_TRANSACTION_COORDINATOR_FENCED;
    mark(&result, (struct kl_marker){ .producer_epoch = 3, .coordinator_epoch = 4 }, 1);
    ck_assert_error(result, TRANSACTION_COORDINATOR_FENCED);
    ck_assert_uint_eq(fixture.batch_count, 1);
    ck_assert_int_eq(fixture.states_created, 1);
}
END_TEST

UNIT_CASE(runtime, tc)
{
    tcase_add_checked_fixture(tc, fixture_start, fixture_stop);
    tcase_add_test(tc, no_response_shows_uncommitted_state);
    tcase_add_test(tc, reads_are_answered_after_writes_complete_out_of_order);
    tcase_add_loop_test(tc, a_fresh_read_waits_for_the_followers_and_fails_if_leadership_is_lost, 0,
                        2);
    tcase_add_test(tc, an_empty_shard_has_no_state_until_it_is_asked);
    tcase_add_test(tc, operations_that_arrive_together_share_a_batch_and_a_large_one_is_split);
    tcase_add_test(tc, a_follower_replays_what_is_committed_and_a_takeover_reads_only_the_rest);
    tcase_add_test(tc, a_slow_load_answers_coordinator_load_in_progress);
    tcase_add_test(tc, a_leader_serves_only_once_the_image_shows_its_epoch);
    tcase_add_loop_test(tc, losing_the_partition_fails_everything_that_waits, 0, 3);
    tcase_add_test(tc, a_new_leader_epoch_alone_fails_no_operation);
    tcase_add_test(tc, a_new_leader_epoch_activates_the_machine_without_a_request);
    tcase_add_loop_test(tc, a_failed_write_reloads_the_state_from_the_log, 0, 2);
    tcase_add_test(tc, a_record_from_another_writer_is_not_overlooked);
    tcase_add_test(tc, a_truncation_below_what_was_replayed_starts_over);
    tcase_add_test(tc, a_shard_that_is_cut_off_refuses_even_reads);
    tcase_add_test(tc, without_enough_replicas_reads_go_on_and_sessions_restart_afterwards);
    tcase_add_test(tc, a_log_that_cannot_be_replayed_is_never_served_in_part);
    tcase_add_test(tc, transactions_and_their_markers_reach_the_machine_live_and_on_replay);
    tcase_add_test(tc, a_marker_that_the_log_would_refuse_never_reaches_the_machine);
}
