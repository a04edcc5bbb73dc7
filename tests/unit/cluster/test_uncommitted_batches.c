/* Tests the buffering, applying and truncation of fetched metadata batches. */
#include "metadata/sample_log.h"
#include "metadata/uncommitted_batches.h"

static struct kl_uncommitted_batches uncommitted;

static enum kl_status add(int64_t offset, int32_t epoch, const char *topic)
{
    struct kl_buf batch = { 0 };
    sample_batch(&batch, offset, epoch, topic ? sample_topic(topic) : sample_version());
    const enum kl_status status =
        kl_uncommitted_batches_add(&uncommitted, kl_buf_bytes(&batch), NULL);
    kl_buf_fini(&batch);
    return status;
}

static bool shows(const char *topic)
{
    return has_topic(kl_loader_image(uncommitted.loader), topic);
}

/* Offsets 0 and 1 are committed, and 2 and 3 are not. */
static void set_up(void)
{
    kl_uncommitted_batches_init(&uncommitted, kl_loader_new());
    ck_assert_ok(add(0, 1, NULL));
    ck_assert_ok(add(1, 1, "a"));
    ck_assert_ok(add(2, 1, "b"));
    ck_assert_ok(add(3, 2, "c"));
    ck_assert_ok(kl_uncommitted_batches_commit(&uncommitted, 2, NULL));
}

static void tear_down(void)
{
    kl_uncommitted_batches_fini(&uncommitted);
}

START_TEST(records_wait_for_the_high_watermark)
{
    ck_assert(shows("a") && !shows("b"));
    ck_assert_ok(kl_uncommitted_batches_commit(&uncommitted, -1, NULL));
    ck_assert(!shows("b"));
    ck_assert_ok(kl_uncommitted_batches_commit(&uncommitted, 100, NULL));
    ck_assert(shows("b") && shows("c"));
}
END_TEST

START_TEST(a_new_leader_truncates_records_by_offset)
{
    ck_assert(kl_uncommitted_batches_truncate(&uncommitted, (struct kl_position){ 2, 1 }));
    ck_assert_ok(add(2, 3, "d"));
    ck_assert_ok(kl_uncommitted_batches_commit(&uncommitted, 100, NULL));
    ck_assert(shows("d") && !shows("b") && !shows("c"));
}
END_TEST

START_TEST(a_new_leader_truncates_an_epoch_that_it_never_saw)
{
    ck_assert(kl_uncommitted_batches_truncate(&uncommitted, (struct kl_position){ 9, 1 }));
    ck_assert(kl_position_equal(uncommitted.end, (struct kl_position){ 3, 1 }));
}
END_TEST

START_TEST(applied_records_cannot_be_truncated)
{
    ck_assert(!kl_uncommitted_batches_truncate(&uncommitted, (struct kl_position){ 1, 1 }));
    ck_assert(!kl_uncommitted_batches_truncate(&uncommitted, (struct kl_position){ 9, 0 }));
    ck_assert_int_eq(uncommitted.end.offset, 4);
}
END_TEST

START_TEST(a_batch_out_of_place_or_damaged_is_not_taken)
{
    ck_assert_int_eq(add(5, 2, "gap"), KL_INVALID);
    ck_assert_int_eq(add(4, 1, "old"), KL_INVALID);
    struct kl_buf batch = { 0 };
    sample_batch(&batch, 4, 2, sample_topic("d"));
    ck_assert_ok(kl_uncommitted_batches_add(&uncommitted,
                                            (struct kl_bytes){ batch.data, batch.size - 1 }, NULL));
    batch.data[batch.size - 3] ^= 1;
    ck_assert_int_eq(kl_uncommitted_batches_add(&uncommitted, kl_buf_bytes(&batch), NULL),
                     KL_CORRUPT);
    ck_assert_int_eq(uncommitted.end.offset, 4);
    kl_buf_fini(&batch);
}
END_TEST

UNIT_CASE(uncommitted, tc)
{
    tcase_add_checked_fixture(tc, set_up, tear_down);
    tcase_add_test(tc, records_wait_for_the_high_watermark);
    tcase_add_test(tc, a_new_leader_truncates_records_by_offset);
    tcase_add_test(tc, a_new_leader_truncates_an_epoch_that_it_never_saw);
    tcase_add_test(tc, applied_records_cannot_be_truncated);
    tcase_add_test(tc, a_batch_out_of_place_or_damaged_is_not_taken);
}
