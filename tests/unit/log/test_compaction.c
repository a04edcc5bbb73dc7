/* What compaction keeps, when it runs, and what a crash in the middle of it leaves. */
#include <inttypes.h>

#include "disk.h"
#include "klamm/base/clock.h"
#include "klamm/base/logging.h"
#include "klamm/record/builder.h"

#define RETENTION_MS ((int64_t)1000)

static struct fixture fixture;

static void start(void)
{
    fixture_init(&fixture);
    fixture.config.cleanup_compact = true;
    fixture.config.min_cleanable_dirty_ratio = 0;
    fixture.config.delete_retention_ms = RETENTION_MS;
    fixture.config.index_interval_bytes = 100;
    fixture_open(&fixture);
}

static void stop(void)
{
    fixture_fini(&fixture);
}

/* A NULL value is a tombstone. */
static void put(const char *key, const char *value)
{
    fixture_append(&fixture, (struct sample){ .key = key, .value = value, .is_tombstone = !value });
}

static void put_in_txn(int64_t producer_id, int32_t sequence, const char *key, const char *value)
{
    fixture_append(&fixture, (struct sample){ .key = key,
                                              .value = value,
                                              .producer_id = producer_id,
                                              .sequence = sequence,
                                              .is_transactional = true });
}

static void seal(void)
{
    fixture_commit(&fixture);
    ck_assert_ok(kl_log_roll(fixture.log, NULL));
    fixture_drain(&fixture);
}

static bool compact_at(int64_t elapsed_ms)
{
    return kl_log_manager_compact(fixture.manager, FIXTURE_TIME + elapsed_ms);
}

static void describe_batch(struct kl_buf *text, struct kl_bytes batch,
                           const struct kl_batch_header *header)
{
    struct kl_marker marker;
    ck_assert(kl_batch_crc_matches(batch));
    if (header->is_control) {
        const bool is_marker = kl_marker_parse(batch, header, &marker) == KL_OK;
        const char *name = is_marker && marker.is_commit ? "commit" : "abort";
        kl_buf_printf(text, " %" PRId64 ":%s", header->base_offset, is_marker ? name : "control");
        return;
    }
    if (header->record_count == 0) {
        kl_buf_printf(text, " %" PRId64 ":empty", kl_batch_last_offset(header));
    }
    struct kl_batch_reader reader;
    kl_batch_reader_init(&reader, batch, header, KL_READ_CONTENTS);
    struct kl_record record;
    while (kl_batch_reader_next(&reader, &record)) {
        kl_buf_printf(text, " %" PRId64 ":%.*s=%.*s", record.offset,
                      KL_STR_ARG(kl_bytes_str(record.key)), KL_STR_ARG(kl_bytes_str(record.value)));
        ck_assert_int_eq(record.timestamp, FIXTURE_TIME);
    }
    ck_assert_ok(reader.status);
    kl_batch_reader_fini(&reader);
}

/* Every record, as "offset:key=value". */
static const char *contents(void)
{
    struct kl_buf bytes = { 0 };
    struct kl_read_request read = { .offset = kl_log_offsets(fixture.log).start,
                                    .max_bytes = KL_MIB,
                                    .may_block = true };
    for (bool has_more = true; has_more;) {
        struct kl_read_result result;
        ck_assert_ok(kl_log_read_into(fixture.log, &read, &bytes, &result, NULL));
        has_more = result.has_more;
        read.offset = result.next_offset;
    }
    struct kl_buf text = { 0 };
    struct kl_bytes rest = kl_buf_bytes(&bytes);
    struct kl_bytes batch;
    struct kl_batch_header header;
    while (kl_batch_next(&rest, &batch, &header, NULL) == KL_OK) {
        describe_batch(&text, batch, &header);
    }
    const char *described = kl_arena_str(&fixture.arena, kl_str_trim(kl_buf_str(&text))).data;
    kl_buf_fini(&text);
    kl_buf_fini(&bytes);
    return described;
}

static const char *files(const char *ending)
{
    return fixture_names(&fixture, fixture_path(&fixture, "t-0"), ending);
}

START_TEST(the_newest_value_of_each_key_stays_and_segments_merge)
{
    put("a", "1");
    put("b", "1");
    seal();
    put("a", "2");
    put("c", "1");
    seal();
    put("b", "2");
    ck_assert(compact_at(0));
    ck_assert(!compact_at(0));
    fixture_settle(&fixture);
    ck_assert_str_eq(files(".log"), "0.log 4.log");
    ck_assert_str_eq(files(".snapshot"), "4.snapshot");
    ck_assert_str_eq(files("ed"), "");
    ck_assert_str_eq(fixture_text_of(&fixture, fixture_path(&fixture, "cleaner-offset-checkpoint")),
                     "0\n1\nt 0 4\n");
    fixture_restart(&fixture, _i);
    ck_assert_str_eq(contents(), "1:b=1 2:a=2 3:c=1 4:b=2");
    ck_assert(!compact_at(0));
}
END_TEST

START_TEST(a_batch_keeps_its_extent_codec_and_sequences)
{
    const struct sample sample = {
        .count = 3, .key = "a", .value = "1", .compression = _i, .producer_id = 7
    };
    fixture_append(&fixture, sample);
    seal();
    ck_assert(compact_at(0));
    ck_assert_str_eq(contents(), "2:a=1");
    ck_assert_str_eq(fixture_read(&fixture, (struct kl_read_request){ 0 }), "0-2");
    ck_assert_int_eq(fixture_text_of(&fixture, fixture_segment_path(&fixture, 0, ".log"))[22], _i);

    put("a", "2");
    seal();
    ck_assert(compact_at(0));
    ck_assert_str_eq(contents(), "2:empty 3:a=2");
    fixture_kill(&fixture);
    ck_assert_ok(kl_path_remove(fixture_segment_path(&fixture, 4, ".snapshot"), NULL));
    fixture_open(&fixture);
    ck_assert_int_eq(fixture_append(&fixture, sample), 0);
}
END_TEST

START_TEST(a_read_in_a_gap_runs_on_into_later_segments)
{
    fixture.config.segment_bytes = 100;
    kl_log_configure(fixture.log, &fixture.config);
    put("a", "1");
    put("a", "2");
    put("a", "3");
    seal();
    ck_assert(compact_at(0));
    fixture_restart(&fixture, false);
    ck_assert_int_eq(size_of(fixture_segment_path(&fixture, 1, ".log")), 0);
    ck_assert_str_eq(fixture_read(&fixture, (struct kl_read_request){ 0 }), "2-2");

    ck_assert_ok(kl_log_truncate(fixture.log, 2, NULL));
    fixture_restart(&fixture, false);
    ck_assert_int_eq(kl_log_offsets(fixture.log).end, 2);
}
END_TEST

START_TEST(truncating_into_a_gap_ends_the_log_exactly_there)
{
    put("a", "1");
    put("b", "1");
    put("b", "2");
    put("b", "3");
    seal();
    ck_assert(compact_at(0));
    ck_assert_ok(kl_log_truncate(fixture.log, 2, NULL));
    fixture_restart(&fixture, false);
    put("c", "1");
    ck_assert_str_eq(contents(), "0:a=1 2:c=1");
}
END_TEST

START_TEST(a_tombstone_outlasts_its_value_by_the_delete_retention)
{
    put("a", "1");
    put("a", NULL);
    put("b", NULL);
    seal();
    ck_assert(compact_at(5 * RETENTION_MS));
    ck_assert_str_eq(contents(), "1:a= 2:b=");
    ck_assert(!compact_at(6 * RETENTION_MS - 1));
    ck_assert(compact_at(6 * RETENTION_MS));
    ck_assert_str_eq(contents(), "2:empty");
    ck_assert(!compact_at(9 * RETENTION_MS));
}
END_TEST

START_TEST(an_idle_log_drops_its_tombstones_after_a_restart)
{
    put("a", "1");
    put("a", NULL);
    put("b", "2");
    seal();
    ck_assert(compact_at(0));
    fixture_restart(&fixture, true);
    ck_assert(!compact_at(1));
    ck_assert_str_eq(contents(), "1:a= 2:b=2");
    ck_assert(compact_at(1 + RETENTION_MS));
    ck_assert_str_eq(contents(), "2:b=2");
    ck_assert(!compact_at(10 * RETENTION_MS));
}
END_TEST

START_TEST(tombstones_and_markers_wait_for_every_replica)
{
    put("a", NULL);
    put("b", NULL);
    put_in_txn(7, 0, "c", "1");
    fixture_end_txn(&fixture, 7, false);
    fixture_append(&fixture,
                   (struct sample){ .key = "d", .value = "1", .producer_id = 7, .sequence = 1 });
    seal();
    kl_log_hold_tombstones(fixture.log, 1);
    ck_assert(compact_at(0) && compact_at(RETENTION_MS));
    ck_assert_str_eq(contents(), "1:b= 3:abort 4:d=1");
    ck_assert(!compact_at(9 * RETENTION_MS));
    kl_log_hold_tombstones(fixture.log, 5);
    ck_assert(compact_at(9 * RETENTION_MS));
    ck_assert_str_eq(contents(), "4:d=1");
}
END_TEST

START_TEST(aborted_records_go_and_displace_nothing)
{
    put_in_txn(7, 0, "a", "committed");
    fixture_end_txn(&fixture, 7, true);
    put_in_txn(7, 1, "a", "aborted");
    seal();
    fixture_end_txn(&fixture, 7, false);
    put_in_txn(7, 2, "b", "committed");
    fixture_end_txn(&fixture, 7, true);
    seal();
    ck_assert(compact_at(0));
    ck_assert_str_eq(contents(), "0:a=committed 1:commit 3:abort 4:b=committed 5:commit");
    const struct kl_read_request read = { .bound = KL_READ_TO_LAST_STABLE };
    ck_assert_str_eq(fixture_read(&fixture, read), "0-0 1-1 3-3 4-4 5-5 aborted 7@2");
    ck_assert(compact_at(RETENTION_MS));
    fixture_restart(&fixture, true);
    ck_assert_str_eq(fixture_read(&fixture, read), "0-0 1-1 4-4 5-5");
}
END_TEST

START_TEST(a_marker_stays_while_its_producers_empty_last_batch_does)
{
    put_in_txn(7, 0, "a", "aborted");
    fixture_end_txn(&fixture, 7, false);
    put("b", "1");
    seal();
    ck_assert(compact_at(0));
    put("b", "2");
    seal();
    ck_assert(compact_at(9 * RETENTION_MS));
    ck_assert_str_eq(contents(), "0:empty 1:abort 3:b=2");
}
END_TEST

START_TEST(nothing_at_or_beyond_an_open_transaction_is_compacted)
{
    put("a", "1");
    put("a", "2");
    seal();
    put("a", "3");
    put_in_txn(7, 0, "a", "open");
    seal();
    ck_assert(compact_at(0));
    ck_assert(!compact_at(0));
    ck_assert_str_eq(contents(), "1:a=2 2:a=3 3:a=open");
}
END_TEST

START_TEST(an_unknown_control_record_stays)
{
    for (int i = 0; i < 2; i++) {
        struct kl_buf batch = { 0 };
        kl_control_batch_write(&batch, KL_CONTROL_KRAFT_VOTERS, FIXTURE_TIME, KL_BYTES_EMPTY);
        const struct kl_append append = { batch.data, batch.size, KL_APPEND_COORDINATOR };
        struct kl_appended appended;
        ck_assert_ok(kl_log_append(fixture.log, &append, &appended, NULL));
        kl_buf_fini(&batch);
    }
    put("a", NULL);
    seal();
    ck_assert(compact_at(0) && compact_at(RETENTION_MS));
    ck_assert_str_eq(contents(), "0:control 1:control 2:empty");
}
END_TEST

START_TEST(the_dirty_ratio_and_the_lags_decide_when)
{
    fixture.config.min_cleanable_dirty_ratio = 0.5;
    fixture.config.min_compaction_lag_ms = 100;
    fixture.config.max_compaction_lag_ms = 500;
    kl_log_configure(fixture.log, &fixture.config);
    put("a", "1");
    put("b", "1");
    put("c", "1");
    seal();
    ck_assert(!compact_at(99));
    ck_assert(compact_at(100));

    put("a", "2");
    seal();
    put("b", "2");
    fixture_commit(&fixture);
    ck_assert(!compact_at(500));
    ck_assert(compact_at(501));
    ck_assert_str_eq(contents(), "1:b=1 2:c=1 3:a=2 4:b=2");
    ck_assert(kl_log_manager_compact(fixture.manager, kl_wall_ms() + 501));
    ck_assert_str_eq(contents(), "2:c=1 3:a=2 4:b=2");
}
END_TEST

static const char *key_of(int number)
{
    return kl_arena_format(&fixture.arena, "k%d", number).data;
}

START_TEST(a_small_offset_map_compacts_the_log_in_several_rounds)
{
    fixture.options.config.cleaner_dedupe_buffer_bytes = 256;
    kl_log_manager_configure(fixture.manager, &fixture.options.config);
    for (int pass = 0; pass < 2; pass++) {
        struct kl_buf batch = { 0 };
        struct kl_batch_builder builder;
        const struct kl_batch_header header = kl_batch_header_empty();
        kl_batch_builder_init(&builder, &batch, &header, KL_DEFAULT_LEVEL);
        for (int i = 0; i < 50; i++) {
            kl_batch_builder_append(&builder, FIXTURE_TIME, kl_str_bytes(kl_str_from(key_of(i))),
                                    KL_BYTES_EMPTY);
        }
        kl_batch_builder_finish(&builder);
        struct kl_appended appended;
        ck_assert_ok(kl_log_append(fixture.log, &(struct kl_append){ batch.data, batch.size },
                                   &appended, NULL));
        kl_buf_fini(&batch);
    }
    seal();
    int rounds = 0;
    while (compact_at(0)) {
        rounds++;
    }
    ck_assert_int_eq(rounds, 9);
    struct kl_buf expected = { 0 };
    for (int i = 0; i < 50; i++) {
        kl_buf_printf(&expected, " %d:k%d=", 50 + i, i);
    }
    ck_assert_str_eq(contents(), (const char *)expected.data + 1);
    kl_buf_fini(&expected);
}
END_TEST

START_TEST(the_throttle_slows_a_round_and_closing_interrupts_it)
{
    put("a", "1");
    put("a", "2");
    seal();
    fixture.options.config.cleaner_max_bytes_per_second = 2000;
    kl_log_manager_configure(fixture.manager, &fixture.options.config);
    const int64_t size = kl_log_stats(fixture.log).size_bytes;
    const int64_t started_ms = kl_monotonic_ms();
    ck_assert(compact_at(0));
    ck_assert_int_ge(kl_monotonic_ms() - started_ms, 2 * size * 1000 / 2000);

    put("a", "3");
    seal();
    fixture.options.config.cleaner_max_bytes_per_second = 0.001;
    kl_log_manager_configure(fixture.manager, &fixture.options.config);
    kl_log_manager_start(fixture.manager);
    fixture_restart(&fixture, true);
    ck_assert_str_eq(contents(), "1:a=2 2:a=3");
}
END_TEST

START_TEST(damage_stops_compaction_and_keeps_its_bad_checksum)
{
    fixture_append(&fixture, (struct sample){ .count = 2, .key = "a" });
    seal();
    const char *path = fixture_segment_path(&fixture, 0, ".log");
    const int64_t size = size_of(path);
    overwrite(path, size - 10, "!", 1);
    ck_assert(!compact_at(0));
    ck_assert_int_eq(size_of(path), size);
    ck_assert_int_eq(metric_value("klamm_log_uncleanable_partitions"), 1);
    ck_assert_uint_eq(fixture.failed_dirs, 0);
}
END_TEST

static int truncate_meanwhile(void *arg, enum kl_file_step step, const char *path)
{
    (void)arg;
    if (step == KL_STEP_SYNC && kl_str_ends_with(kl_str_from(path), KL_STR(".log.cleaned"))) {
        ck_assert_ok(kl_log_truncate(fixture.log, 1, NULL));
    }
    return 0;
}

START_TEST(a_truncation_cancels_a_running_compaction)
{
    put("a", "1");
    put("a", "2");
    seal();
    kl_file_set_fault_hook(truncate_meanwhile, NULL);
    ck_assert(!compact_at(0));
    ck_assert_str_eq(contents(), "0:a=1");
    ck_assert_str_eq(files(".cleaned"), "");
}
END_TEST

static void write_history(void)
{
    put("a", "1");
    put_in_txn(7, 0, "b", "aborted");
    seal();
    put("b", "1");
    fixture_end_txn(&fixture, 7, false);
    seal();
    put("c", "1");
    seal();
    put_in_txn(7, 1, "a", "aborted");
    put("c", "2");
    fixture_end_txn(&fixture, 7, false);
    seal();
    fixture.config.segment_bytes = 400;
    kl_log_configure(fixture.log, &fixture.config);
    fixture_settle(&fixture);
}

/* As if file.delete.delay.ms had passed before the power cut. */
static void remove_deleted_segments(void)
{
    for (int64_t offset = 0; offset < 8; offset++) {
        ck_assert_ok(kl_path_remove(fixture_segment_path(&fixture, offset, ".log.deleted"), NULL));
    }
}

START_TEST(a_power_cut_at_each_step_of_compaction_loses_and_exposes_nothing)
{
    kl_logger_set_level(KL_LOGGER_STORAGE, KL_LEVEL_FATAL);
    struct kl_rng fate = unit_rng();
    int steps = 0;
    for (bool has_stopped = true; has_stopped; steps++) {
        write_history();
        struct disk disk;
        disk_start(&disk, fixture.dirs[0], steps);
        compact_at(0);
        fixture_kill(&fixture);
        has_stopped = disk.has_stopped;
        disk_finish(&disk, &fate);
        if (_i == 1) {
            remove_deleted_segments();
        }

        /* The first attempt to recover is cut short as well. */
        disk_start(&disk, fixture.dirs[0], (int)kl_rng_below(&fate, 32));
        fixture_try_open(&fixture, NULL);
        fixture_kill(&fixture);
        disk_finish(&disk, &fate);

        fixture_open(&fixture);
        ck_assert(!kl_log_identity(fixture.log)->was_damaged);
        ck_assert_int_eq(kl_log_offsets(fixture.log).last_stable, 8);
        if (strstr(contents(), "1:b=aborted")) {
            ck_assert(
                strstr(fixture_read(&fixture, (struct kl_read_request){ .list_aborted = true }),
                       "aborted 7@1"));
        }
        compact_at(0);
        ck_assert_str_eq(contents(), "0:a=1 2:b=1 3:abort 5:empty 6:c=2 7:abort");
        ck_assert_str_eq(files(".swap"), "");
        ck_assert_str_eq(files(".cleaned"), "");
        stop();
        start();
    }
    ck_assert_int_gt(steps, 50);
}
END_TEST

UNIT_CASE(compaction, tc)
{
    tcase_set_timeout(tc, 300);
    tcase_add_checked_fixture(tc, start, stop);
    tcase_add_loop_test(tc, the_newest_value_of_each_key_stays_and_segments_merge, 0, 2);
    tcase_add_loop_test(tc, a_batch_keeps_its_extent_codec_and_sequences, 0, KL_COMPRESSION_COUNT);
    tcase_add_test(tc, a_read_in_a_gap_runs_on_into_later_segments);
    tcase_add_test(tc, truncating_into_a_gap_ends_the_log_exactly_there);
    tcase_add_test(tc, a_tombstone_outlasts_its_value_by_the_delete_retention);
    tcase_add_test(tc, an_idle_log_drops_its_tombstones_after_a_restart);
    tcase_add_test(tc, tombstones_and_markers_wait_for_every_replica);
    tcase_add_test(tc, aborted_records_go_and_displace_nothing);
    tcase_add_test(tc, a_marker_stays_while_its_producers_empty_last_batch_does);
    tcase_add_test(tc, nothing_at_or_beyond_an_open_transaction_is_compacted);
    tcase_add_test(tc, an_unknown_control_record_stays);
    tcase_add_test(tc, the_dirty_ratio_and_the_lags_decide_when);
    tcase_add_test(tc, a_small_offset_map_compacts_the_log_in_several_rounds);
    tcase_add_test(tc, the_throttle_slows_a_round_and_closing_interrupts_it);
    tcase_add_test(tc, damage_stops_compaction_and_keeps_its_bad_checksum);
    tcase_add_test(tc, a_truncation_cancels_a_running_compaction);
    tcase_add_loop_test(tc, a_power_cut_at_each_step_of_compaction_loses_and_exposes_nothing, 0, 2);
}
