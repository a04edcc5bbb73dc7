/* Aborted transactions stay hidden when a .txnindex or a producer snapshot is lost. */
#include <errno.h>

#include "fixture.h"
#include "klamm/base/clock.h"
#include "partition/internal.h"

#define CHECKED "klamm_log_txn_index_checked_bytes_total"
#define REBUILDS "klamm_log_txn_index_rebuilds_total"
#define ENTRY_BYTES 34

static struct rig rig;

static void write_in_txn(int64_t producer_id, int32_t sequence)
{
    rig_append(&rig, (struct sample){ .producer_id = producer_id,
                                      .sequence = sequence,
                                      .is_transactional = true });
}

static void roll(void)
{
    ck_assert_ok(kl_log_roll(rig.log, NULL));
}

/* Segments at 0, 4 and 7. The one at 4 aborts a transaction of the first, and then one of its own.
 * The last aborts a third, and leaves producer 10's open. */
static void start(void)
{
    rig_start(&rig, 100);
    write_in_txn(7, 0);
    write_in_txn(8, 0);
    rig_end_txn(&rig, 8, true);
    rig_fill(&rig, 1);
    roll();
    rig_end_txn(&rig, 7, false);
    write_in_txn(8, 1);
    rig_end_txn(&rig, 8, false);
    roll();
    write_in_txn(9, 0);
    rig_end_txn(&rig, 9, false);
    write_in_txn(10, 0);
    rig_commit(&rig);
    rig_settle(&rig);
}

static void stop(void)
{
    rig_fini(&rig);
}

static const char *file(int64_t offset, const char *suffix)
{
    return rig_segment_path(&rig, offset, suffix);
}

static const char *read_batch(int64_t offset)
{
    const struct kl_read_request read = {
        .offset = offset, .max_bytes = 1, .at_least_one = true, .bound = KL_READ_TO_LAST_STABLE
    };
    return rig_read(&rig, read);
}

/* Backwards, so that no read profits from the check of an earlier offset. */
static void expect_aborted(void)
{
    ck_assert_str_eq(read_batch(7), "7-7 aborted 9@7");
    ck_assert_str_eq(read_batch(5), "5-5 aborted 8@5");
    ck_assert_str_eq(read_batch(0), "0-0 aborted 7@0");
    ck_assert_uint_eq(rig.failed_dirs, 0);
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
    rig_restart(&rig, true);
    const int64_t size = size_of(path);
    const char *original = rig_text_of(&rig, path);
    if (_i / 6) {
        rig_kill(&rig);
    } else {
        rig_close(&rig);
    }
    lose(path, _i / 2 % 3);
    rig_open(&rig);
    expect_aborted();
    ck_assert_int_eq(metric_value(REBUILDS), 1);
    ck_assert_int_eq(size_of(path), size);
    ck_assert_mem_eq(rig_text_of(&rig, path), original, (size_t)size);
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
    rig_restart(&rig, true);
    if (_i / 3) {
        rig_close(&rig);
        lose(file(7, ".txnindex"), _i % 3);
        rig_open(&rig);
    } else {
        expect_aborted();
        lose(file(7, ".txnindex"), _i % 3);
    }
    rig_end_txn(&rig, 10, false);
    rig_commit(&rig);
    roll();
    rig_settle(&rig);
    expect_aborted();
    ck_assert_str_eq(read_batch(9), "9-9 aborted 10@9");
}
END_TEST

START_TEST(lost_snapshots_hide_no_transaction)
{
    rig_close(&rig);
    const int64_t offsets[] = { 4, 7, 10 };
    for (size_t i = 0; i < KL_COUNT_OF(offsets); i++) {
        if (_i & 1 << i) {
            lose(file(offsets[i], ".snapshot"), 0);
        }
    }
    lose(file(4, ".txnindex"), 0);
    rig_open(&rig);
    expect_aborted();
    ck_assert_int_eq(kl_log_offsets(rig.log).last_stable, 9);
}
END_TEST

/* The snapshot at 10 has producer 10's transaction open, and its marker is compacted away. */
START_TEST(an_earlier_snapshot_does_not_reopen_a_compacted_transaction)
{
    roll();
    rig_end_txn(&rig, 10, false);
    rig_append(&rig, (struct sample){ .key = "kept" });
    roll();
    rig_commit(&rig);
    rig.config.cleanup_compact = true;
    rig.config.min_cleanable_dirty_ratio = 0;
    rig.config.segment_bytes = 1; /* Keeps the segments from merging. */
    kl_log_configure(rig.log, &rig.config);
    int64_t now_ms = kl_wall_ms() + 2 * rig.options.config.producer_id_expiration_ms;
    kl_log_manager_maintain(rig.store, now_ms);
    for (int round = 0; round < 3; round++) {
        kl_log_manager_compact(rig.store, now_ms);
        now_ms += 2 * rig.config.delete_retention_ms;
    }
    ck_assert_str_eq(read_batch(9), "11-11");

    rig_close(&rig);
    lose(file(12, ".snapshot"), 0);
    for (int round = 0; round < 2; round++) {
        rig_open(&rig);
        ck_assert_int_eq(kl_log_offsets(rig.log).last_stable, 12);
        rig_kill(&rig);
    }
}
END_TEST

START_TEST(a_snapshot_that_lacks_the_transaction_is_not_believed)
{
    struct kl_log *log = rig.log;
    rig.log = rig_create(&rig, "plain", 0);
    rig_fill(&rig, 4);
    roll();
    kl_log_release(rig.log);
    rig.log = log;
    rig_close(&rig);
    ck_assert_ok(kl_path_rename(rig_path(&rig, "plain-0/00000000000000000004.snapshot"),
                                file(4, ".snapshot"), NULL));
    lose(file(4, ".txnindex"), 0);
    rig_open(&rig);
    expect_aborted();
}
END_TEST

START_TEST(an_index_is_rebuilt_on_a_full_disk)
{
    rig_close(&rig);
    lose(file(4, ".txnindex"), 0);
    rig_open(&rig);
    struct fault full = { KL_STEP_WRITE, ".txnindex", ENOSPC };
    rig_inject(&rig, &full);
    expect_aborted();
    rig_inject(&rig, NULL);
    rig_restart(&rig, false);
    expect_aborted();
}
END_TEST

START_TEST(a_transaction_whose_end_is_unreadable_is_not_served)
{
    rig_close(&rig);
    lose(file(4, ".txnindex"), 0);
    overwrite(file(4, ".log"), 30, "!", 1);
    rig_open(&rig);
    const struct kl_read_request read = { .max_bytes = KL_MIB,
                                          .bound = KL_READ_TO_LAST_STABLE,
                                          .may_block = true };
    struct kl_read_result result;
    ck_assert_status(kl_log_read(rig.log, &read, &result, NULL), KL_CORRUPT);
    ck_assert_str_eq(read_batch(7), "7-7 aborted 9@7");
}
END_TEST

/* About 20 MiB, in batches of 1,000 records. */
static void write_without_txns(void)
{
    rig.config.segment_bytes = 4 * KL_MIB;
    kl_log_configure(rig.log, &rig.config);
    for (int i = 0; i < 200; i++) {
        rig_append(&rig, (struct sample){ .count = 1000 });
    }
    rig_commit(&rig);
}

static void read_batches_from(int64_t first)
{
    for (int64_t offset = first; offset < kl_log_offsets(rig.log).end; offset += 1000) {
        read_batch(offset);
    }
}

START_TEST(records_after_the_last_transaction_are_not_checked)
{
    rig_end_txn(&rig, 10, true);
    write_without_txns();
    rig_settle(&rig);
    /* The snapshots must carry this on after the producers have expired. */
    rig.config.retention_ms = -1;
    kl_log_configure(rig.log, &rig.config);
    kl_log_manager_maintain(rig.store,
                            kl_wall_ms() + 2 * rig.options.config.producer_id_expiration_ms);
    for (int round = 0; round < 2; round++) {
        rig_append(&rig, (struct sample){ .count = 1000 });
        rig_commit(&rig);
        rig_restart(&rig, _i == 0);
        rig_commit(&rig);
        read_batches_from(11);
    }
    ck_assert_int_eq(metric_value(CHECKED), 0);

    rig_close(&rig);
    lose(file(4, ".txnindex"), 0);
    rig_open(&rig);
    expect_aborted();
}
END_TEST

START_TEST(only_what_is_read_committed_is_checked_and_only_once)
{
    rig_end_txn(&rig, 10, true);
    write_without_txns();
    rig_end_txn(&rig, 10, true);
    rig_commit(&rig);
    rig_restart(&rig, true);
    const int64_t size = kl_log_stats(rig.log).size_bytes;
    const int64_t end = kl_log_offsets(rig.log).end;
    rig_fill(&rig, 1);
    read_batch(end);
    rig_read(&rig, (struct kl_read_request){ .bound = KL_READ_TO_HIGH_WATERMARK });
    ck_assert_int_eq(metric_value(CHECKED), 0);
    read_batch(0);
    ck_assert_int_lt(metric_value(CHECKED), size / 4);

    for (int round = 0; round < 2; round++) {
        read_batches_from(11);
        ck_assert_int_eq(metric_value(CHECKED), size + RIG_BATCH_BYTES);
    }
    /* Every later read would have to search through what is left over. */
    ck_assert_uint_eq(rig.log->unchecked.count, 0);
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
    tcase_add_test(tc, a_snapshot_that_lacks_the_transaction_is_not_believed);
    tcase_add_test(tc, an_index_is_rebuilt_on_a_full_disk);
    tcase_add_test(tc, a_transaction_whose_end_is_unreadable_is_not_served);
    tcase_add_loop_test(tc, records_after_the_last_transaction_are_not_checked, 0, 2);
    tcase_add_test(tc, only_what_is_read_committed_is_checked_and_only_once);
}
