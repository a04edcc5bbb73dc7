#include "fixture.h"
#include "klamm/base/clock.h"
#include "klamm/coordinator/marker.h"

START_TEST(no_answer_shows_what_is_not_committed)
{
    rig_lead();
    struct call write = { .amount = 5 };
    struct call read = { 0 };
    rig_submit(&write);
    rig_submit(&read);
    ck_assert(!write.is_done && !read.is_done);
    rig_commit();
    ck_assert(write.is_done && read.is_done);
    ck_assert_error(read.op.error, NONE);
    ck_assert_int_eq(read.sum, 5);
}
END_TEST

START_TEST(a_fresh_read_waits_for_the_followers_and_goes_with_the_lead)
{
    rig_lead();
    const int64_t now_ns = kl_monotonic_ns();
    struct call early = { .fresh_as_of_ns = now_ns - 1 };
    struct call late = { .fresh_as_of_ns = now_ns };
    rig_submit(&late);
    rig_submit(&early);
    rig_lead();
    ck_assert(!early.is_done && !late.is_done);

    rig.confirmed_ns = now_ns - 1;
    rig_commit();
    ck_assert(early.is_done && !late.is_done);
    ck_assert_error(early.op.error, NONE);

    rig_set_role(_i == 0 ? KL_ROLE_FOLLOWER : KL_ROLE_REMOVED);
    ck_assert(late.is_done);
    ck_assert_error(late.op.error, NOT_COORDINATOR);
}
END_TEST

START_TEST(an_empty_shard_has_no_state_until_it_is_asked)
{
    rig_lead();
    ck_assert_int_eq(rig.states_created, 0);
    ck_assert_int_eq(rig_sum(), 0);
    ck_assert_int_eq(rig.records_read, 0);
}
END_TEST

START_TEST(operations_that_arrive_together_share_a_batch_and_a_large_one_is_split)
{
    rig_lead();
    struct call calls[] = { { .amount = 1 },
                            { .amount = 2 },
                            { .amount = 1, .record_count = 300 } };
    rig_post(&calls[0]);
    rig_submit(&calls[1]);
    ck_assert_uint_eq(rig.batch_count, 1);
    rig_submit(&calls[2]);
    ck_assert_uint_gt(rig.batch_count, 3);
    rig_commit();
    rig_set_role(KL_ROLE_FOLLOWER);
    rig_lead();
    ck_assert_int_eq(rig_sum(), 303);
}
END_TEST

START_TEST(a_follower_replays_what_is_committed_and_a_takeover_reads_only_the_rest)
{
    rig_replicate(1);
    rig_replicate(2);
    rig_commit();
    rig_replicate(4);
    RIG_AWAIT(rig.records_read == 2);
    struct call early = { 0 };
    rig_submit(&early);
    ck_assert_error(early.op.error, NOT_COORDINATOR);
    ck_assert_int_eq(rig.records_read, 2);

    rig_lead();
    ck_assert_int_eq(rig.activations, 0);
    struct call patient = { 0 };
    rig_submit(&patient);
    ck_assert(!patient.is_done);
    rig_commit();
    ck_assert_error(patient.op.error, NONE);
    ck_assert_int_eq(patient.sum, 7);
    ck_assert_int_eq(rig.records_read, 3);
    ck_assert_int_eq(rig.activations, 1);
}
END_TEST

START_TEST(a_load_that_drags_on_sends_clients_away)
{
    rig_replicate(1);
    rig_lead();
    struct call calls[2] = { 0 };
    rig_submit(&calls[0]);
    RIG_AWAIT(calls[0].is_done);
    ck_assert_error(calls[0].op.error, COORDINATOR_LOAD_IN_PROGRESS);
    rig_submit(&calls[1]);
    ck_assert_error(calls[1].op.error, COORDINATOR_LOAD_IN_PROGRESS);
    rig_commit();
    ck_assert_int_eq(rig_sum(), 1);
}
END_TEST

START_TEST(a_leader_serves_only_with_the_image_that_made_it_one)
{
    rig_set_role(KL_ROLE_LEADER);
    struct call call = { 0 };
    rig_submit(&call);
    ck_assert(!call.is_done);
    rig_publish();
    ck_assert(call.is_done);
    ck_assert_int_eq(rig.topic_changes, 0);
    rig_publish();
    ck_assert_int_eq(rig.topic_changes, 1);
}
END_TEST

START_TEST(losing_the_partition_fails_everything_that_waits)
{
    static const enum kl_partition_role roles[] = { KL_ROLE_FOLLOWER, KL_ROLE_OFFLINE,
                                                    KL_ROLE_REMOVED };
    rig_lead();
    struct call calls[] = { { .waits = true, .delay_ms = 3600000 },
                            { .amount = 1 },
                            { .amount = 0 } };
    rig_submit(&calls[0]);
    rig_submit(&calls[1]);
    rig_set_role(roles[_i]);
    rig_submit(&calls[2]);
    for (size_t i = 0; i < KL_COUNT_OF(calls); i++) {
        ck_assert_error(calls[i].op.error, NOT_COORDINATOR);
    }
}
END_TEST

START_TEST(a_new_epoch_alone_disturbs_nobody)
{
    rig_lead();
    struct call call = { .amount = 1 };
    rig_submit(&call);
    rig_lead();
    rig_commit();
    ck_assert(call.is_done);
    ck_assert_error(call.op.error, NONE);
    ck_assert_int_eq(rig.states_created, 1);

    /* Unless another leader has written in between. */
    rig_replicate(2);
    rig_lead();
    rig_commit();
    ck_assert_int_eq(rig_sum(), 3);
}
END_TEST

START_TEST(the_machine_hears_of_a_new_epoch_without_being_asked)
{
    rig_replicate(1);
    rig_commit();
    rig_lead();
    ck_assert_int_eq(rig.activations, 1);
    rig_set_role(KL_ROLE_LEADER);
    ck_assert_int_eq(rig.activations, 2);
    ck_assert_int_eq(rig.states_created, 1);
}
END_TEST

START_TEST(after_a_failed_write_the_log_decides)
{
    const bool survives = _i;
    rig_lead();
    struct call call = { .amount = 5 };
    rig_submit(&call);
    rig_fail_writes(survives ? KL_WIRE_REQUEST_TIMED_OUT : KL_WIRE_KAFKA_STORAGE_ERROR);
    ck_assert_int_eq(call.op.error,
                     survives ? KL_WIRE_COORDINATOR_NOT_AVAILABLE : KL_WIRE_NOT_COORDINATOR);
    if (!survives) {
        rig_truncate(0);
    }
    rig_commit();
    ck_assert_int_eq(rig_sum(), survives ? 5 : 0);
}
END_TEST

START_TEST(a_record_from_another_writer_is_not_overlooked)
{
    rig_lead();
    rig_sum();
    rig_replicate(2);
    struct call call = { .amount = 5 };
    rig_submit(&call);
    rig_commit();
    ck_assert_error(call.op.error, COORDINATOR_NOT_AVAILABLE);
    ck_assert_int_eq(rig_sum(), 2);
}
END_TEST

START_TEST(a_truncation_below_what_was_replayed_starts_over)
{
    rig_replicate(1);
    rig_replicate(2);
    rig_commit();
    RIG_AWAIT(rig.records_read == 2);
    rig_settle();
    rig_truncate(1);
    rig_replicate(4);
    rig_commit();
    rig_lead();
    ck_assert_int_eq(rig_sum(), 5);
}
END_TEST

START_TEST(a_shard_that_is_cut_off_refuses_even_reads)
{
    rig_lead();
    ck_assert_int_eq(rig_sum(), 0);
    rig.partition.accepts_writes = false;
    rig.partition.is_cut_off = true;
    struct call read = { 0 };
    rig_submit(&read);
    ck_assert_error(read.op.error, NOT_COORDINATOR);

    rig.partition.accepts_writes = true;
    rig.partition.is_cut_off = false;
    ck_assert_int_eq(rig_sum(), 0);
    ck_assert_int_eq(rig.activations, 1);
}
END_TEST

START_TEST(without_enough_replicas_reads_go_on_and_sessions_restart_afterwards)
{
    rig_lead();
    struct call alarmed = { .amount = 1, .waits = true, .delay_ms = 100 };
    rig_post(&alarmed);
    RIG_AWAIT(rig.states_created == 1);
    rig.partition.accepts_writes = false;
    struct call write = { .amount = 2 };
    rig_submit(&write);
    ck_assert_error(write.op.error, COORDINATOR_NOT_AVAILABLE);
    for (int i = 0; i < 20; i++) {
        rig_step();
    }
    ck_assert_int_eq(rig_sum(), 0);

    rig.partition.accepts_writes = true;
    RIG_AWAIT(rig.batch_count == 1);
    rig_commit();
    ck_assert_int_eq(alarmed.sum, 1);
    ck_assert_int_eq(rig.activations, 1);
    ck_assert_int_eq(rig.states_created, 1);
}
END_TEST

START_TEST(a_log_that_cannot_be_replayed_is_never_served_in_part)
{
    rig_replicate(1);
    rig_replicate(POISON);
    rig_commit();
    rig_lead();
    struct call call = { 0 };
    rig_submit(&call);
    ck_assert_error(call.op.error, COORDINATOR_NOT_AVAILABLE);

    rig_set_role(KL_ROLE_FOLLOWER);
    rig_truncate(1);
    rig_lead();
    ck_assert_int_eq(rig_sum(), 1);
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
    kl_coordinator_write_marker(rig.coordinator, 0, &marker, version, on_marked, result);
    rig_settle();
}

START_TEST(transactions_and_their_markers_reach_the_machine_live_and_on_replay)
{
    rig_lead();
    struct call calls[] = { { .amount = 1, .producer_id = 9 }, { .amount = 2, .producer_id = 9 } };
    enum kl_wire_error results[2];
    for (size_t i = 0; i < 2; i++) {
        rig_submit(&calls[i]);
        mark(&results[i], (struct kl_marker){ .is_commit = i == 1 }, 0);
    }
    rig_commit();
    ck_assert_error(results[1], NONE);
    ck_assert_int_eq(rig_sum(), 2);
    rig_set_role(KL_ROLE_FOLLOWER);
    mark(&results[0], (struct kl_marker){ 0 }, 0);
    ck_assert_error(results[0], NOT_LEADER_OR_FOLLOWER);
    rig_lead();
    ck_assert_int_eq(rig_sum(), 2);
}
END_TEST

START_TEST(a_marker_that_the_log_would_refuse_never_reaches_the_machine)
{
    rig_lead();
    rig.defers_appends = true;
    struct call call = { .amount = 1, .producer_id = 9 };
    rig_submit(&call);
    enum kl_wire_error result;
    mark(&result, (struct kl_marker){ .producer_epoch = 3, .coordinator_epoch = 5 }, 2);

    rig.marker_refusal = KL_WIRE_INVALID_PRODUCER_EPOCH;
    rig_finish_appends();
    rig_commit();
    ck_assert_error(result, INVALID_PRODUCER_EPOCH);
    rig.marker_refusal = KL_WIRE_TRANSACTION_COORDINATOR_FENCED;
    mark(&result, (struct kl_marker){ .producer_epoch = 3, .coordinator_epoch = 4 }, 1);
    ck_assert_error(result, TRANSACTION_COORDINATOR_FENCED);
    ck_assert_uint_eq(rig.batch_count, 1);
    ck_assert_int_eq(rig.states_created, 1);
}
END_TEST

UNIT_CASE(runtime, tc)
{
    tcase_add_checked_fixture(tc, rig_start, rig_stop);
    tcase_add_test(tc, no_answer_shows_what_is_not_committed);
    tcase_add_loop_test(tc, a_fresh_read_waits_for_the_followers_and_goes_with_the_lead, 0, 2);
    tcase_add_test(tc, an_empty_shard_has_no_state_until_it_is_asked);
    tcase_add_test(tc, operations_that_arrive_together_share_a_batch_and_a_large_one_is_split);
    tcase_add_test(tc, a_follower_replays_what_is_committed_and_a_takeover_reads_only_the_rest);
    tcase_add_test(tc, a_load_that_drags_on_sends_clients_away);
    tcase_add_test(tc, a_leader_serves_only_with_the_image_that_made_it_one);
    tcase_add_loop_test(tc, losing_the_partition_fails_everything_that_waits, 0, 3);
    tcase_add_test(tc, a_new_epoch_alone_disturbs_nobody);
    tcase_add_test(tc, the_machine_hears_of_a_new_epoch_without_being_asked);
    tcase_add_loop_test(tc, after_a_failed_write_the_log_decides, 0, 2);
    tcase_add_test(tc, a_record_from_another_writer_is_not_overlooked);
    tcase_add_test(tc, a_truncation_below_what_was_replayed_starts_over);
    tcase_add_test(tc, a_shard_that_is_cut_off_refuses_even_reads);
    tcase_add_test(tc, without_enough_replicas_reads_go_on_and_sessions_restart_afterwards);
    tcase_add_test(tc, a_log_that_cannot_be_replayed_is_never_served_in_part);
    tcase_add_test(tc, transactions_and_their_markers_reach_the_machine_live_and_on_replay);
    tcase_add_test(tc, a_marker_that_the_log_would_refuse_never_reaches_the_machine);
}
