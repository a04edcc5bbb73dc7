/* The index of remote segments, one rule at a time. */
#include <inttypes.h>
#include <stdio.h>

#include "fixture.h"
#include "unit.h"

static struct kl_segment_index *segments;
static struct kl_arena arena;

static void setup(void)
{
    segments = fixture_index();
}

static void teardown(void)
{
    kl_segment_index_free(segments);
    kl_arena_fini(&arena);
}

/* Describes a look-up's result like "2 until 100". */
static const char *describe(bool is_found, const struct kl_segment_match *match)
{
    return is_found ? kl_arena_format(&arena, "%u until %" PRId64,
                                      fixture_number(match->segment.id), match->valid_end_offset)
                          .data
                    : "none";
}

static const char *find(struct kl_epoch_view history, int64_t offset)
{
    struct kl_segment_match match;
    return describe(kl_segment_index_find(segments, history, offset, &arena, &match), &match);
}

START_TEST(only_a_finished_copy_is_found)
{
    const struct kl_epoch_view log = EPOCHS(500, { 0, 0 });
    fixture_start(segments, 1, EPOCHS(100, { 0, 0 }));
    ck_assert_str_eq(find(log, 0), "none");
    fixture_update(segments, 1, KL_SEGMENT_COPY_FINISHED);
    ck_assert_str_eq(find(log, 0), "1 until 100");
    ck_assert_str_eq(find(log, 99), "1 until 100");
    ck_assert_str_eq(find(log, 100), "none");
    ck_assert_int_eq(kl_segment_index_stats(segments).copied_bytes, 1000);
    fixture_update(segments, 1, KL_SEGMENT_DELETE_STARTED);
    ck_assert_str_eq(find(log, 0), "none");
    ck_assert_int_eq(kl_segment_index_stats(segments).copied_bytes, 0);
    ck_assert_int_eq(kl_segment_index_stats(segments).deleted_end_offset, 100);
}
END_TEST

static const char *latest_run(int32_t max_epoch)
{
    struct kl_segment_run run;
    return kl_segment_index_latest_run(segments, max_epoch, &run)
               ? kl_arena_format(&arena, "%" PRId64 " until %" PRId64 " in epoch %d",
                                 run.start_offset, run.end_offset, run.last_epoch)
                     .data
               : "none";
}

START_TEST(the_latest_run_ends_in_the_highest_epoch_and_starts_after_the_last_gap)
{
    fixture_start(segments, 1, EPOCHS(900, { 5, 400 }));
    ck_assert_str_eq(latest_run(9), "none");
    fixture_copy(segments, 2, EPOCHS(100, { 0, 0 }));
    ck_assert_str_eq(latest_run(9), "0 until 100 in epoch 0");
    fixture_copy(segments, 3, EPOCHS(300, { 0, 200 }));
    fixture_copy(segments, 4, EPOCHS(400, { 0, 300 }));
    ck_assert_str_eq(latest_run(9), "200 until 400 in epoch 0");
    fixture_copy(segments, 5, EPOCHS(280, { 0, 240 }, { 2, 250 }));
    ck_assert_str_eq(latest_run(9), "200 until 280 in epoch 2");
    ck_assert_str_eq(latest_run(1), "200 until 400 in epoch 0");
}
END_TEST

START_TEST(a_state_that_cannot_follow_is_ignored)
{
    ck_assert(!fixture_update(segments, 1, KL_SEGMENT_COPY_FINISHED));
    fixture_copy(segments, 1, EPOCHS(100, { 0, 0 }));
    ck_assert(!fixture_start(segments, 1, EPOCHS(100, { 0, 0 })));
    ck_assert(!fixture_update(segments, 1, KL_SEGMENT_DELETE_FINISHED));
    ck_assert_int_eq(kl_segment_index_state(segments, fixture_id(1)), KL_SEGMENT_COPY_FINISHED);

    fixture_start(segments, 2, EPOCHS(200, { 0, 100 }));
    ck_assert(fixture_update(segments, 2, KL_SEGMENT_DELETE_STARTED));
    ck_assert(!fixture_update(segments, 2, KL_SEGMENT_COPY_FINISHED));
    ck_assert(fixture_update(segments, 2, KL_SEGMENT_DELETE_FINISHED));
    ck_assert_uint_eq(kl_segment_index_stats(segments).count, 1);
    ck_assert_int_eq(kl_segment_index_stats(segments).deleted_end_offset, 0);
}
END_TEST

START_TEST(records_that_the_log_lost_are_not_served)
{
    fixture_copy(segments, 1, EPOCHS(100, { 0, 0 }));
    fixture_copy(segments, 2, EPOCHS(200, { 0, 100 }, { 1, 150 }));
    const struct kl_epoch_view log = EPOCHS(300, { 0, 0 }, { 2, 120 });
    ck_assert_str_eq(find(log, 110), "2 until 120");
    ck_assert_str_eq(find(log, 120), "none");
    ck_assert_int_eq(kl_segment_index_copied_end(segments, log, 0), 120);
    fixture_copy(segments, 3, EPOCHS(250, { 0, 115 }, { 2, 120 }));
    ck_assert_str_eq(find(log, 110), "2 until 120");
    ck_assert_str_eq(find(log, 115), "3 until 250");
    ck_assert_int_eq(kl_segment_index_copied_end(segments, log, 0), 250);
}
END_TEST

START_TEST(a_search_skips_gaps_and_segments_that_fail_the_filter)
{
    const struct kl_epoch_view log = EPOCHS(500, { 0, 0 });
    fixture_copy(segments, 1, EPOCHS(100, { 0, 0 }));
    fixture_copy(segments, 2, EPOCHS(300, { 0, 200 }));
    struct kl_segment_match match;
    struct kl_segment_filter filter = { .has_min_timestamp = true, .min_timestamp = 100 };
    ck_assert_str_eq(
        describe(kl_segment_index_next(segments, log, 0, filter, &arena, &match), &match),
        "2 until 300");
    filter.min_timestamp = 300;
    ck_assert(!kl_segment_index_next(segments, log, 0, filter, &arena, &match));
    ck_assert_int_eq(kl_segment_index_copied_end(segments, log, 0), 100);
}
END_TEST

START_TEST(a_follower_finds_a_segment_by_epoch)
{
    fixture_copy(segments, 1, EPOCHS(200, { 0, 0 }, { 1, 50 }));
    fixture_copy(segments, 2, EPOCHS(150, { 0, 40 }, { 2, 50 }));
    struct kl_segment_match match;
    const struct {
        struct kl_epoch_offset at;
        const char *found;
    } cases[] = {
        { { 1, 60 }, "1 until 200" }, { { 2, 60 }, "2 until 150" }, { { 0, 45 }, "2 until 50" },
        { { 0, 60 }, "none" },        { { -1, 300 }, "none" },
    };
    for (size_t i = 0; i < KL_COUNT_OF(cases); i++) {
        const bool is_found = kl_segment_index_find_in_epoch(segments, cases[i].at, &arena, &match);
        ck_assert_str_eq(describe(is_found, &match), cases[i].found);
    }
}
END_TEST

START_TEST(custom_metadata_comes_from_the_finished_copy)
{
    fixture_start(segments, 1, EPOCHS(200, { 0, 0 }, { 1, 50 }));
    const struct kl_segment_record record = {
        KL_SEGMENT_COPY_FINISHED,
        { .id = fixture_id(1), .custom_metadata = kl_str_bytes(KL_STR("key")) },
    };
    ck_assert(kl_segment_index_apply(segments, &record));
    const struct kl_remote_segment segment = kl_segment_index_get(segments, 0, &arena);
    ck_assert_text(kl_bytes_str(segment.custom_metadata), "key");
    ck_assert_int_eq(segment.epochs.items[1].offset, 50);
}
END_TEST

/* One segment in a hundred spans a change of leader. */
START_TEST(a_million_segments_take_at_most_73_megabytes)
{
    const uint32_t count = 1000000;
    for (uint32_t i = 0; i < count; i++) {
        const int64_t start = (int64_t)i * 10;
        const int32_t epoch = (int32_t)i / 100;
        struct kl_epoch_view epochs =
            EPOCHS(start + 10, { epoch, start }, { epoch + 1, start + 5 });
        epochs.count = i % 100 == 99 ? 2 : 1;
        fixture_copy(segments, i, epochs);
    }
    const size_t memory_bytes = kl_segment_index_stats(segments).memory_bytes;
    printf("%u segments take %zu bytes\n", count, memory_bytes);
    ck_assert_uint_le(memory_bytes, 73000000);
    ck_assert_str_eq(find(EPOCHS(10000000, { 5000, 4999995 }, { 5001, 5000995 }), 5000123),
                     "500012 until 5000130");

    for (uint32_t i = 0; i < count; i++) {
        fixture_update(segments, i, KL_SEGMENT_DELETE_STARTED);
        fixture_update(segments, i, KL_SEGMENT_DELETE_FINISHED);
    }
    ck_assert_uint_le(kl_segment_index_stats(segments).memory_bytes, 1000);
}
END_TEST

UNIT_CASE(index, tc)
{
    tcase_add_checked_fixture(tc, setup, teardown);
    tcase_set_timeout(tc, 300);
    tcase_add_test(tc, only_a_finished_copy_is_found);
    tcase_add_test(tc, the_latest_run_ends_in_the_highest_epoch_and_starts_after_the_last_gap);
    tcase_add_test(tc, a_state_that_cannot_follow_is_ignored);
    tcase_add_test(tc, records_that_the_log_lost_are_not_served);
    tcase_add_test(tc, a_search_skips_gaps_and_segments_that_fail_the_filter);
    tcase_add_test(tc, a_follower_finds_a_segment_by_epoch);
    tcase_add_test(tc, custom_metadata_comes_from_the_finished_copy);
    tcase_add_test(tc, a_million_segments_take_at_most_73_megabytes);
}
