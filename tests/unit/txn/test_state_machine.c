/* Tests individual behaviours of the transaction state machine. */
#include "fixture.h"

#define ID KL_STR("id")

START_TEST(a_call_waits_for_the_markers_but_not_for_long)
{
    struct kl_producer_id_and_epoch producer = init(ID, KL_NO_PRODUCER)->producer;
    add(ID, producer, 0);
    producer = end(ID, producer, 2, true)->producer;
    const struct kl_txn_call *next = add(ID, producer, 1);
    ck_assert_int_eq(next->op.end_offset, UNANSWERED);
    complete(ID);
    ck_assert(next->op.end_offset != UNANSWERED && next->error == KL_WIRE_NONE);

    producer = end(ID, producer, 2, true)->producer;
    next = add(ID, producer, 1);
    pass_ms(TIMEOUT_MS);
    ck_assert_int_eq(next->error, KL_WIRE_CONCURRENT_TRANSACTIONS);
    ck_assert_int_eq(add(ID, producer, 1)->error, KL_WIRE_CONCURRENT_TRANSACTIONS);
}
END_TEST

START_TEST(a_new_coordinator_resumes_and_the_old_one_cannot_complete)
{
    const struct kl_producer_id_and_epoch producer = init(ID, KL_NO_PRODUCER)->producer;
    add(ID, producer, 0);
    end(ID, producer, 0, true);
    struct kl_txn_describe_call stale = describe(&fixture.live, ID);

    unload(&fixture.live);
    fixture.leader_epoch++;
    fixture.prepared_count = 0;
    load(&fixture.live);
    ck_assert_uint_eq(fixture.prepared_count, 1);
    run(&fixture.live, &stale.op, kl_txn_complete);
    ck_assert_int_eq(describe(&fixture.live, ID).status.state, KL_TXN_PREPARE_COMMIT);
}
END_TEST

START_TEST(a_fenced_producer_cannot_abort_its_successors_transaction)
{
    const struct kl_producer_id_and_epoch old = init(ID, KL_NO_PRODUCER)->producer;
    add(ID, init(ID, KL_NO_PRODUCER)->producer, 0);
    ck_assert_int_eq(init(ID, old)->error, KL_WIRE_PRODUCER_FENCED);
    ck_assert_int_eq(describe(&fixture.live, ID).status.state, KL_TXN_ONGOING);
}
END_TEST

START_TEST(a_fenced_producer_is_not_given_the_epoch_of_an_older_client)
{
    const struct kl_producer_id_and_epoch old = init(ID, KL_NO_PRODUCER)->producer;
    const struct kl_producer_id_and_epoch successor = init(ID, KL_NO_PRODUCER)->producer;
    add(ID, successor, 0);
    end(ID, successor, 0, false);
    complete(ID);
    ck_assert_int_eq(end(ID, old, 2, false)->error, KL_WIRE_PRODUCER_FENCED);
}
END_TEST

START_TEST(a_timeout_that_cannot_be_stored_is_tried_again)
{
    add(ID, init(ID, KL_NO_PRODUCER)->producer, 0);
    fixture.max_record_bytes = 1;
    pass_ms(TIMEOUT_MS);
    ck_assert_int_eq(describe(&fixture.live, ID).status.state, KL_TXN_ONGOING);
    fixture.max_record_bytes = KL_MIB;
    pass_ms(60000);
    ck_assert_int_eq(describe(&fixture.live, ID).status.state, KL_TXN_PREPARE_ABORT);
}
END_TEST

static enum kl_wire_error add_many(struct kl_str id, struct kl_producer_id_and_epoch producer,
                                   size_t count)
{
    struct kl_txn_call *call = new_call(id, producer, 2);
    call->partitions.items = KL_ARENA_ARRAY(&fixture.arena, struct kl_txn_partition, count);
    for (int32_t i = 0; call->partitions.count < count; i++) {
        call->partitions.items[call->partitions.count++] =
            (struct kl_txn_partition){ KL_STR("even"), i };
    }
    run(&fixture.live, &call->op, kl_txn_add);
    return call->error;
}

START_TEST(the_partitions_of_open_transactions_are_bounded_too)
{
    const struct kl_producer_id_and_epoch hog = init(KL_STR("hog"), KL_NO_PRODUCER)->producer;
    const struct kl_producer_id_and_epoch other = init(ID, KL_NO_PRODUCER)->producer;
    kl_config_release(fixture.config);
    fixture.config = kl_config_from_text("klamm.transaction.max.memory.bytes=1\n");
    ck_assert_int_eq(add_many(KL_STR("hog"), hog, 50000), KL_WIRE_NONE);
    ck_assert_int_eq(add(ID, other, 0)->error, KL_WIRE_COORDINATOR_NOT_AVAILABLE);
    ck_assert_int_eq(add(KL_STR("hog"), hog, 0)->error, KL_WIRE_NONE);

    end(KL_STR("hog"), hog, 2, true);
    complete(KL_STR("hog"));
    ck_assert_int_eq(add(ID, other, 0)->error, KL_WIRE_NONE);
}
END_TEST

/* The epochs run out through a commit, an init, or a timeout followed by an init or an abort. */
START_TEST(a_producer_that_runs_out_of_epochs_gets_a_new_id)
{
    struct kl_producer_id_and_epoch last = KL_NO_PRODUCER;
    while (last.epoch < KL_LAST_PRODUCER_EPOCH) {
        last = init(ID, KL_NO_PRODUCER)->producer;
    }
    struct kl_producer_id_and_epoch next;
    if (_i == 0) {
        add(ID, last, 0);
        next = end(ID, last, 2, true)->producer;
        const struct kl_txn_status marked = describe(&fixture.live, ID).status;
        ck_assert(marked.producer.id == last.id && marked.producer.epoch == INT16_MAX);
        complete(ID);
        ck_assert_int_eq(end(ID, last, 2, true)->producer.id, next.id);
    } else {
        if (_i >= 2) {
            add(ID, last, 0);
            pass_ms(TIMEOUT_MS);
            complete(ID);
        }
        next = (_i == 3 ? end(ID, last, 2, false) : init(ID, last))->producer;
        const struct kl_txn_call *repeat = _i == 3 ? end(ID, last, 2, false) : init(ID, last);
        ck_assert_int_eq(repeat->producer.id, next.id);
    }
    ck_assert(next.id != last.id && next.epoch == 0);
    ck_assert_int_eq(add(ID, last, 0)->error, KL_WIRE_INVALID_PRODUCER_ID_MAPPING);
    ck_assert_int_eq(add(ID, next, 0)->error, KL_WIRE_NONE);
}
END_TEST

UNIT_CASE(machine, tc)
{
    tcase_add_checked_fixture(tc, set_up, tear_down);
    tcase_add_test(tc, a_call_waits_for_the_markers_but_not_for_long);
    tcase_add_test(tc, a_new_coordinator_resumes_and_the_old_one_cannot_complete);
    tcase_add_test(tc, a_fenced_producer_cannot_abort_its_successors_transaction);
    tcase_add_test(tc, a_fenced_producer_is_not_given_the_epoch_of_an_older_client);
    tcase_add_loop_test(tc, a_producer_that_runs_out_of_epochs_gets_a_new_id, 0, 4);
    tcase_add_test(tc, a_timeout_that_cannot_be_stored_is_tried_again);
    tcase_add_test(tc, the_partitions_of_open_transactions_are_bounded_too);
}
