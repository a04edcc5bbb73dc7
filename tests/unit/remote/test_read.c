/* Reading batches, timestamps and aborted transactions from a remote segment. */
#include "fixture.h"

/* The batches are 100, 103-104, 107-109, 112, 115-116 and 119-121. */
static const struct sample_shape gapped = {
    .start_offset = 100, .batch_count = 6, .value_bytes = 10, .gap = 2
};

static struct fixture fixture;
static struct sample sample;

static void set_up(void)
{
    fixture = (struct fixture){ 0 };
    fixture_open(&fixture, "");
    sample_init(&sample, gapped);
}

static void tear_down(void)
{
    sample_fini(&sample);
    fixture_fini(&fixture);
}

/* Asserts that the read returns the batches with the indexes [first, end). */
static void assert_read(struct kl_remote_read_request read, size_t first, size_t end)
{
    struct kl_read_result result;
    read.until_offset = read.until_offset ? read.until_offset : INT64_MAX;
    ck_assert_ok(kl_remote_read(fixture.storage, &sample.segment, &read, &result, NULL));
    struct kl_bytes expected = KL_BYTES_EMPTY;
    int64_t next_offset = read.offset;
    for (size_t i = first; i < end; i++) {
        expected.data = sample.log.data + sample.batches.items[first].position;
        expected.size += sample.batches.items[i].size;
        next_offset = sample.batches.items[i].last_offset + 1;
    }
    ck_assert(kl_bytes_equal(kl_buf_bytes(&result.copy), expected));
    ck_assert_int_eq(result.next_offset, next_offset);
    ck_assert(result.has_more == (end < sample.batches.count));
    kl_read_result_fini(&result);
}

START_TEST(a_read_starts_at_the_batch_that_holds_or_follows_its_offset)
{
    sample.segment.end_offset += 3;
    fixture_copy(&fixture, &sample);
    for (int64_t offset = 98; offset < 128; offset++) {
        size_t first = 0;
        while (first < 6 && sample.batches.items[first].last_offset < offset) {
            first++;
        }
        assert_read((struct kl_remote_read_request){ .offset = offset, .at_least_one = true },
                    first, KL_MIN(first + 1, 6));
        assert_read((struct kl_remote_read_request){ .offset = offset, .max_bytes = SIZE_MAX },
                    first, 6);
    }
}
END_TEST

START_TEST(a_read_keeps_to_its_limits)
{
    fixture_copy(&fixture, &sample);
    const size_t two = sample.batches.items[2].position;
    assert_read((struct kl_remote_read_request){ .offset = 100, .max_bytes = two }, 0, 2);
    assert_read((struct kl_remote_read_request){ .offset = 100, .max_bytes = two - 1 }, 0, 1);
    assert_read((struct kl_remote_read_request){ .offset = 100, .max_bytes = 1 }, 0, 0);
    struct kl_remote_read_request read = {
        .offset = 103, .until_offset = 112, .max_bytes = KL_MIB, .at_least_one = true
    };
    assert_read(read, 1, 3);
    read.until_offset = 103;
    assert_read(read, 1, 1);
}
END_TEST

static void assert_found(int64_t timestamp, int64_t from_offset, int64_t offset)
{
    struct kl_timed_offset found;
    ck_assert_ok(kl_remote_find_time(fixture.storage, &sample.segment, timestamp, from_offset,
                                     &found, NULL));
    ck_assert_int_eq(found.offset, offset);
    ck_assert_int_eq(found.timestamp, offset < 0 ? -1 : sample_timestamp(offset));
    ck_assert_int_eq(found.leader_epoch, offset < 0 ? -1 : offset < 112 ? 4 : 10);
}

START_TEST(a_time_search_finds_the_first_record_that_is_late_enough)
{
    if (_i == 1) {
        /* The entry for offset 112 now claims a time before the segment's first. */
        struct kl_buf *index = &sample.indexes[KL_REMOTE_TIME_INDEX];
        memset(index->data + 12, 0, 8);
    }
    fixture_copy(&fixture, &sample);
    assert_found(0, 0, 100);
    assert_found(sample_timestamp(104), 0, 104);
    assert_found(sample_timestamp(104) + 1, 0, 107);
    assert_found(sample_timestamp(108), 0, 108);
    assert_found(sample_timestamp(112), 0, 112);
    assert_found(sample_timestamp(121), 0, 121);
    assert_found(sample_timestamp(121) + 1, 0, -1);
    assert_found(0, 109, 109);
    assert_found(sample_timestamp(104), 116, 116);
    assert_found(0, 122, -1);
}
END_TEST

/* expected has the producer id of each transaction as a digit. */
static void assert_aborted(int64_t from, int64_t until, const char *expected, bool is_complete)
{
    struct kl_read_result result = { 0 };
    /* The second time stands for another segment that overlaps this one. */
    for (int i = 0; i < 2; i++) {
        bool reported;
        ck_assert_ok(kl_remote_collect_aborted(fixture.storage, &sample.segment, from, until,
                                               &result, &reported, NULL));
        ck_assert(reported == is_complete);
        ck_assert_uint_eq(result.aborted.count, strlen(expected));
        KL_EACH(aborted, result.aborted) {
            ck_assert_int_eq(aborted->producer_id, expected[aborted - result.aborted.items] - '0');
        }
    }
    kl_read_result_fini(&result);
}

START_TEST(the_aborted_transactions_that_overlap_a_range_are_listed_once)
{
    sample_add_aborted(&sample, (struct kl_aborted_txn){ 1, 103, 104, 50 });
    sample_add_aborted(&sample, (struct kl_aborted_txn){ 2, 50, 112, 113 });
    sample_add_aborted(&sample, (struct kl_aborted_txn){ 3, 116, 119, 115 });
    fixture_copy(&fixture, &sample);
    assert_aborted(100, 103, "2", true);
    assert_aborted(104, 113, "21", true);
    assert_aborted(105, 115, "2", true);
    assert_aborted(113, 116, "", false);
    assert_aborted(100, 122, "213", false);
    assert_aborted(120, 122, "", false);
}
END_TEST

UNIT_CASE(read, tc)
{
    tcase_add_checked_fixture(tc, set_up, tear_down);
    tcase_add_test(tc, a_read_starts_at_the_batch_that_holds_or_follows_its_offset);
    tcase_add_test(tc, a_read_keeps_to_its_limits);
    tcase_add_loop_test(tc, a_time_search_finds_the_first_record_that_is_late_enough, 0, 2);
    tcase_add_test(tc, the_aborted_transactions_that_overlap_a_range_are_listed_once);
}
