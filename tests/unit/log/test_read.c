/* Reading by offset and by time, leader epochs, and truncation. */
#include <errno.h>

#include "fixture.h"

static struct fixture fixture;

static void stop(void)
{
    fixture_fini(&fixture);
}

static void append_pairs(int count)
{
    for (int i = 0; i < count; i++) {
        fixture_append(&fixture, (struct sample){ .count = 2 });
    }
}

/* Even rounds answer from the recent batches, odd ones from the index on disk. */
static void forget_on_odd(int round)
{
    if (round % 2) {
        fixture_restart(&fixture, true);
    }
}

START_TEST(a_read_starts_with_the_whole_batch_that_holds_the_offset)
{
    fixture_start(&fixture, 100);
    append_pairs(3);
    forget_on_odd(_i);
    ck_assert_str_eq(fixture_read(&fixture, (struct kl_read_request){ .offset = 1 }),
                     "0-1 2-3 4-5");
    ck_assert_str_eq(fixture_read(&fixture, (struct kl_read_request){ .offset = 3 }), "2-3 4-5");
    ck_assert_str_eq(fixture_read(&fixture, (struct kl_read_request){ .offset = 6 }), "");
}
END_TEST

START_TEST(the_byte_limit_cuts_between_batches)
{
    fixture_start(&fixture, 100);
    fixture_fill(&fixture, 20);
    forget_on_odd(_i);
    struct kl_read_request read = { .offset = 7, .max_bytes = (size_t)3 * FIXTURE_BATCH_BYTES };
    ck_assert_str_eq(fixture_read(&fixture, read), "7-7 8-8 9-9");
    read.max_bytes--;
    ck_assert_str_eq(fixture_read(&fixture, read), "7-7 8-8");
    read.max_bytes = 1;
    ck_assert_str_eq(fixture_read(&fixture, read), "");
    read.at_least_one = true;
    ck_assert_str_eq(fixture_read(&fixture, read), "7-7");
}
END_TEST

START_TEST(only_offsets_outside_the_log_are_out_of_range)
{
    fixture_start(&fixture, 100);
    append_pairs(4);
    kl_log_raise_high_watermark(fixture.log, 5);
    ck_assert(kl_log_raise_start(fixture.log, 2));
    forget_on_odd(_i);
    const char *expected[] = { NULL, NULL, "2-3", "2-3", "", "", "", "", "", NULL };
    for (size_t offset = 0; offset < KL_COUNT_OF(expected); offset++) {
        const struct kl_read_request read = { .offset = (int64_t)offset,
                                              .bound = KL_READ_TO_HIGH_WATERMARK };
        struct kl_read_result result;
        if (expected[offset]) {
            ck_assert_str_eq(fixture_read(&fixture, read), expected[offset]);
        } else {
            ck_assert_status(kl_log_read(fixture.log, &read, &result, NULL), KL_NOT_FOUND);
            ck_assert_int_eq(result.offsets.start, 2);
        }
    }
}
END_TEST

START_TEST(following_next_offset_gives_each_batch_once)
{
    fixture_start(&fixture, 700);
    fixture_fill(&fixture, 2000);
    forget_on_odd(_i);
    struct kl_read_request read = { .max_bytes = 10000, .may_block = true };
    int64_t size = 0;
    for (bool has_more = true; has_more;) {
        struct kl_read_result result;
        ck_assert_ok(kl_log_read(fixture.log, &read, &result, NULL));
        ck_assert_int_eq(result.extent.position, read.offset % 700 * FIXTURE_BATCH_BYTES);
        size += (int64_t)result.extent.size;
        read.offset = result.next_offset;
        has_more = result.has_more;
        kl_read_result_fini(&result);
    }
    ck_assert_int_eq(size, (int64_t)2000 * FIXTURE_BATCH_BYTES);
    ck_assert_int_eq(read.offset, 2000);
}
END_TEST

START_TEST(a_tail_read_reads_no_file_and_a_cold_one_waits_for_a_worker)
{
    fixture_start(&fixture, 2000);
    fixture_fill(&fixture, 1000);
    struct fault cold = { KL_STEP_READ, "", EAGAIN };
    fixture_inject(&fixture, &cold);
    struct kl_read_request read = { .offset = 900, .max_bytes = 1000 };
    struct kl_read_result result;
    ck_assert_ok(kl_log_read(fixture.log, &read, &result, NULL));
    ck_assert_uint_eq(result.extent.size, (size_t)5 * FIXTURE_BATCH_BYTES);
    ck_assert_int_eq(cold.hits, 0);
    kl_read_result_fini(&result);

    read.offset = 100;
    ck_assert_status(kl_log_read(fixture.log, &read, &result, NULL), KL_AGAIN);
    ck_assert_uint_eq(fixture.failed_dirs, 0);
    fixture_inject(&fixture, NULL);
    ck_assert_str_eq(
        fixture_read(&fixture, (struct kl_read_request){ .offset = 100, .max_bytes = 200 }),
        "100-100");
}
END_TEST

/* Counts the index reads of a reader that has already made its first read, at offset. */
static int count_sequential_index_reads(int64_t offset)
{
    struct kl_read_request read = { .offset = offset,
                                    .max_bytes = 10 * FIXTURE_BATCH_BYTES,
                                    .may_block = true };
    struct fault index_reads = { KL_STEP_READ, ".index", 0 };
    for (int i = 0; i <= 20; i++) {
        struct kl_read_result result;
        ck_assert_ok(kl_log_read(fixture.log, &read, &result, NULL));
        ck_assert_int_eq(result.next_offset, read.offset + 10);
        read.offset = result.next_offset;
        kl_read_result_fini(&result);
        fixture_inject(&fixture, &index_reads);
    }
    fixture_inject(&fixture, NULL);
    return index_reads.hits;
}

/* The count itself depends on whether the file system has RWF_NOWAIT. So the test compares it with
 * that of an index which is small enough to be read whole. */
START_TEST(a_sequential_reader_reads_a_large_index_no_more_often_than_a_small_one)
{
    fixture_init(&fixture);
    fixture.config.segment_bytes = 64 * KL_MIB;
    fixture.config.index_interval_bytes = 0;
    fixture_open(&fixture);
    fixture_fill(&fixture, 240);
    fixture_restart(&fixture, true);
    const int small_count = count_sequential_index_reads(10);
    ck_assert_int_gt(small_count, 0);

    fixture_fill(&fixture, 9000);
    fixture_restart(&fixture, true);
    ck_assert_int_eq(count_sequential_index_reads(3000), small_count);
}
END_TEST

static struct kl_timed_offset find_time(int64_t timestamp, enum kl_read_bound bound)
{
    struct kl_timed_offset found;
    ck_assert_ok(kl_log_find_time(fixture.log, timestamp, bound, &found, NULL));
    return found;
}

static int64_t find_max_time(enum kl_read_bound bound)
{
    struct kl_timed_offset found;
    ck_assert_ok(kl_log_find_max_time(fixture.log, bound, &found, NULL));
    return found.offset;
}

START_TEST(a_timestamp_lookup_finds_a_record_inside_a_compressed_batch)
{
    fixture_start(&fixture, 100);
    fixture.leader_epoch = 6;
    fixture_append(
        &fixture, (struct sample){ .count = 4, .timestamp = 2, .time_step = 2, .compression = _i });
    const struct kl_timed_offset found = find_time(3, KL_READ_TO_END);
    ck_assert(found.offset == 1 && found.timestamp == 4 && found.leader_epoch == 6);
    ck_assert_int_eq(find_time(9, KL_READ_TO_END).offset, -1);
    ck_assert_int_eq(find_time(9, KL_READ_TO_END).timestamp, -1);
    ck_assert_int_eq(find_time(3, KL_READ_TO_HIGH_WATERMARK).offset, -1);
    ck_assert_int_eq(find_max_time(KL_READ_TO_END), 3);
    fixture_commit(&fixture);
    kl_log_raise_start(fixture.log, 2);
    ck_assert_int_eq(find_time(0, KL_READ_TO_END).offset, 2);
}
END_TEST

START_TEST(the_largest_time_is_sought_between_the_start_and_the_bound)
{
    fixture_start(&fixture, 4);
    ck_assert_int_eq(find_max_time(KL_READ_TO_END), -1);
    const int64_t times[] = { 5, 90, 30, 7, 20, 30, 10, 8, 25, 99 };
    for (size_t i = 0; i < KL_COUNT_OF(times); i++) {
        fixture_append(&fixture, (struct sample){ .timestamp = times[i] });
    }
    kl_log_raise_high_watermark(fixture.log, 9);
    forget_on_odd(_i);
    ck_assert_int_eq(find_max_time(KL_READ_TO_END), 9);
    ck_assert_int_eq(find_max_time(KL_READ_TO_HIGH_WATERMARK), 1);
    kl_log_raise_start(fixture.log, 2);
    ck_assert_int_eq(find_max_time(KL_READ_TO_HIGH_WATERMARK), 2);
    kl_log_raise_start(fixture.log, 6);
    ck_assert_int_eq(find_max_time(KL_READ_TO_HIGH_WATERMARK), 8);
}
END_TEST

static void expect_epoch_end(int32_t asked, int32_t epoch, int64_t offset)
{
    ck_assert_int_eq(kl_log_epoch_end(fixture.log, asked).epoch, epoch);
    ck_assert_int_eq(kl_log_epoch_end(fixture.log, asked).offset, offset);
}

START_TEST(an_epoch_ends_where_the_next_begins)
{
    fixture_start(&fixture, 4);
    expect_epoch_end(0, -1, -1);
    for (fixture.leader_epoch = 2; fixture.leader_epoch <= 8; fixture.leader_epoch += 3) {
        fixture_fill(&fixture, 5);
    }
    fixture_settle(&fixture);
    fixture_restart(&fixture, _i);
    expect_epoch_end(-1, -1, -1);
    expect_epoch_end(1, 1, 0);
    expect_epoch_end(2, 2, 5);
    expect_epoch_end(7, 5, 10);
    expect_epoch_end(8, 8, 15);
    expect_epoch_end(9, -1, -1);
    ck_assert_int_eq(kl_log_become_leader(fixture.log, 9), 15);
    expect_epoch_end(9, 9, 15);

    ck_assert_ok(kl_log_delete_before(fixture.log, 7, NULL));
    expect_epoch_end(3, 3, 7);
    ck_assert_int_eq(kl_log_epoch_at(fixture.log, 6), -1);
    fixture_close(&fixture);
    ck_assert_str_eq(
        fixture_text_of(&fixture, fixture_path(&fixture, "t-0/leader-epoch-checkpoint")),
        "0\n4\n2 4\n5 5\n8 10\n9 15\n");
}
END_TEST

START_TEST(truncation_removes_whole_batches_and_lowers_offsets_and_epochs)
{
    fixture_start(&fixture, 5);
    append_pairs(4);
    fixture.leader_epoch = 1;
    append_pairs(4);
    fixture_commit(&fixture);
    fixture_settle(&fixture);
    ck_assert_ok(kl_log_truncate(fixture.log, 3, NULL));
    for (int round = 0; round < 2; round++) {
        const struct kl_log_offsets offsets = kl_log_offsets(fixture.log);
        ck_assert(offsets.end == 2 && offsets.high_watermark == 2 && offsets.synced <= 2);
        ck_assert_int_eq(kl_log_latest_epoch(fixture.log), 0);
        ck_assert_int_eq(kl_log_stats(fixture.log).size_bytes,
                         size_of(fixture_segment_path(&fixture, 0, ".log")));
        ck_assert_str_eq(fixture_names(&fixture, fixture_path(&fixture, "t-0"), ".log"), "0.log");
        ck_assert_str_eq(
            fixture_text_of(&fixture, fixture_path(&fixture, "recovery-point-offset-checkpoint")),
            "0\n0\n");
        fixture_restart(&fixture, false);
    }
    ck_assert_int_eq(fixture_append(&fixture, (struct sample){ 0 }), 2);
}
END_TEST

START_TEST(times_survive_truncations_after_the_index_interval_shrinks)
{
    fixture_init(&fixture);
    fixture_open(&fixture);
    const int64_t times[] = { 50, 1, 2, 3, 4, 90, 5 };
    for (size_t i = 0; i < KL_COUNT_OF(times); i++) {
        fixture_append(&fixture, (struct sample){ .timestamp = times[i] });
    }
    fixture.config.index_interval_bytes = 0;
    fixture_restart(&fixture, true);
    ck_assert_ok(kl_log_truncate(fixture.log, 6, NULL));
    ck_assert_ok(kl_log_truncate(fixture.log, 5, NULL));
    ck_assert_int_eq(find_time(50, KL_READ_TO_END).offset, 0);
}
END_TEST

static struct kl_read_result pin(int64_t offset)
{
    const struct kl_read_request read = { .offset = offset,
                                          .max_bytes = KL_MIB,
                                          .may_block = true };
    struct kl_read_result result;
    ck_assert_ok(kl_log_read(fixture.log, &read, &result, NULL));
    KL_ASSERT(result.extent.pin);
    return result;
}

START_TEST(every_truncation_invalidates_the_extents_that_it_cuts)
{
    fixture_start(&fixture, 10);
    fixture_fill(&fixture, 15);
    struct kl_read_result pins[3];
    pins[0] = pin(0);
    pins[1] = pin(12);
    ck_assert_ok(kl_log_truncate(fixture.log, 8, NULL));
    ck_assert_int_eq(pins[0].extent.pin->intact_size, (int64_t)8 * FIXTURE_BATCH_BYTES);
    ck_assert_int_eq(pins[1].extent.pin->intact_size, 0);

    fixture_fill(&fixture, 2);
    pins[2] = pin(0);
    ck_assert_int_ge(pins[2].extent.pin->intact_size, pins[2].extent.size);
    ck_assert_ok(kl_log_truncate(fixture.log, 3, NULL));
    ck_assert_int_eq(pins[0].extent.pin->intact_size, (int64_t)3 * FIXTURE_BATCH_BYTES);
    ck_assert_int_eq(pins[2].extent.pin->intact_size, (int64_t)3 * FIXTURE_BATCH_BYTES);
    for (size_t i = 0; i < KL_COUNT_OF(pins); i++) {
        kl_read_result_fini(&pins[i]);
    }
}
END_TEST

START_TEST(a_full_truncation_moves_the_log_either_way)
{
    const int64_t offset = _i ? 100 : 3;
    fixture_start(&fixture, 5);
    fixture_fill(&fixture, 11);
    fixture_append(&fixture, (struct sample){ .producer_id = 7, .is_transactional = true });
    ck_assert_ok(kl_log_delete_before(fixture.log, 7, NULL));
    ck_assert_ok(kl_log_truncate_fully(fixture.log, offset, NULL));
    ck_assert_int_eq(kl_log_latest_epoch(fixture.log), -1);
    fixture_fill(&fixture, 2);
    ck_assert_int_eq(kl_log_offsets(fixture.log).last_stable, offset + 2);
    fixture_restart(&fixture, false);
    fixture_expect_filled(&fixture, offset, offset + 2);
    ck_assert_uint_eq(kl_log_stats(fixture.log).producer_count, 0);
}
END_TEST

struct reader {
    struct kl_job job;
    atomic_bool should_stop;
    atomic_int read_count;
    atomic_int fault_count;
};

static void read_until_stopped(struct kl_job *job)
{
    struct reader *reader = KL_CONTAINER_OF(job, struct reader, job);
    for (int64_t turn = 0; !atomic_load(&reader->should_stop); turn++) {
        const struct kl_log_offsets offsets = kl_log_offsets(fixture.log);
        const struct kl_read_request read = { .offset = offsets.start +
                                                        turn % (offsets.end - offsets.start + 1),
                                              .max_bytes = FIXTURE_BATCH_BYTES,
                                              .may_block = turn % 2 };
        struct kl_buf bytes = { 0 };
        struct kl_read_result result;
        struct kl_batch_header header;
        const enum kl_status status = kl_log_read_into(fixture.log, &read, &bytes, &result, NULL);
        const bool is_valid =
            bytes.size == 0 ||
            (kl_batch_header_parse(kl_buf_bytes(&bytes), &header, NULL) == KL_OK &&
             header.base_offset == read.offset && kl_batch_crc_matches(kl_buf_bytes(&bytes)));
        reader->fault_count +=
            !is_valid || (status != KL_OK && status != KL_AGAIN && status != KL_NOT_FOUND);
        reader->read_count += bytes.size > 0;
        kl_read_result_fini(&result);
        kl_buf_fini(&bytes);
    }
}

START_TEST(a_reader_sees_only_whole_batches_while_the_log_changes_shape)
{
    fixture_init(&fixture);
    fixture.config.segment_bytes = 8 * FIXTURE_BATCH_BYTES;
    fixture.options.config.max_open_files = 3;
    fixture_open(&fixture);
    struct reader reader = { .job.work = read_until_stopped };
    kl_executor_submit(kl_log_executor(fixture.log, KL_DISK_READS), &reader.job, NULL);
    for (int round = 0; round < 20 || reader.read_count < 1000; round++) {
        fixture_fill(&fixture, 20);
        const int64_t end = kl_log_offsets(fixture.log).end;
        ck_assert_ok(kl_log_truncate(fixture.log, end - 9, NULL));
        ck_assert_ok(kl_log_delete_before(fixture.log, end - 60, NULL));
    }
    reader.should_stop = true;
    fixture_drain(&fixture);
    ck_assert_int_eq(reader.fault_count, 0);
}
END_TEST

UNIT_CASE(read, tc)
{
    tcase_add_checked_fixture(tc, NULL, stop);
    tcase_add_loop_test(tc, a_read_starts_with_the_whole_batch_that_holds_the_offset, 0, 2);
    tcase_add_loop_test(tc, the_byte_limit_cuts_between_batches, 0, 2);
    tcase_add_loop_test(tc, only_offsets_outside_the_log_are_out_of_range, 0, 2);
    tcase_add_loop_test(tc, following_next_offset_gives_each_batch_once, 0, 2);
    tcase_add_test(tc, a_tail_read_reads_no_file_and_a_cold_one_waits_for_a_worker);
    tcase_add_test(tc, a_sequential_reader_reads_a_large_index_no_more_often_than_a_small_one);
    tcase_add_loop_test(tc, a_timestamp_lookup_finds_a_record_inside_a_compressed_batch, 0,
                        KL_COMPRESSION_COUNT);
    tcase_add_loop_test(tc, the_largest_time_is_sought_between_the_start_and_the_bound, 0, 2);
    tcase_add_loop_test(tc, an_epoch_ends_where_the_next_begins, 0, 2);
    tcase_add_test(tc, truncation_removes_whole_batches_and_lowers_offsets_and_epochs);
    tcase_add_test(tc, times_survive_truncations_after_the_index_interval_shrinks);
    tcase_add_test(tc, every_truncation_invalidates_the_extents_that_it_cuts);
    tcase_add_loop_test(tc, a_full_truncation_moves_the_log_either_way, 0, 2);
    tcase_add_test(tc, a_reader_sees_only_whole_batches_while_the_log_changes_shape);
}
