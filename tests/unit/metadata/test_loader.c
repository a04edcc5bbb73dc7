/* Tests loading metadata log batches and snapshots. */
#include <stdio.h>

#include "klamm/record/control.h"
#include "sample_log.h"

static struct kl_buf batches;
static struct kl_loader *loader;

static void set_up(void)
{
    loader = kl_loader_new();
    sample_batch(&batches, 0, 1, sample_version());
}

static void tear_down(void)
{
    kl_loader_free(loader);
    kl_buf_fini(&batches);
}

static enum kl_status apply(int64_t end_offset)
{
    struct kl_bytes rest = kl_buf_bytes(&batches);
    return kl_loader_apply(loader, &rest, end_offset, NULL);
}

static struct kl_buf take_snapshot(struct kl_position *id)
{
    struct kl_buf snapshot = { 0 };
    struct kl_capture capture = kl_loader_capture(loader);
    kl_metadata_write_snapshot(&snapshot, &capture);
    *id = capture.image_end;
    kl_capture_fini(&capture);
    return snapshot;
}

START_TEST(only_batches_below_the_end_are_applied_and_only_once)
{
    sample_batch(&batches, 1, 1, sample_topic("a"));
    sample_batch(&batches, 2, 2, sample_topic("b"));
    ck_assert_ok(apply(2));
    ck_assert(has_topic(kl_loader_image(loader), "a") && !has_topic(kl_loader_image(loader), "b"));
    ck_assert_ok(apply(3));
    ck_assert(kl_position_equal(kl_loader_position(loader), (struct kl_position){ 3, 2 }));
    ck_assert_uint_eq(kl_loader_image(loader)->topics.count, 2);
}
END_TEST

START_TEST(a_gap_an_older_epoch_or_a_flipped_bit_is_corruption)
{
    sample_batch(&batches, _i == 0 ? 2 : 1, _i == 1 ? 0 : 1, sample_topic("a"));
    batches.data[batches.size - 3] ^= _i == 2;
    ck_assert_int_eq(apply(INT64_MAX), KL_CORRUPT);
}
END_TEST

START_TEST(a_large_snapshot_comes_back_whole)
{
    const int count = 20000;
    for (int i = 1; i <= count; i++) {
        char name[32];
        (void)snprintf(name, sizeof(name), "topic-%d", i);
        sample_batch(&batches, i, 3, sample_topic(name));
    }
    ck_assert_ok(apply(INT64_MAX));
    struct kl_position id;
    struct kl_buf snapshot = take_snapshot(&id);

    struct kl_loader *copy = NULL;
    ck_assert_ok(kl_loader_from_snapshot(kl_buf_bytes(&snapshot), id, &copy, NULL));
    ck_assert_uint_eq(kl_loader_image(copy)->topics.count, count);
    ck_assert_int_eq(kl_loader_image(copy)->offset, count);
    ck_assert_int_eq(kl_loader_image(copy)->timestamp_ms, 1000 + count);
    ck_assert(kl_position_equal(kl_loader_position(copy), (struct kl_position){ count + 1, 3 }));
    kl_loader_free(copy);
    kl_buf_fini(&snapshot);
}
END_TEST

START_TEST(a_snapshot_cut_anywhere_is_damaged)
{
    ck_assert_ok(apply(INT64_MAX));
    struct kl_position id;
    struct kl_buf snapshot = take_snapshot(&id);
    for (size_t size = 0; size < snapshot.size; size++) {
        struct kl_loader *copy = NULL;
        const struct kl_bytes cut = { snapshot.data, size };
        ck_assert_int_eq(kl_loader_from_snapshot(cut, id, &copy, NULL), KL_CORRUPT);
    }
    kl_buf_fini(&snapshot);
}
END_TEST

START_TEST(an_open_transaction_is_captured_as_a_tail)
{
    sample_batch(&batches, 1, 1, sample_begin());
    sample_batch(&batches, 2, 1, sample_topic("a"));
    ck_assert_ok(apply(INT64_MAX));
    ck_assert(!has_topic(kl_loader_image(loader), "a"));

    struct kl_position id;
    struct kl_buf snapshot = take_snapshot(&id);
    struct kl_capture capture = kl_loader_capture(loader);
    ck_assert_int_eq(id.offset, 1);
    sample_batch(&capture.tail, 3, 1, sample_end());

    struct kl_loader *copy = NULL;
    struct kl_bytes rest = kl_buf_bytes(&capture.tail);
    ck_assert_ok(kl_loader_from_snapshot(kl_buf_bytes(&snapshot), id, &copy, NULL));
    ck_assert_ok(kl_loader_apply(copy, &rest, INT64_MAX, NULL));
    ck_assert(has_topic(kl_loader_image(copy), "a"));
    kl_loader_free(copy);
    kl_capture_fini(&capture);
    kl_buf_fini(&snapshot);
}
END_TEST

START_TEST(the_voters_pass_through_a_snapshot)
{
    struct kl_voters_record_endpoint endpoints[] = { { KL_STR("OTHER"), KL_STR("far"), 1 },
                                                     { KL_STR("CONTROLLER"), KL_STR("near"), 2 } };
    struct kl_voters_record_voter voters[] = { { .voter_id = 7, .endpoints = { endpoints, 2 } },
                                               { .voter_id = 3, .endpoints = { endpoints, 1 } } };
    const struct kl_voters_record record = { .voters = { voters, 2 } };
    struct kl_voter_set set;
    ck_assert(!kl_image_voter_set(kl_loader_image(loader), "CONTROLLER", &set));
    kl_metadata_write_voters(&batches, (struct kl_position){ 1, 1 }, 0, &record, true);
    ck_assert_ok(apply(INT64_MAX));
    struct kl_position id;
    struct kl_buf snapshot = take_snapshot(&id);
    ck_assert_int_eq(id.offset, 3);

    struct kl_loader *copy = NULL;
    ck_assert_ok(kl_loader_from_snapshot(kl_buf_bytes(&snapshot), id, &copy, NULL));
    ck_assert(kl_image_voter_set(kl_loader_image(copy), "CONTROLLER", &set));
    ck_assert_uint_eq(set.count, 2);
    ck_assert_int_eq(set.items[0].id, 3);
    ck_assert_str_eq(set.items[0].address.host, "far");
    ck_assert_str_eq(set.items[1].address.host, "near");
    struct kl_capture capture = kl_loader_capture(copy);
    ck_assert(capture.voters.size > 0 && capture.kraft_version.size > 0);
    kl_capture_fini(&capture);
    kl_loader_free(copy);
    kl_buf_fini(&snapshot);
}
END_TEST

UNIT_CASE(loader, tc)
{
    tcase_add_checked_fixture(tc, set_up, tear_down);
    tcase_add_test(tc, only_batches_below_the_end_are_applied_and_only_once);
    tcase_add_loop_test(tc, a_gap_an_older_epoch_or_a_flipped_bit_is_corruption, 0, 3);
    tcase_add_test(tc, a_large_snapshot_comes_back_whole);
    tcase_add_test(tc, a_snapshot_cut_anywhere_is_damaged);
    tcase_add_test(tc, an_open_transaction_is_captured_as_a_tail);
    tcase_add_test(tc, the_voters_pass_through_a_snapshot);
}
