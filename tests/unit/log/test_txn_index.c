/* Aborted transactions stay hidden when a .txnindex or a producer snapshot is lost. */
#include <errno.h>

#include "fixture.h"
#include "klamm/base/clock.h"
#include "partition/internal.h"

#define CHECKED "klamm_log_txn_index_checked_bytes_total"
#define REBUILDS "klamm_log_txn_index_rebuilds_total"
#define ENTRY_BYTES 34

static struct fixture fixture;

static void write_in_txn(int64_t producer_id, int32_t sequence)
{
    fixture_append(&fixture, (struct sample){ .producer_id = producer_id,
                                              .sequence = sequence,
                                              .is_transactional = true });
}

static void roll(void)
{
    ck_assert_ok(kl_log_roll(fixture.log, NULL));
}

/* Segments at 0, 4 and 7. The one at 4 aborts a transaction of the first, and then one of its own.
 * The last aborts a third, and leaves producer 10's open. */
static void start(void)
{
    fixture_start(&fixture, 100);
    write_in_txn(7, 0);
    write_in_txn(8, 0);
    fixture_end_txn(&fixture, 8, true);
    fixture_fill(&fixture, 1);
    roll();
    fixture_end_txn(&fixture, 7, false);
    write_in_txn(8, 1);
    fixture_end_txn(&fixture, 8, false);
    roll();
    write_in_txn(9, 0);
    fixture_end_txn(&fixture, 9, false);
    write_in_txn(10, 0);
    fixture_commit(&fixture);
    fixture_settle(&fixture);
}

static void stop(void)
{
    fixture_fini(&fixture);
}

static const char *file(int64_t offset, const char *suffix)
{
    return fixture_segment_path(&fixture, offset, suffix);
}

static const char *read_batch(int64_t offset)
{
    const struct kl_read_request read = {
        .offset = offset, .max_bytes = 1, .at_least_one = true, .bound = KL_READ_TO_LAST_STABLE
    };
    return fixture_read(&fixture, read);
}

/* Reads backwards, so that no read benefits from the check of an earlier offset. */
static void expect_aborted(void)
{
    ck_assert_str_eq(read_batch(7), "7-7 aborted 9@7");
    ck_assert_str_eq(read_batch(5), "5-5 aborted 8@5");
    ck_assert_str_eq(read_batch(0), "0-0 aborted 7@0");
    ck_assert_uint_eq(fixture.failed_dirs, 0);
}

/* Removes the file, empties it, or cuts its last entry off. */
static void lose(const char *path, int how)
{
    ck_assert_int_gt(size_of(path), 0);
    if (how == 0) {
        ck_assert_ok(kl_path_remove(path, NULL));
    } else {
        resize(path, how == 1 ? 0 : size_of(path) - ENTRY_BYTES);
    }
}

START_TEST(a_lost_index_is_rebuilt_as_it_was)
{
    const char *path = file(_i % 2 ? 7 : 4, ".txnindex");
    fixture_restart(&fixture, true);
    const int64_t size = size_of(path);
    const char *original = fixture_text_of(&fixture, path);
    if (_i / 6) {
        fixture_kill(&fixture);
    } else {
        fixture_close(&fixture);
    }
    lose(path, _i / 2 % 3);
    fixture_open(&fixture);
    expect_aborted();
    ck_assert_int_eq(metric_value(REBUILDS), 1);
    ck_assert_int_eq(size_of(path), size);
    ck_assert_mem_eq(fixture_text_of(&fixture, path), original, (size_t)size);
}
END_TEST

START_TEST(an_index_that_is_lost_while_serving_is_rebuilt)
{
    lose(file(4, ".txnindex"), _i);
    expect_aborted();
    ck_assert_int_eq(size_of(file(4, ".txnindex")), (int64_t)2 * ENTRY_BYTES);
}
END_TEST

START_TEST(later_entries_do_not_hide_the_loss)
{
    fixture_restart(&fixture, true);
    if (_i / 3) {
        fixture_close(&fixture);
        lose(file(7, ".txnindex"), _i % 3);
        fixture_open(&fixture);
    } else {
        expect_aborted();
        lose(file(7, ".txnindex"), _i % 3);
    }
    fixture_end_txn(&fixture, 10, false);
    fixture_commit(&fixture);
    roll();
    fixture_settle(&fixture);
    expect_aborted();
    ck_assert_str_eq(read_batch(9), "9-9 aborted 10@9");
}
END_TEST

START_TEST(lost_snapshots_hide_no_transaction)
{
    fixture_close(&fixture);
    const int64_t offsets[] = { 4, 7, 10 };
    for (size_t i = 0; i < KL_COUNT_OF(offsets); i++) {
        if (_i & 1 << i) {
            lose(file(offsets[i], ".snapshot"), 0);
        }
    }
    lose(file(4, ".txnindex"), 0);
    fixture_open(&fixture);
    expect_aborted();
    ck_assert_int_eq(kl_log_offsets(fixture.log).last_stable, 9);
}
END_TEST

/* The snapshot at 10 has producer 10's transaction open, and its marker is compacted away. */
START_TEST(an_earlier_snapshot_does_not_reopen_a_compacted_transaction)
{
    roll();
    fixture_end_txn(&fixture, 10, false);
    fixture_append(&fixture, (struct sample){ .key = "kept" });
    roll();
    fixture_commit(&fixture);
    fixture.config.cleanup_compact = true;
    fixture.config.min_cleanable_dirty_ratio = 0;
    fixture.config.segment_bytes = 1; /* Keeps the segments from merging. */
    kl_log_configure(fixture.log, &fixture.config);
    int64_t now_ms = kl_wall_ms() + 2 * fixture.options.config.producer_id_expiration_ms;
    kl_log_manager_maintain(fixture.manager, now_ms);
    for (int round = 0; round < 3; round++) {
        kl_log_manager_compact(fixture.manager, now_ms);
        now_ms += 2 * fixture.config.delete_retention_ms;
    }
    ck_assert_str_eq(read_batch(9), "11-11");

    fixture_close(&fixture);
    lose(file(12, ".snapshot"), 0);
    for (int round = 0; round < 2; round++) {
        fixture_open(&fixture);
        ck_assert_int_eq(kl_log_offsets(fixture.log).last_stable, 12);
        fixture_kill(&fixture);
    }
}
END_TEST

START_TEST(a_snapshot_that_lacks_the_transaction_is_ignored)
{
    struct kl_log *log = fixture.log;
    fixture.log = fixture_create(&fixture, "plain", 0);
    fixture_fill(&fixture, 4);
    roll();
    kl_log_release(fixture.log);
    fixture.log = log;
    fixture_close(&fixture);
    ck_assert_ok(kl_path_rename(fixture_path(&fixture, "plain-0/00000000000000000004.snapshot"),
                                file(4, ".snapshot"), NULL));
    lose(file(4, ".txnindex"), 0);
    fixture_open(&fixture);
    expect_aborted();
}
END_TEST

START_TEST(an_index_is_rebuilt_on_a_full_disk)
{
    fixture_close(&fixture);
    lose(file(4, ".txnindex"), 0);
    fixture_open(&fixture);
    struct fault full = { KL_STEP_WRITE, ".txnindex", ENOSPC };
    fixture_inject(&fixture, &full);
    expect_aborted();
    fixture_inject(&fixture, NULL);
    fixture_restart(&fixture, false);
    expect_aborted();
}
END_TEST

START_TEST(a_transaction_whose_end_is_unreadable_is_not_served)
{
    fixture_close(&fixture);
    lose(file(4, ".txnindex"), 0);
    overwrite(file(4, ".log"), 30, "!", 1);
    fixture_open(&fixture);
    const struct kl_read_request read = { .max_bytes = KL_MIB,
                                          .bound = KL_READ_TO_LAST_STABLE,
                                          .may_block = true };
    struct kl_read_result result;
    ck_assert_status(kl_log_read(fixture.log, &read, &result, NULL), KL_CORRUPT);
    ck_assert_str_eq(read_batch(7), "7-7 aborted 9@7");
}
END_TEST

/* About 20 MiB, in batches of 1,000 records. */
static void write_without_txns(void)
{
    fixture.config.segment_bytes = 4 * KL_MIB;
    kl_log_configure(fixture.log, &fixture.config);
    for (int i = 0; i < 200; i++) {
        fixture_append(&fixture, (struct sample){ .count = 1000 });
    }
    fixture_commit(&fixture);
}

static void read_batches_from(int64_t first)
{
    for (int64_t offset = first; offset < kl_log_offsets(fixture.log).end; offset += 1000) {
        read_batch(offset);
    }
}

START_TEST(records_after_the_last_transaction_are_not_checked)
{
    fixture_end_txn(&fixture, 10, true);
    write_without_txns();
    fixture_settle(&fixture);
    /* The snapshots must preserve no_txns_from after the producers have expired. */
    fixture.config.retention_ms = -1;
    kl_log_configure(fixture.log, &fixture.config);
    kl_log_manager_maintain(fixture.manager,
                            kl_wall_ms() + 2 * fixture.options.config.producer_id_expiration_ms);
    for (int round = 0; round < 2; round++) {
        fixture_append(&fixture, (struct sample){ .count = 1000 });
        fixture_commit(&fixture);
        fixture_restart(&fixture, _i == 0);
        fixture_commit(&fixture);
        read_batches_from(11);
    }
    ck_assert_int_eq(metric_value(CHECKED), 0);

    fixture_close(&fixture);
    lose(file(4, ".txnindex"), 0);
    fixture_open(&fixture);
    expect_aborted();
}
END_TEST

START_TEST(only_what_is_read_committed_is_checked_and_only_once)
{
    fixture_end_txn(&fixture, 10, true);
    write_without_txns();
    fixture_end_txn(&fixture, 10, true);
    fixture_commit(&fixture);
    fixture_restart(&fixture, true);
    const int64_t size = kl_log_stats(fixture.log).size_bytes;
    const int64_t end = kl_log_offsets(fixture.log).end;
    fixture_fill(&fixture, 1);
    read_batch(end);
    fixture_read(&fixture, (struct kl_read_request){ .bound = KL_READ_TO_HIGH_WATERMARK });
    ck_assert_int_eq(metric_value(CHECKED), 0);
    read_batch(0);
    ck_assert_int_lt(metric_value(CHECKED), size / 4);

    for (int round = 0; round < 2; round++) {
        read_batches_from(11);
        ck_assert_int_eq(metric_value(CHECKED), size + FIXTURE_BATCH_BYTES);
    }
    /* Leftover unchecked ranges would slow down every later read. */
    ck_assert_uint_eq(fixture.log->unchecked.count, 0);
    ck_assert_int_eq(metric_value(REBUILDS), 0);
}
END_TEST

UNIT_CASE(txn_index, tc)
{
    tcase_add_checked_fixture(tc, start, stop);
    tcase_add_loop_test(tc, a_lost_index_is_rebuilt_as_it_was, 0, 12);
    tcase_add_loop_test(tc, an_index_that_is_lost_while_serving_is_rebuilt, 0, 3);
    tcase_add_loop_test(tc, later_entries_do_not_hide_the_loss, 0, 6);
    tcase_add_loop_test(tc, lost_snapshots_hide_no_transaction, 1, 8);
    tcase_add_test(tc, an_earlier_snapshot_does_not_reopen_a_compacted_transaction);
    tcase_add_test(tc, a_snapshot_that_lacks_the_transaction_is_ignored);
    tcase_add_test(tc, an_index_is_rebuilt_on_a_full_disk);
    tcase_add_test(tc, a_transaction_whose_end_is_unreadable_is_not_served);
    tcase_add_loop_test(tc, records_after_the_last_transaction_are_not_checked, 0, 2);
    tcase_add_test(tc, only_what_is_read_committed_is_checked_and_only_once);
}
