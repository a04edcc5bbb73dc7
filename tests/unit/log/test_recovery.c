/* Loading a log after a crash, after damage, and after Kafka wrote it. */
#include <errno.h>

#include "fixture.h"
#include "klamm/base/endian.h"

#define SCANNED "klamm_log_recovery_bytes_total"

static struct fixture fixture;

/* Segments at 0, 10 and 20, of which the last has five batches and is not synced. */
static void start(void)
{
    fixture_start(&fixture, 10);
    fixture_fill(&fixture, 25);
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

static int64_t position_of(int batch)
{
    return (int64_t)batch * FIXTURE_BATCH_BYTES;
}

static int64_t bytes_kept_aside(void)
{
    struct kl_dir_listing listing;
    ck_assert_ok(kl_dir_list(fixture_path(&fixture, "t-0"), &fixture.arena, &listing, NULL));
    int64_t size = 0;
    KL_EACH(entry, listing) {
        if (kl_str_ends_with(kl_str_from(entry->name), KL_STR(".damaged"))) {
            size += size_of(fixture_path(
                &fixture, kl_arena_format(&fixture.arena, "t-0/%s", entry->name).data));
        }
    }
    return size;
}

static void expect_recovered(int64_t end, int64_t damaged_bytes)
{
    fixture_open(&fixture);
    ck_assert_int_eq(bytes_kept_aside(), damaged_bytes);
    ck_assert(damaged_bytes == 0 || kl_log_identity(fixture.log)->was_damaged);
    fixture_expect_filled(&fixture, 0, end);
    fixture_fill(&fixture, 12);
    fixture_restart(&fixture, false);
    ck_assert(!kl_log_identity(fixture.log)->was_damaged);
    fixture_expect_filled(&fixture, 0, end + 12);
}

START_TEST(recovery_reads_only_what_was_not_synced)
{
    fixture_restart(&fixture, false);
    ck_assert_int_eq(metric_value(SCANNED), position_of(5));
    fixture_restart(&fixture, true);
    ck_assert_int_eq(metric_value(SCANNED), position_of(10));
    ck_assert_int_eq(kl_log_offsets(fixture.log).high_watermark, 25);

    fixture.config.segment_bytes = KL_MIB;
    kl_log_configure(fixture.log, &fixture.config);
    fixture_fill(&fixture, 1000);
    fixture_restart(&fixture, true);
    fixture_fill(&fixture, 4);
    const int64_t before = metric_value(SCANNED);
    fixture_restart(&fixture, false);
    ck_assert_int_le(metric_value(SCANNED) - before, position_of(4 + 3));
    ck_assert_int_eq(kl_log_offsets(fixture.log).end, 1029);
}
END_TEST

START_TEST(a_torn_tail_is_cut_off)
{
    const int64_t kept_bytes[] = { 1, 16, 30, 61, FIXTURE_BATCH_BYTES - 1 };
    fixture_kill(&fixture);
    resize(file(20, ".log"), position_of(4) + kept_bytes[_i]);
    expect_recovered(24, 0);
}
END_TEST

START_TEST(the_padding_that_a_crashed_kafka_leaves_is_trimmed)
{
    fixture_restart(&fixture, _i);
    fixture_kill(&fixture);
    resize(file(20, ".log"), KL_MIB);
    resize(file(20, ".index"), 10 * KL_MIB);
    resize(file(20, ".timeindex"), 10485756);
    fixture_open(&fixture);
    fixture_close(&fixture);
    ck_assert_int_eq(size_of(file(20, ".log")), position_of(5));
    ck_assert_int_eq(size_of(file(20, ".index")), 0);
    ck_assert_int_eq(size_of(file(20, ".timeindex")), 12);
    expect_recovered(25, 0);
}
END_TEST

START_TEST(what_follows_damage_is_kept_aside)
{
    /* The offset, the length, the magic byte and a record. */
    const int64_t damaged_byte[] = { 1, 9, 16, 100 };
    fixture_kill(&fixture);
    overwrite(file(20, ".log"), position_of(2) + damaged_byte[_i], "\x7f", 1);
    expect_recovered(22, position_of(3));
}
END_TEST

START_TEST(damage_in_an_earlier_segment_sets_the_later_ones_aside)
{
    fixture_close(&fixture);
    overwrite(file(0, ".log"), position_of(7) + 100, "!", 1);
    ck_assert_ok(kl_path_remove(file(0, ".index"), NULL));
    fixture_open(&fixture);
    ck_assert(kl_log_identity(fixture.log)->was_damaged);
    ck_assert_int_eq(kl_log_manager_previous_broker_epoch(fixture.manager), -1);
    ck_assert_int_eq(kl_log_offsets(fixture.log).high_watermark, 7);
    fixture_expect_filled(&fixture, 0, 7);
    ck_assert_int_eq(bytes_kept_aside(), position_of(18));
    ck_assert_str_eq(fixture_names(&fixture, fixture_path(&fixture, "t-0"), ".snapshot"), "");
}
END_TEST

START_TEST(records_missing_after_a_clean_shutdown_are_noticed)
{
    fixture_append(&fixture, (struct sample){ .producer_id = 7 });
    fixture_close(&fixture);
    resize(file(20, ".log"), position_of(3));
    fixture_open(&fixture);
    ck_assert(kl_log_identity(fixture.log)->was_damaged);
    ck_assert_uint_eq(kl_log_stats(fixture.log).producer_count, 0);
    fixture_expect_filled(&fixture, 0, 23);
}
END_TEST

START_TEST(nothing_is_cut_while_it_cannot_be_kept)
{
    fixture_kill(&fixture);
    overwrite(file(20, ".log"), position_of(2) + 100, "!", 1);
    struct fault full = { KL_STEP_WRITE, ".damaged", ENOSPC };
    fixture_inject(&fixture, &full);
    struct kl_error error;
    ck_assert_status(fixture_try_open(&fixture, &error), KL_IO);
    ck_assert(strstr(error.message, "00000000000000000020.log is damaged at position 340"));
    ck_assert_int_eq(size_of(file(20, ".log")), position_of(5));
    fixture_inject(&fixture, NULL);
    expect_recovered(22, position_of(3));
}
END_TEST

START_TEST(an_unsynced_segment_that_lost_its_end_leaves_no_hole)
{
    fixture_kill(&fixture);
    write_text(fixture_path(&fixture, "recovery-point-offset-checkpoint"), "0\n1\nt 0 10\n");
    ck_assert_ok(kl_path_remove(file(20, ".snapshot"), NULL));
    resize(file(10, ".log"), position_of(6));
    expect_recovered(16, position_of(5));
}
END_TEST

static const char *const derived[] = { ".index", ".timeindex", ".snapshot" };

static void spoil(const char *path, int how)
{
    const uint8_t garbage[8] = { 0x7f, 1, 2, 3, 4, 5, 6, 7 };
    if (how == 0) {
        ck_assert_ok(kl_path_remove(path, NULL));
    } else if (how == 1) {
        resize(path, size_of(path) - 1);
    } else if (how == 2) {
        resize(path, size_of(path) + 48);
    } else if (how == 3) {
        resize(path, 0);
    } else {
        overwrite(path, 2, garbage, how == 4 ? 1 : sizeof(garbage));
    }
}

START_TEST(a_missing_or_damaged_index_or_snapshot_loses_no_data)
{
    fixture_close(&fixture);
    spoil(file(10, derived[_i % 3]), _i / 3);
    expect_recovered(25, 0);
}
END_TEST

START_TEST(half_written_entries_behind_the_synced_ones_are_dropped)
{
    fixture_append(&fixture, (struct sample){ .producer_id = 7, .is_transactional = true });
    fixture_end_txn(&fixture, 7, false);
    fixture_restart(&fixture, true);
    fixture_kill(&fixture);
    /* Each seems to lie at offset 21, below the recovery point. */
    const uint8_t time_entry[12] = { [11] = 1 };
    const uint8_t aborted_entry[34] = { [9] = 8, [17] = 20, [25] = 21 };
    overwrite(file(20, ".timeindex"), size_of(file(20, ".timeindex")), time_entry,
              sizeof(time_entry));
    overwrite(file(20, ".txnindex"), sizeof(aborted_entry), aborted_entry, sizeof(aborted_entry));
    fixture_open(&fixture);
    struct kl_timed_offset found;
    ck_assert_ok(kl_log_find_max_time(fixture.log, KL_READ_TO_END, &found, NULL));
    ck_assert_int_eq(found.offset, 24);
    ck_assert_int_eq(size_of(file(20, ".txnindex")), sizeof(aborted_entry));
}
END_TEST

START_TEST(an_index_that_goes_bad_while_serving_is_rebuilt)
{
    fixture_restart(&fixture, true);
    const char *path = file(10, derived[_i % 2]);
    const int64_t size = size_of(path);
    if (_i < 2) {
        overwrite(path, 7, "\x0b", 1);
    } else {
        spoil(path, _i < 4 ? 0 : 3);
    }
    fixture_expect_filled(&fixture, 0, 25);
    ck_assert_int_eq(metric_value("klamm_log_index_rebuilds_total"), 1);
    ck_assert_int_eq(size_of(path), size);
    ck_assert_uint_eq(fixture.failed_dirs, 0);
}
END_TEST

START_TEST(damage_that_a_read_meets_is_named_and_spares_the_rest)
{
    fixture_restart(&fixture, true);
    overwrite(file(10, ".log"), position_of(4) + 16, "\x7f", 1);
    struct kl_read_request read = {
        .offset = 14, .max_bytes = 1, .at_least_one = true, .may_block = true
    };
    struct kl_read_result result;
    struct kl_error error;
    ck_assert_status(kl_log_read(fixture.log, &read, &result, &error), KL_CORRUPT);
    ck_assert(strstr(error.message, "00000000000000000010.log is damaged at position 680"));
    read.offset = 13;
    ck_assert_str_eq(fixture_read(&fixture, read), "13-13");
    read.offset = 16;
    ck_assert_str_eq(fixture_read(&fixture, read), "16-16");
}
END_TEST

START_TEST(aborted_transactions_and_epochs_are_rebuilt_from_the_batches)
{
    fixture.leader_epoch = 3;
    fixture_append(&fixture, (struct sample){ .producer_id = 7, .is_transactional = true });
    fixture_fill(&fixture, 6);
    fixture_end_txn(&fixture, 7, false);
    fixture_fill(&fixture, 12);
    fixture_close(&fixture);
    if (_i == 0) {
        spoil(file(30, ".txnindex"), 1);
    } else if (_i == 1) {
        spoil(file(30, ".txnindex"), 0);
        spoil(file(30, ".index"), 0);
    } else {
        spoil(fixture_path(&fixture, "t-0/leader-epoch-checkpoint"), _i == 2 ? 0 : 3);
    }
    for (int round = 0; round < 2; round++) {
        fixture_open(&fixture);
        const struct kl_read_request read = { .offset = 25,
                                              .max_bytes = FIXTURE_BATCH_BYTES,
                                              .list_aborted = true };
        ck_assert_str_eq(fixture_read(&fixture, read), "25-25 aborted 7@25");
        ck_assert_int_eq(kl_log_epoch_end(fixture.log, 0).offset, 25);
        fixture_kill(&fixture);
    }
}
END_TEST

START_TEST(an_interrupted_truncation_leaves_no_segment_without_its_snapshot)
{
    struct fault fault = { KL_STEP_REMOVE, "20.snapshot", EIO };
    fixture_inject(&fixture, &fault);
    ck_assert_status(kl_log_truncate(fixture.log, 5, NULL), KL_IO);
    fixture_inject(&fixture, NULL);
    fixture_restart(&fixture, false);
    fixture_expect_filled(&fixture, 0, 25);
    ck_assert_str_eq(fixture_names(&fixture, fixture_path(&fixture, "t-0"), ".snapshot"),
                     "10.snapshot 20.snapshot");
}
END_TEST

START_TEST(deleted_files_and_incomplete_swaps_are_removed)
{
    fixture_close(&fixture);
    write_text(file(5, ".log.deleted"), "old");
    write_text(file(10, ".log.swap"), "undecided");
    write_text(file(10, ".index.cleaned"), "");
    write_text(file(7, ".index"), "orphan");
    fixture_open(&fixture);
    ck_assert_str_eq(fixture_names(&fixture, fixture_path(&fixture, "t-0"), "ed"), "");
    ck_assert_str_eq(fixture_names(&fixture, fixture_path(&fixture, "t-0"), ".swap"), "");
    ck_assert_int_eq(size_of(file(7, ".index")), -1);
    fixture_expect_filled(&fixture, 0, 25);
}
END_TEST

START_TEST(a_swap_replaces_missing_original_segments)
{
    fixture_kill(&fixture);
    overwrite(file(0, ".log.swap"), 0, fixture_text_of(&fixture, file(10, ".log")) + position_of(5),
              position_of(1));
    ck_assert_ok(kl_path_remove(file(0, ".log"), NULL));
    ck_assert_ok(kl_path_remove(file(10, ".log"), NULL));
    fixture_open(&fixture);
    ck_assert_str_eq(fixture_names(&fixture, fixture_path(&fixture, "t-0"), ".log"),
                     "0.log 20.log");
    ck_assert_str_eq(fixture_read(&fixture, (struct kl_read_request){ 0 }), "15-15");
    ck_assert_int_eq(kl_log_offsets(fixture.log).end, 25);
}
END_TEST

static void leave_damaged_swap(int64_t base_offset)
{
    fixture_restart(&fixture, true);
    fixture_kill(&fixture);
    overwrite(file(base_offset, ".log.swap"), 0,
              fixture_text_of(&fixture, file(base_offset, ".log")), position_of(3));
    overwrite(file(base_offset, ".log.swap"), position_of(1) + 100, "\x7f", 1);
    write_text(file(base_offset, ".timeindex.swap"), "of the swap");
}

START_TEST(a_damaged_swap_ends_the_log_and_all_that_follows_is_kept)
{
    const int base_offset = _i / 2 * 10;
    leave_damaged_swap(base_offset);
    if (_i % 2) {
        ck_assert_ok(
            kl_path_rename(file(base_offset, ".log"), file(base_offset, ".log.deleted"), NULL));
    }
    expect_recovered(base_offset, position_of(3 + 25 - base_offset));
}
END_TEST

START_TEST(a_swap_whose_offsets_run_past_the_log_replaces_nothing)
{
    fixture_kill(&fixture);
    overwrite(file(10, ".log.swap"), 0, fixture_text_of(&fixture, file(10, ".log")),
              position_of(2));
    overwrite(file(10, ".log.swap"), position_of(1) + 6, "\1", 1);
    expect_recovered(10, position_of(2 + 15));
}
END_TEST

START_TEST(no_swap_is_finished_beside_a_damaged_one)
{
    leave_damaged_swap(10);
    overwrite(file(0, ".log.swap"), 0, fixture_text_of(&fixture, file(0, ".log")), position_of(2));
    expect_recovered(0, position_of(2 + 3 + 25));
}
END_TEST

START_TEST(a_file_that_only_ends_like_a_swap_is_left_alone)
{
    fixture_kill(&fixture);
    write_text(file(0, ".log.swap.swap"), "foreign");
    expect_recovered(25, 0);
    ck_assert_str_eq(fixture_text_of(&fixture, file(0, ".log.swap.swap")), "foreign");
}
END_TEST

START_TEST(a_message_in_an_old_format_is_served_as_it_is)
{
    /* Format 0, with no key and the value "x". */
    uint8_t message[27] = { [11] = 15, [18] = 0xff, 0xff, 0xff, 0xff, [25] = 1, 'x' };
    kl_store_i64(message, 25);
    kl_store_i32(message + 12, (int32_t)0x35b492f2);
    fixture_kill(&fixture);
    overwrite(file(20, ".log"), position_of(5), message, sizeof(message));
    fixture_open(&fixture);
    ck_assert_int_eq(fixture_append(&fixture, (struct sample){ 0 }), 26);
    fixture_restart(&fixture, true);
    const struct kl_read_request read = { .offset = 25, .max_bytes = 100, .may_block = true };
    struct kl_read_result result;
    ck_assert_ok(kl_log_read(fixture.log, &read, &result, NULL));
    ck_assert_uint_eq(result.extent.size, sizeof(message));
    kl_read_result_fini(&result);
}
END_TEST

START_TEST(a_full_disk_does_not_stop_recovery)
{
    fixture_kill(&fixture);
    ck_assert_ok(kl_path_remove(file(0, ".index"), NULL));
    struct fault full = { KL_STEP_WRITE, "", ENOSPC };
    fixture_inject(&fixture, &full);
    fixture_open(&fixture);
    fixture_expect_filled(&fixture, 0, 25);
    fixture_inject(&fixture, NULL);
    fixture_settle(&fixture);
    ck_assert_int_gt(size_of(file(0, ".index")) + size_of(file(0, ".timeindex")), 0);
    fixture_kill(&fixture);
    expect_recovered(25, 0);
}
END_TEST

UNIT_CASE(recovery, tc)
{
    tcase_add_checked_fixture(tc, start, stop);
    tcase_add_test(tc, recovery_reads_only_what_was_not_synced);
    tcase_add_loop_test(tc, a_torn_tail_is_cut_off, 0, 5);
    tcase_add_loop_test(tc, the_padding_that_a_crashed_kafka_leaves_is_trimmed, 0, 2);
    tcase_add_loop_test(tc, what_follows_damage_is_kept_aside, 0, 4);
    tcase_add_test(tc, damage_in_an_earlier_segment_sets_the_later_ones_aside);
    tcase_add_test(tc, records_missing_after_a_clean_shutdown_are_noticed);
    tcase_add_test(tc, nothing_is_cut_while_it_cannot_be_kept);
    tcase_add_test(tc, an_unsynced_segment_that_lost_its_end_leaves_no_hole);
    tcase_add_loop_test(tc, a_missing_or_damaged_index_or_snapshot_loses_no_data, 0, 18);
    tcase_add_test(tc, half_written_entries_behind_the_synced_ones_are_dropped);
    tcase_add_loop_test(tc, an_index_that_goes_bad_while_serving_is_rebuilt, 0, 6);
    tcase_add_test(tc, damage_that_a_read_meets_is_named_and_spares_the_rest);
    tcase_add_loop_test(tc, aborted_transactions_and_epochs_are_rebuilt_from_the_batches, 0, 4);
    tcase_add_test(tc, an_interrupted_truncation_leaves_no_segment_without_its_snapshot);
    tcase_add_test(tc, deleted_files_and_incomplete_swaps_are_removed);
    tcase_add_test(tc, a_swap_replaces_missing_original_segments);
    tcase_add_loop_test(tc, a_damaged_swap_ends_the_log_and_all_that_follows_is_kept, 0, 4);
    tcase_add_test(tc, a_swap_whose_offsets_run_past_the_log_replaces_nothing);
    tcase_add_test(tc, no_swap_is_finished_beside_a_damaged_one);
    tcase_add_test(tc, a_file_that_only_ends_like_a_swap_is_left_alone);
    tcase_add_test(tc, a_message_in_an_old_format_is_served_as_it_is);
    tcase_add_test(tc, a_full_disk_does_not_stop_recovery);
}
