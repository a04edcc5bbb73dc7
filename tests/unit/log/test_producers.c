/* Idempotence and transactions on a single partition. */
#include "fixture.h"
#include "klamm/base/clock.h"

static struct fixture fixture;

static void start(void)
{
    fixture_start(&fixture, 6);
}

static void stop(void)
{
    fixture_fini(&fixture);
}

static struct sample from(int64_t producer_id, int16_t epoch, int32_t sequence)
{
    return (
        struct sample){ .producer_id = producer_id, .producer_epoch = epoch, .sequence = sequence };
}

static struct sample in_txn(int64_t producer_id, int16_t epoch, int32_t sequence)
{
    struct sample sample = from(producer_id, epoch, sequence);
    sample.is_transactional = true;
    return sample;
}

/* Round 0 carries on, 1 restarts cleanly, and 2 after a crash. */
static void interrupt(int round)
{
    fixture_settle(&fixture);
    if (round > 0) {
        fixture_restart(&fixture, round == 1);
    }
}

static enum kl_wire_error offer_marker(int16_t epoch, int32_t coordinator_epoch, int16_t version)
{
    struct kl_appended appended;
    const struct kl_marker marker = { 7, epoch, coordinator_epoch, true };
    const enum kl_wire_error forecast = kl_log_check_marker(fixture.log, &marker, (int8_t)version);
    fixture_try_marker(&fixture, marker, version, &appended);
    ck_assert_int_eq(forecast, appended.refusal);
    return appended.refusal;
}

static enum kl_wire_error offer_guarded(struct sample sample, uint64_t guard)
{
    struct kl_appended appended;
    fixture_try_append(
        &fixture, sample,
        (struct kl_append){ .verify_transaction = true, .verification_guard = guard }, &appended);
    return appended.refusal;
}

static uint64_t verify(int16_t epoch, int32_t sequence, bool bumps_epoch)
{
    uint64_t guard;
    const struct kl_verification verification = { 7, epoch, sequence, bumps_epoch };
    ck_assert_int_eq(kl_log_begin_verification(fixture.log, &verification, &guard), KL_WIRE_NONE);
    return guard;
}

START_TEST(each_of_the_last_five_batches_is_recognised)
{
    fixture_fill(&fixture, 1);
    for (int32_t sequence = 0; sequence < 7; sequence++) {
        fixture_append(&fixture, from(7, 0, sequence));
    }
    interrupt(_i);
    for (int32_t sequence = 2; sequence < 7; sequence++) {
        ck_assert_int_eq(fixture_append(&fixture, from(7, 0, sequence)), sequence + 1);
    }
    ck_assert_int_eq(fixture_offer(&fixture, from(7, 0, 1)), KL_WIRE_OUT_OF_ORDER_SEQUENCE_NUMBER);
    ck_assert_int_eq(fixture_offer(&fixture, from(7, 0, 8)), KL_WIRE_OUT_OF_ORDER_SEQUENCE_NUMBER);
    ck_assert_int_eq(fixture_append(&fixture, from(7, 0, 7)), 8);
}
END_TEST

START_TEST(an_unknown_producer_may_start_anywhere_and_sequences_wrap)
{
    fixture_append(&fixture, from(7, 0, INT32_MAX));
    fixture_append(&fixture, from(7, 0, 0));
    struct sample across = from(8, 0, INT32_MAX - 1);
    across.count = 3;
    ck_assert_int_eq(fixture_append(&fixture, across), 2);
    ck_assert_int_eq(fixture_append(&fixture, across), 2);
    ck_assert_int_eq(fixture_append(&fixture, from(8, 0, 1)), 5);
}
END_TEST

START_TEST(a_new_epoch_starts_at_zero_and_fences_the_old)
{
    fixture_append(&fixture, from(7, 1, 0));
    ck_assert_int_eq(fixture_offer(&fixture, from(7, 2, 1)), KL_WIRE_OUT_OF_ORDER_SEQUENCE_NUMBER);
    ck_assert_int_eq(fixture_append(&fixture, from(7, 2, 0)), 1);
    interrupt(_i);
    ck_assert_int_eq(fixture_offer(&fixture, from(7, 1, 0)), KL_WIRE_INVALID_PRODUCER_EPOCH);
}
END_TEST

START_TEST(truncation_restores_earlier_producer_state)
{
    for (int32_t sequence = 0; sequence < 15; sequence++) {
        fixture_append(&fixture, in_txn(7, 0, sequence));
    }
    fixture_end_txn(&fixture, 7, false);
    interrupt(_i);
    ck_assert_ok(kl_log_truncate(fixture.log, 8, NULL));
    fixture_commit(&fixture);
    ck_assert_int_eq(kl_log_offsets(fixture.log).last_stable, 0);
    ck_assert_str_eq(
        fixture_read(&fixture, (struct kl_read_request){ .offset = 7, .list_aborted = true }),
        "7-7");
    ck_assert_int_eq(fixture_append(&fixture, in_txn(7, 0, 4)), 4);
    ck_assert_int_eq(fixture_append(&fixture, in_txn(7, 0, 8)), 8);
    ck_assert_int_eq(kl_log_offsets(fixture.log).end, 9);
}
END_TEST

START_TEST(a_producer_outlives_its_deleted_records_until_it_expires)
{
    fixture_append(&fixture, from(7, 0, 0));
    fixture_append(&fixture, in_txn(8, 0, 0));
    fixture_commit(&fixture);
    ck_assert_ok(kl_log_delete_before(fixture.log, 2, NULL));
    fixture_restart(&fixture, false);
    ck_assert_int_eq(fixture_offer(&fixture, from(7, 0, 5)), KL_WIRE_OUT_OF_ORDER_SEQUENCE_NUMBER);
    ck_assert_int_eq(kl_log_offsets(fixture.log).last_stable, 2);

    /* Its records are years old, but it wrote just now. */
    fixture_append(&fixture, from(7, 0, 1));
    kl_log_manager_maintain(fixture.manager, kl_wall_ms());
    ck_assert_uint_eq(kl_log_stats(fixture.log).producer_count, 2);
    kl_log_manager_maintain(fixture.manager,
                            kl_wall_ms() + 2 * fixture.options.config.producer_id_expiration_ms);
    ck_assert_uint_eq(kl_log_stats(fixture.log).producer_count, 1);
    ck_assert_int_eq(fixture_offer(&fixture, from(7, 0, 5)), KL_WIRE_NONE);
}
END_TEST

static void set_limit(int64_t limit)
{
    fixture.options.config.max_producer_states = limit;
    kl_log_manager_configure(fixture.manager, &fixture.options.config);
}

/* Has new producers write until one is refused, and returns how many were not. */
static int flood(void)
{
    for (int count = 0; count < 1000; count++) {
        const enum kl_wire_error error = fixture_offer(&fixture, from(100 + count, 0, 0));
        if (error != KL_WIRE_NONE) {
            ck_assert_int_eq(error, KL_WIRE_NOT_ENOUGH_REPLICAS);
            return count;
        }
    }
    ck_abort_msg("no producer was refused");
}

START_TEST(at_the_limit_new_producers_wait_and_none_is_forgotten)
{
    set_limit(50);
    ck_assert_int_eq(flood(), 50);
    set_limit(20);
    interrupt(_i);
    for (int i = 0; i < 50; i++) {
        ck_assert_int_eq(fixture_append(&fixture, from(100 + i, 0, 0)), i);
    }
    ck_assert_int_eq(fixture_append(&fixture, from(100, 0, 1)), 50);
    ck_assert_int_eq(fixture_offer(&fixture, from(7, 0, 0)), KL_WIRE_NOT_ENOUGH_REPLICAS);
    uint64_t guard;
    const struct kl_verification verification = { .producer_id = 7 };
    ck_assert_int_eq(kl_log_begin_verification(fixture.log, &verification, &guard),
                     KL_WIRE_NOT_ENOUGH_REPLICAS);
    fixture_end_txn(&fixture, 7, true);
    ck_assert_uint_eq(kl_log_stats(fixture.log).producer_count, 50);

    kl_log_manager_maintain(fixture.manager,
                            kl_wall_ms() + 2 * fixture.options.config.producer_id_expiration_ms);
    ck_assert_int_eq(fixture_offer(&fixture, from(7, 0, 0)), KL_WIRE_NONE);
}
END_TEST

START_TEST(a_flood_leaves_room_on_other_partitions)
{
    set_limit(100);
    ck_assert_int_eq(flood(), 100);
    struct kl_log *flooded = fixture.log;
    fixture.log = fixture_create(&fixture, "second", 0);
    ck_assert_int_eq(flood(), 25);
    struct kl_log *second = fixture.log;
    fixture.log = fixture_create(&fixture, "third", 0);
    ck_assert_int_eq(flood(), 8);
    kl_log_release(second);
    kl_log_release(flooded);
}
END_TEST

/* A producer starts at 0 if it is new, and anywhere if it has expired. */
START_TEST(a_batch_in_flight_does_not_overtake_a_refused_one)
{
    const int32_t first = _i % 2 ? 40 : 0;
    set_limit(50);
    flood();
    for (int i = 0; i < _i / 2 * 100; i++) {
        ck_assert_int_eq(fixture_offer(&fixture, from(1000 + i, 0, 5)),
                         KL_WIRE_NOT_ENOUGH_REPLICAS);
    }
    ck_assert_int_eq(fixture_offer(&fixture, from(7, 0, first)), KL_WIRE_NOT_ENOUGH_REPLICAS);
    set_limit(1000);
    ck_assert_int_eq(fixture_offer(&fixture, from(7, 0, first + 1)), KL_WIRE_NOT_ENOUGH_REPLICAS);
    ck_assert_int_eq(fixture_offer(&fixture, from(7, 0, first + 2)), KL_WIRE_NOT_ENOUGH_REPLICAS);

    /* Retries come in order. While other producers hold the slots, that takes more rounds. */
    enum kl_wire_error error = KL_WIRE_NOT_ENOUGH_REPLICAS;
    for (int round = 0; round < 10 && error != KL_WIRE_NONE; round++) {
        for (int i = 0; i < _i / 2 * 100; i++) {
            fixture_offer(&fixture, from(1000 + i, 0, 5));
        }
        error = fixture_offer(&fixture, from(7, 0, first));
        ck_assert_int_eq(fixture_offer(&fixture, from(7, 0, first + 1)), error);
    }
    ck_assert_int_eq(error, KL_WIRE_NONE);
}
END_TEST

#define HOUR_MS ((int64_t)3600000)

/* Producer 100 + n wrote at offset n, an hour after the one before, and the last one just now.
 * Producer 7 then wrote a very old record. The log learns of them all at once: from its leader in
 * round 0, and from its own batches after a crash in round 1. */
static void learn_history(int round, int hours, int64_t limit)
{
    fixture.config.segment_bytes = KL_MIB;
    fixture.config.segment_ms = INT64_MAX;
    fixture.config.retention_ms = -1;
    kl_log_configure(fixture.log, &fixture.config);
    set_limit(round == 0 ? limit : INT32_MAX);
    for (int n = 0; n <= hours; n++) {
        struct sample sample = from(n < hours ? 100 + n : 7, 0, 0);
        sample.timestamp = n < hours ? kl_wall_ms() - (hours - 1 - n) * HOUR_MS : 1;
        struct kl_buf batch = { 0 };
        sample_write(&batch, sample);
        kl_batch_assign(batch.data, n, 0);
        const struct kl_follower_append copy = { kl_buf_bytes(&batch), -1, true,
                                                 .is_in_isr = round == 1 };
        struct kl_appended appended;
        ck_assert_ok(kl_log_append_as_follower(fixture.log, &copy, &appended, NULL));
        kl_buf_fini(&batch);
    }
    if (round == 1) {
        fixture.options.config.max_producer_states = limit;
        fixture_restart(&fixture, false);
    }
}

START_TEST(replayed_producers_that_expired_long_ago_do_not_fill_the_limit)
{
    learn_history(_i, 1000, 50);
    ck_assert_uint_le(kl_log_stats(fixture.log).producer_count, 100);
    kl_log_manager_maintain(fixture.manager, kl_wall_ms());
    ck_assert_int_eq(fixture_offer(&fixture, from(8, 0, 0)), KL_WIRE_NONE);
    for (int n = 1000 - 23; n < 1000; n++) {
        ck_assert_int_eq(fixture_append(&fixture, from(100 + n, 0, 0)), n);
    }
    ck_assert_int_eq(fixture_append(&fixture, from(7, 0, 0)), 1000);
}
END_TEST

START_TEST(below_the_limit_all_replayed_producers_are_kept)
{
    learn_history(_i, 100, 200);
    kl_log_manager_maintain(fixture.manager, kl_wall_ms());
    ck_assert_uint_eq(kl_log_stats(fixture.log).producer_count, 101);

    set_limit(50);
    kl_log_manager_maintain(fixture.manager, kl_wall_ms());
    ck_assert_int_eq(fixture_offer(&fixture, from(8, 0, 0)), KL_WIRE_NONE);
}
END_TEST

START_TEST(a_restart_does_not_expire_a_producer_of_old_records)
{
    const int64_t expiration_ms = fixture.options.config.producer_id_expiration_ms;
    fixture_append(&fixture, from(7, 0, 0));
    fixture_append(&fixture, from(7, 0, 1));
    fixture_commit(&fixture);
    ck_assert_ok(kl_log_delete_before(fixture.log, 2, NULL));
    interrupt(_i);
    interrupt(_i);
    kl_log_manager_maintain(fixture.manager, kl_wall_ms() + expiration_ms / 2);
    struct kl_producer_info info;
    ck_assert(kl_log_find_producer(fixture.log, 7, &info));
    ck_assert_int_eq(info.last_timestamp, FIXTURE_TIME);
    ck_assert_int_eq(info.last_sequence, 1);
    ck_assert_int_eq(fixture_append(&fixture, from(7, 0, 0)), 0);
    kl_log_manager_maintain(fixture.manager, kl_wall_ms() + 2 * expiration_ms);
    ck_assert(!kl_log_find_producer(fixture.log, 7, &info));
}
END_TEST

START_TEST(the_last_stable_offset_waits_for_a_replicated_marker)
{
    fixture_fill(&fixture, 1);
    fixture_append(&fixture, in_txn(7, 0, 0));
    fixture_append(&fixture, in_txn(8, 0, 0));
    fixture_append(&fixture, in_txn(9, 0, 0));
    fixture_commit(&fixture);
    interrupt(_i);
    ck_assert_str_eq(
        fixture_read(&fixture, (struct kl_read_request){ .bound = KL_READ_TO_LAST_STABLE }), "0-0");
    fixture_end_txn(&fixture, 8, true);
    fixture_end_txn(&fixture, 7, true);
    fixture_end_txn(&fixture, 9, true);
    const int64_t expected[] = { 1, 1, 3, 7 };
    for (size_t i = 0; i < KL_COUNT_OF(expected); i++) {
        kl_log_raise_high_watermark(fixture.log, 4 + (int64_t)i);
        ck_assert_int_eq(kl_log_offsets(fixture.log).last_stable, expected[i]);
    }
}
END_TEST

START_TEST(aborted_transactions_are_listed_from_later_segments_by_first_offset)
{
    fixture_append(&fixture, in_txn(7, 0, 0));
    fixture_append(&fixture, in_txn(8, 0, 0));
    fixture_append(&fixture, in_txn(9, 0, 0));
    fixture_end_txn(&fixture, 9, true);
    fixture_fill(&fixture, 4);
    fixture_end_txn(&fixture, 8, false);
    fixture_fill(&fixture, 8);
    fixture_end_txn(&fixture, 7, false);
    fixture_commit(&fixture);
    interrupt(_i);
    struct kl_read_request read = { .max_bytes = 1,
                                    .at_least_one = true,
                                    .bound = KL_READ_TO_LAST_STABLE };
    ck_assert_str_eq(fixture_read(&fixture, read), "0-0 aborted 7@0");
    read.offset = 1;
    ck_assert_str_eq(fixture_read(&fixture, read), "1-1 aborted 7@0 aborted 8@1");
    read.offset = 9;
    ck_assert_str_eq(fixture_read(&fixture, read), "9-9 aborted 7@0");
    read.bound = KL_READ_TO_HIGH_WATERMARK;
    ck_assert_str_eq(fixture_read(&fixture, read), "9-9");
}
END_TEST

START_TEST(markers_of_old_epochs_are_refused)
{
    fixture_append(&fixture, in_txn(7, 1, 0));
    ck_assert_int_eq(fixture_offer(&fixture, from(7, 1, 1)), KL_WIRE_INVALID_TXN_STATE);
    ck_assert_int_eq(offer_marker(0, 5, 1), KL_WIRE_INVALID_PRODUCER_EPOCH);
    ck_assert_int_eq(offer_marker(1, 5, 2), KL_WIRE_INVALID_PRODUCER_EPOCH);
    ck_assert_int_eq(offer_marker(2, 5, 2), KL_WIRE_NONE);
    interrupt(_i);
    ck_assert_int_eq(offer_marker(2, 4, 2), KL_WIRE_TRANSACTION_COORDINATOR_FENCED);
    ck_assert_int_eq(offer_marker(2, 5, 2), KL_WIRE_NONE);
    ck_assert_int_eq(fixture_offer(&fixture, in_txn(7, 1, 1)), KL_WIRE_INVALID_PRODUCER_EPOCH);
    ck_assert_int_eq(fixture_offer(&fixture, in_txn(7, 2, 1)),
                     KL_WIRE_OUT_OF_ORDER_SEQUENCE_NUMBER);
    ck_assert_int_eq(fixture_append(&fixture, in_txn(7, 2, 0)), 3);

    struct kl_producer_infos infos = kl_log_describe_producers(fixture.log, &fixture.arena);
    ck_assert_uint_eq(infos.count, 1);
    const struct kl_producer_info *info = infos.items;
    ck_assert(info->producer_id == 7 && info->producer_epoch == 2 && info->last_sequence == 0);
    ck_assert(info->coordinator_epoch == 5 && info->txn_first_offset == 3 &&
              info->last_timestamp == FIXTURE_TIME);
}
END_TEST

START_TEST(a_marker_invalidates_a_pending_verification)
{
    ck_assert_int_eq(offer_guarded(in_txn(7, 0, 0), 0), KL_WIRE_INVALID_TXN_STATE);
    const uint64_t overtaken = verify(0, 0, false);
    ck_assert_uint_eq(kl_log_describe_producers(fixture.log, &fixture.arena).count, 0);
    ck_assert_int_eq(offer_marker(0, 0, 1), KL_WIRE_NONE);
    ck_assert_int_eq(offer_guarded(in_txn(7, 0, 0), overtaken), KL_WIRE_INVALID_TXN_STATE);

    const uint64_t guard = verify(0, 0, false);
    ck_assert_int_eq(offer_guarded(in_txn(7, 0, 0), overtaken), KL_WIRE_INVALID_TXN_STATE);
    ck_assert_int_eq(offer_guarded(in_txn(7, 0, 0), guard), KL_WIRE_NONE);
    ck_assert_uint_eq(verify(0, 1, false), 0);
    ck_assert_int_eq(offer_guarded(in_txn(7, 0, 1), 0), KL_WIRE_NONE);
}
END_TEST

START_TEST(an_unknown_producers_batches_stay_in_order_during_verification)
{
    const uint64_t guard = verify(0, 3, false);
    ck_assert_uint_eq(verify(0, 4, false), guard);
    ck_assert_int_eq(offer_guarded(in_txn(7, 0, 4), guard), KL_WIRE_OUT_OF_ORDER_SEQUENCE_NUMBER);
    ck_assert_int_eq(offer_guarded(in_txn(7, 0, 3), guard), KL_WIRE_NONE);
}
END_TEST

START_TEST(under_version_two_an_unknown_producer_starts_at_zero_and_survives_the_last_marker)
{
    const uint64_t guard = verify(1, 3, true);
    ck_assert_int_eq(offer_guarded(in_txn(7, 1, 3), guard), KL_WIRE_OUT_OF_ORDER_SEQUENCE_NUMBER);
    ck_assert_int_eq(offer_marker(1, 0, 2), KL_WIRE_NONE);
    ck_assert_int_eq(offer_guarded(in_txn(7, 1, 0), guard), KL_WIRE_NONE);
}
END_TEST

START_TEST(a_verification_left_by_the_old_protocol_does_not_decide_for_version_two)
{
    verify(0, 0, false);
    const uint64_t guard = verify(1, 0, true);
    ck_assert_int_eq(offer_marker(1, 0, 2), KL_WIRE_NONE);
    ck_assert_int_eq(offer_guarded(in_txn(7, 1, 0), guard), KL_WIRE_NONE);
}
END_TEST

UNIT_CASE(producers, tc)
{
    tcase_add_checked_fixture(tc, start, stop);
    tcase_add_loop_test(tc, each_of_the_last_five_batches_is_recognised, 0, 3);
    tcase_add_test(tc, a_verification_left_by_the_old_protocol_does_not_decide_for_version_two);
    tcase_add_test(tc, an_unknown_producer_may_start_anywhere_and_sequences_wrap);
    tcase_add_loop_test(tc, a_new_epoch_starts_at_zero_and_fences_the_old, 0, 3);
    tcase_add_loop_test(tc, truncation_restores_earlier_producer_state, 0, 3);
    tcase_add_test(tc, a_producer_outlives_its_deleted_records_until_it_expires);
    tcase_add_loop_test(tc, at_the_limit_new_producers_wait_and_none_is_forgotten, 0, 3);
    tcase_add_test(tc, a_flood_leaves_room_on_other_partitions);
    tcase_add_loop_test(tc, a_batch_in_flight_does_not_overtake_a_refused_one, 0, 4);
    tcase_add_loop_test(tc, replayed_producers_that_expired_long_ago_do_not_fill_the_limit, 0, 2);
    tcase_add_loop_test(tc, below_the_limit_all_replayed_producers_are_kept, 0, 2);
    tcase_add_loop_test(tc, a_restart_does_not_expire_a_producer_of_old_records, 1, 3);
    tcase_add_loop_test(tc, the_last_stable_offset_waits_for_a_replicated_marker, 0, 3);
    tcase_add_loop_test(tc, aborted_transactions_are_listed_from_later_segments_by_first_offset, 0,
                        3);
    tcase_add_loop_test(tc, markers_of_old_epochs_are_refused, 0, 3);
    tcase_add_test(tc, a_marker_invalidates_a_pending_verification);
    tcase_add_test(tc, an_unknown_producers_batches_stay_in_order_during_verification);
    tcase_add_test(
        tc, under_version_two_an_unknown_producer_starts_at_zero_and_survives_the_last_marker);
}
