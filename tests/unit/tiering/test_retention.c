/* Retention across both tiers. The store has the offsets 0 to 299 in three segments of 1000 bytes,
 * and the local log starts at 200. */
#include "klamm/tiering/retention.h"

#include "fixture.h"
#include "unit.h"

static const struct kl_epoch_offset epochs[] = { { 0, 0 } };
static struct kl_segment_index *segments;
static struct kl_retention_input input;

static void setup(void)
{
    segments = fixture_index();
    for (uint32_t i = 0; i < 3; i++) {
        fixture_copy(segments, i, EPOCHS((i + 1) * INT64_C(100), { 0, i * INT64_C(100) }));
    }
    input = (struct kl_retention_input){
        .index = segments,
        .history = { epochs, 1, 400 },
        .local_start_offset = 200,
        .local_only_bytes = 1000,
        .retention_ms = -1,
        .retention_bytes = -1,
        .now_ms = 1000,
    };
}

static void teardown(void)
{
    kl_segment_index_free(segments);
}

START_TEST(time_expires_whole_segments_and_no_uncopied_record)
{
    ck_assert_int_eq(kl_retention_start_offset(&input), 0);
    input.retention_ms = 801;
    ck_assert_int_eq(kl_retention_start_offset(&input), 100);
    input.retention_ms = 800;
    ck_assert_int_eq(kl_retention_start_offset(&input), 200);
    input.retention_ms = 0;
    ck_assert_int_eq(kl_retention_start_offset(&input), 300);
}
END_TEST

START_TEST(size_keeps_at_least_the_limit_and_counts_an_overlap_once)
{
    fixture_copy(segments, 3, EPOCHS(250, { 0, 50 }));
    input.retention_bytes = 3001;
    ck_assert_int_eq(kl_retention_start_offset(&input), 0);
    input.retention_bytes = 3000;
    ck_assert_int_eq(kl_retention_start_offset(&input), 100);
    input.retention_bytes = 1500;
    ck_assert_int_eq(kl_retention_start_offset(&input), 250);
}
END_TEST

START_TEST(a_new_leader_adopts_the_start_that_an_earlier_one_deleted_up_to)
{
    for (uint32_t i = 0; i < 3; i++) {
        fixture_update(segments, i, KL_SEGMENT_DELETE_STARTED);
        ck_assert_int_eq(kl_retention_start_offset(&input), i == 0 ? 100 : 200);
    }
}
END_TEST

START_TEST(missing_knowledge_raises_nothing)
{
    input.retention_ms = 0;
    input.history = EPOCHS(400, { 0, 200 });
    ck_assert_int_eq(kl_retention_start_offset(&input), 0);

    struct kl_segment_index *lagging = fixture_index();
    input.history.items = epochs;
    input.index = lagging;
    ck_assert_int_eq(kl_retention_start_offset(&input), 0);
    kl_segment_index_free(lagging);
}
END_TEST

START_TEST(a_segment_is_deleted_only_below_the_start_by_a_current_leader)
{
    input.start_offset = 199;
    input.deletable_end_offset = 300;
    ck_assert(kl_retention_may_delete(&input, 0));
    ck_assert(!kl_retention_may_delete(&input, 1));
    fixture_copy(segments, 3, EPOCHS(20, { 1, 10 }));
    ck_assert(!kl_retention_may_delete(&input, 1));
    input.leader_epoch = 1;
    ck_assert(kl_retention_may_delete(&input, 1));
}
END_TEST

START_TEST(the_log_start_alone_deletes_no_segment)
{
    input.start_offset = 200;
    ck_assert_int_eq(kl_retention_expired_end_offset(&input), 0);
    input.deletable_end_offset = 99;
    ck_assert(!kl_retention_may_delete(&input, 0));
    input.deletable_end_offset = 100;
    ck_assert(kl_retention_may_delete(&input, 0));
    ck_assert(!kl_retention_may_delete(&input, 1));
}
END_TEST

START_TEST(segments_below_the_log_start_still_expire)
{
    input.start_offset = 200;
    input.retention_ms = 801;
    ck_assert_int_eq(kl_retention_expired_end_offset(&input), 100);
    input.retention_ms = 0;
    ck_assert_int_eq(kl_retention_expired_end_offset(&input), 200);
    input.retention_ms = -1;
    input.retention_bytes = 2001;
    ck_assert_int_eq(kl_retention_expired_end_offset(&input), 0);
    input.retention_bytes = 2000;
    ck_assert_int_eq(kl_retention_expired_end_offset(&input), 200);
}
END_TEST

START_TEST(a_copy_from_before_a_purge_notice_is_readable_and_does_not_count)
{
    fixture_start(segments, 3, EPOCHS(380, { 0, 300 }));
    const struct kl_segment_record notice = { KL_SEGMENT_DELETE_FINISHED,
                                              { .id = KL_PURGE_NOTICE_ID } };
    ck_assert(kl_segment_index_apply(segments, &notice));
    fixture_update(segments, 3, KL_SEGMENT_COPY_FINISHED);
    ck_assert_int_eq(kl_segment_index_copied_end(segments, input.history, 200), 200);
    ck_assert_int_eq(kl_retention_start_offset(&input), 0);
    fixture_copy(segments, 4, EPOCHS(300, { 0, 200 }));
    ck_assert_int_eq(kl_segment_index_copied_end(segments, input.history, 200), 300);
}
END_TEST

START_TEST(an_unfinished_copy_is_deleted_only_once_others_hold_its_records)
{
    fixture_start(segments, 3, EPOCHS(380, { 0, 300 }));
    ck_assert(!kl_retention_may_delete(&input, 3));
    fixture_copy(segments, 4, EPOCHS(379, { 0, 300 }));
    ck_assert(!kl_retention_may_delete(&input, 3));
    fixture_copy(segments, 5, EPOCHS(390, { 0, 379 }));
    ck_assert(kl_retention_may_delete(&input, 3));
    input.is_new_leader = true;
    ck_assert(!kl_retention_may_delete(&input, 3));
}
END_TEST

UNIT_CASE(retention, tc)
{
    tcase_add_checked_fixture(tc, setup, teardown);
    tcase_add_test(tc, time_expires_whole_segments_and_no_uncopied_record);
    tcase_add_test(tc, size_keeps_at_least_the_limit_and_counts_an_overlap_once);
    tcase_add_test(tc, a_new_leader_adopts_the_start_that_an_earlier_one_deleted_up_to);
    tcase_add_test(tc, missing_knowledge_raises_nothing);
    tcase_add_test(tc, a_segment_is_deleted_only_below_the_start_by_a_current_leader);
    tcase_add_test(tc, the_log_start_alone_deletes_no_segment);
    tcase_add_test(tc, segments_below_the_log_start_still_expire);
    tcase_add_test(tc, a_copy_from_before_a_purge_notice_is_readable_and_does_not_count);
    tcase_add_test(tc, an_unfinished_copy_is_deleted_only_once_others_hold_its_records);
}
