/* The share-partition's state machine, one rule at a time. */
#include <inttypes.h>

#include "fixture.h"
#include "klamm/base/buf.h"
#include "unit.h"

#define ANN 1
#define BOB 2

#define GAP "0"
#define ACCEPT "1"
#define RELEASE "2"
#define REJECT "3"
#define RENEW "4"

static struct fixture f;

static const struct kl_share_limits defaults = {
    .lock_duration_ms = LOCK_MS,
    .delivery_count_limit = 5,
    .max_record_locks = 100,
};

static void setup(void)
{
    f = fixture_new(defaults);
}

static void teardown(void)
{
    fixture_fini(&f);
}

static const char *keep(struct kl_buf *text)
{
    const char *kept = kl_arena_str(&f.arena, kl_str_trim(kl_buf_str(text))).data;
    kl_buf_fini(text);
    return kept;
}

/* Fetches, and describes the result like "0-9x1", where 1 is the delivery count. */
static const char *fetch_as(uint64_t member, int32_t max_records, bool is_record_limited)
{
    const struct kl_share_fetch_response_acquired_array acquired =
        fixture_fetch(&f, member, max_records, is_record_limited);
    struct kl_buf text = { 0 };
    KL_EACH(range, acquired) {
        kl_buf_printf(&text, "%" PRId64 "-%" PRId64 "x%d ", range->first_offset, range->last_offset,
                      range->delivery_count);
    }
    return keep(&text);
}

static const char *fetch(uint64_t member)
{
    return fetch_as(member, 500, false);
}

/* Begins a write, and describes it like "start 3, 2 finished: 5-6 state 2 x1". */
static const char *begin_write(void)
{
    const struct kl_share_state state = kl_share_partition_begin_write(&f.partition, &f.arena);
    struct kl_buf text = { 0 };
    kl_buf_printf(&text, "start %" PRId64 ", %d finished:", state.start_offset,
                  state.delivery_complete_count);
    KL_EACH(batch, state.batches) {
        kl_buf_printf(&text, " %" PRId64 "-%" PRId64 " state %d x%d", batch->first_offset,
                      batch->last_offset, batch->delivery_state, batch->delivery_count);
    }
    return keep(&text);
}

static const char *store(void)
{
    const char *written = begin_write();
    kl_share_partition_end_write(&f.partition, true);
    return written;
}

static enum kl_wire_error acknowledge(uint64_t member, int64_t first, int64_t last,
                                      const char *types)
{
    return fixture_acknowledge(&f, member, first, last, types).error;
}

/* Acknowledges and stores, and returns what was written. */
static const char *settle(uint64_t member, int64_t first, int64_t last, const char *types)
{
    ck_assert_int_eq(acknowledge(member, first, last, types), KL_WIRE_NONE);
    return store();
}

static bool load(int64_t start_offset, struct kl_state_batch *batches, size_t count)
{
    kl_share_partition_fini(&f.partition);
    const struct kl_share_state stored = { .start_offset = start_offset,
                                           .batches = { batches, count } };
    return kl_share_partition_init(&f.partition, defaults, &stored, 7);
}

START_TEST(members_get_different_batches)
{
    fixture_append(&f, 10, true);
    fixture_append(&f, 10, true);
    ck_assert_str_eq(fetch_as(ANN, 4, false), "0-9x1");
    ck_assert_str_eq(fetch(BOB), "10-19x1");
    ck_assert_str_eq(fetch(ANN), "");
    ck_assert(!f.partition.needs_write);
}
END_TEST

START_TEST(the_record_limit_mode_splits_a_batch)
{
    fixture_append(&f, 10, true);
    ck_assert_str_eq(fetch_as(ANN, 4, true), "0-3x1");
    ck_assert_str_eq(fetch_as(BOB, 4, true), "4-7x1");
    settle(ANN, 0, 3, RELEASE);
    ck_assert_str_eq(fetch_as(BOB, 5, true), "0-3x2 8-8x1");
}
END_TEST

START_TEST(acknowledging_in_order_writes_only_the_start_offset)
{
    fixture_append(&f, 10, true);
    fetch(ANN);
    ck_assert_str_eq(settle(ANN, 0, 9, ACCEPT), "start 10, 0 finished:");
    ck_assert_int_eq(f.partition.start_offset, 10);
    ck_assert(kl_share_partition_is_idle(&f.partition));
}
END_TEST

START_TEST(each_offset_can_have_its_own_type)
{
    fixture_append(&f, 6, true);
    fetch(ANN);
    ck_assert_str_eq(settle(ANN, 0, 5, "121304"),
                     "start 1, 3 finished: 1-1 state 0 x1 2-2 state 2 x1 3-4 state 4 x1");
    ck_assert_str_eq(fetch(BOB), "1-1x2");
    ck_assert_str_eq(settle(BOB, 1, 1, ACCEPT), "start 5, 0 finished:");
}
END_TEST

START_TEST(a_released_record_is_available_only_once_that_is_stored)
{
    fixture_append(&f, 3, true);
    fetch(ANN);
    ck_assert(fixture_acknowledge(&f, ANN, 0, 2, RELEASE).awaits_write);
    begin_write();
    ck_assert_str_eq(fetch(BOB), "");
    kl_share_partition_end_write(&f.partition, true);
    ck_assert_str_eq(fetch(BOB), "0-2x2");
}
END_TEST

START_TEST(a_faulty_acknowledgement_changes_nothing)
{
    fixture_append(&f, 5, true);
    fixture_append(&f, 5, true);
    ck_assert_int_eq(acknowledge(ANN, 0, 0, ACCEPT), KL_WIRE_INVALID_RECORD_STATE);
    fetch_as(ANN, 1, false);
    fetch(BOB);
    ck_assert_int_eq(acknowledge(ANN, 0, 5, ACCEPT), KL_WIRE_INVALID_RECORD_STATE);
    ck_assert_int_eq(acknowledge(BOB, 5, INT64_MAX, ACCEPT), KL_WIRE_INVALID_REQUEST);
    ck_assert_int_eq(acknowledge(ANN, 3, 2, ACCEPT), KL_WIRE_INVALID_REQUEST);
    ck_assert_int_eq(acknowledge(ANN, -1, 2, ACCEPT), KL_WIRE_INVALID_REQUEST);
    ck_assert_int_eq(acknowledge(ANN, 0, 4, "11"), KL_WIRE_INVALID_REQUEST);
    ck_assert_int_eq(acknowledge(ANN, 0, 4, ""), KL_WIRE_INVALID_REQUEST);
    ck_assert_int_eq(acknowledge(ANN, 0, 4, "5"), KL_WIRE_INVALID_REQUEST);
    ck_assert(!f.partition.needs_write);
    ck_assert_int_eq(acknowledge(ANN, 0, 4, ACCEPT), KL_WIRE_NONE);
    ck_assert_int_eq(acknowledge(ANN, 0, 4, RELEASE), KL_WIRE_INVALID_RECORD_STATE);
}
END_TEST

START_TEST(a_lock_expires_unless_it_is_renewed)
{
    fixture_append(&f, 4, true);
    fetch(ANN);
    f.now_ms += LOCK_MS - 1;
    ck_assert_int_eq(kl_share_partition_expire(&f.partition, f.now_ms), 0);
    ck_assert(!fixture_acknowledge(&f, ANN, 2, 3, RENEW).awaits_write);
    f.now_ms++;
    /* The deadline counts even if the timer is late. */
    ck_assert_int_eq(acknowledge(ANN, 0, 1, ACCEPT), KL_WIRE_INVALID_RECORD_STATE);
    ck_assert_int_eq(kl_share_partition_expire(&f.partition, f.now_ms), 2);
    ck_assert_int_eq(kl_share_partition_deadline_ms(&f.partition), f.now_ms + LOCK_MS - 1);
    ck_assert_str_eq(fetch(BOB), "0-1x2");
    ck_assert_str_eq(store(), "start 0, 0 finished: 0-1 state 0 x1");
}
END_TEST

START_TEST(a_leaving_member_releases_only_its_own_records)
{
    fixture_append(&f, 2, true);
    fixture_append(&f, 2, true);
    fetch_as(ANN, 1, false);
    fetch(BOB);
    kl_share_partition_release(&f.partition, BOB);
    ck_assert_str_eq(fetch(ANN), "2-3x2");
}
END_TEST

START_TEST(a_failed_write_gives_the_records_back_to_their_member)
{
    fixture_append(&f, 4, true);
    fetch(ANN);
    settle(ANN, 2, 3, ACCEPT);
    acknowledge(ANN, 0, 1, ACCEPT);
    ck_assert_str_eq(begin_write(), "start 4, 0 finished:");
    kl_share_partition_end_write(&f.partition, false);
    ck_assert_str_eq(fetch(BOB), "");
    /* The failed write may have made the coordinator forget 2-3. */
    ck_assert_str_eq(store(), "start 0, 2 finished: 2-3 state 2 x1");
    ck_assert_str_eq(settle(ANN, 0, 1, ACCEPT), "start 4, 0 finished:");
}
END_TEST

START_TEST(a_rollback_after_the_member_left_releases_the_records)
{
    fixture_append(&f, 2, true);
    fetch(ANN);
    acknowledge(ANN, 0, 1, ACCEPT);
    begin_write();
    kl_share_partition_release(&f.partition, ANN);
    ck_assert_int_eq(kl_share_partition_expire(&f.partition, f.now_ms + LOCK_MS), 0);
    kl_share_partition_end_write(&f.partition, false);
    ck_assert_int_eq(kl_share_partition_expire(&f.partition, f.now_ms), 2);
}
END_TEST

START_TEST(an_acknowledgement_during_a_write_waits_for_the_next)
{
    fixture_append(&f, 4, true);
    fetch(ANN);
    acknowledge(ANN, 0, 1, ACCEPT);
    begin_write();
    acknowledge(ANN, 2, 3, ACCEPT);
    kl_share_partition_end_write(&f.partition, true);
    ck_assert_int_eq(f.partition.start_offset, 2);
    ck_assert_str_eq(store(), "start 4, 0 finished:");
}
END_TEST

START_TEST(a_record_that_keeps_failing_is_isolated_and_then_archived)
{
    fixture_append(&f, 16, true);
    static const struct {
        const char *acquired;
        int64_t last_offset;
    } deliveries[] = {
        { "0-15x1", 15 }, { "0-15x2", 15 }, { "0-15x3", 15 }, { "0-7x4", 7 }, { "0-0x5", 0 },
    };
    for (size_t i = 0; i < KL_COUNT_OF(deliveries); i++) {
        ck_assert_str_eq(fetch(ANN), deliveries[i].acquired);
        settle(ANN, 0, deliveries[i].last_offset, RELEASE);
    }
    ck_assert_int_eq(f.partition.start_offset, 1);
    ck_assert_str_eq(fetch(ANN), "1-1x5");
}
END_TEST

START_TEST(the_in_flight_limit_stops_new_records_but_not_repeated_ones)
{
    for (int i = 0; i < 3; i++) {
        fixture_append(&f, 60, true);
    }
    ck_assert_str_eq(fetch(ANN), "0-119x1");
    settle(ANN, 1, 119, ACCEPT);
    ck_assert_int_eq(kl_share_partition_next_offset(&f.partition), -1);
    settle(ANN, 0, 0, RELEASE);
    ck_assert_str_eq(fetch(BOB), "0-0x2");
    settle(BOB, 0, 0, ACCEPT);
    ck_assert_str_eq(fetch(BOB), "120-179x1");
}
END_TEST

START_TEST(a_huge_batch_is_delivered_in_parts)
{
    fixture_append(&f, INT32_MAX, true);
    ck_assert_str_eq(fetch(ANN), "0-32767x1");
    settle(ANN, 0, 32767, GAP);
    ck_assert_str_eq(fetch(ANN), "32768-65535x1");
}
END_TEST

START_TEST(markers_aborted_batches_and_compacted_gaps_are_archived)
{
    f.log_end_offset = 3;
    fixture_append(&f, 2, true);
    fixture_append(&f, 4, false);
    f.log_end_offset += 5;
    fixture_append(&f, 1, true);
    f.log_end_offset += 2;
    ck_assert_str_eq(fetch(ANN), "3-4x1 14-14x1");
    ck_assert_str_eq(store(), "start 3, 11 finished: 5-13 state 4 x0 15-16 state 4 x0");
    acknowledge(ANN, 3, 4, ACCEPT);
    ck_assert_str_eq(settle(ANN, 14, 14, ACCEPT), "start 17, 0 finished:");
}
END_TEST

START_TEST(the_log_start_skips_available_records_and_leaves_acquired_ones)
{
    fixture_append(&f, 4, true);
    fixture_append(&f, 6, true);
    fetch_as(ANN, 1, false);
    settle(ANN, 0, 1, RELEASE);
    kl_share_partition_skip(&f.partition, 0, 7);
    ck_assert_int_eq(f.partition.start_offset, 2);
    ck_assert_str_eq(fetch(BOB), "7-9x1");
    ck_assert_str_eq(settle(ANN, 2, 3, ACCEPT), "start 7, 0 finished:");
}
END_TEST

START_TEST(a_dead_letter_is_written_between_two_writes_of_the_state)
{
    f.partition.limits.has_dead_letter_topic = true;
    f.partition.limits.delivery_count_limit = 1;
    fixture_append(&f, 3, true);
    fetch(ANN);
    acknowledge(ANN, 0, 2, REJECT RELEASE GAP);
    ck_assert_str_eq(begin_write(), "start 0, 1 finished: 0-1 state 3 x1 2-2 state 4 x1");
    ck_assert(!kl_share_range_awaits_dead_letters(&f.partition.ranges.items[0]));
    kl_share_partition_end_write(&f.partition, true);
    ck_assert(kl_share_range_awaits_dead_letters(&f.partition.ranges.items[0]));
    ck_assert(f.partition.ranges.items[0].is_rejected && !f.partition.ranges.items[1].is_rejected);
    ck_assert(!kl_share_partition_is_idle(&f.partition));
    kl_share_partition_finish_archiving(&f.partition, 0, 1);
    ck_assert_str_eq(store(), "start 3, 0 finished:");
}
END_TEST

START_TEST(a_new_leader_delivers_what_was_acquired_or_available)
{
    fixture_append(&f, 20, true);
    struct kl_state_batch batches[] = {
        { 0, 5, KL_DELIVERY_ACKNOWLEDGED, 1 },
        { 8, 9, KL_DELIVERY_AVAILABLE, 2 },
        { 10, 14, KL_DELIVERY_ARCHIVED, 1 },
    };
    ck_assert(load(4, batches, KL_COUNT_OF(batches)));
    ck_assert_str_eq(fetch(ANN), "6-7x1 8-9x3 15-19x1");
}
END_TEST

START_TEST(a_chosen_start_offset_is_stored)
{
    ck_assert(load(-1, NULL, 0));
    ck_assert_str_eq(store(), "start 7, 0 finished:");
}
END_TEST

START_TEST(malformed_stored_state_is_refused)
{
    struct kl_state_batch cases[][2] = {
        { { 0, 5, 2, 1 }, { 5, 6, 2, 1 } },         { { 0, 5, 2, 1 }, { 7, 6, 2, 1 } },
        { { 0, 5, 2, 1 }, { 6, 6, 5, 1 } },         { { 0, 5, 2, 1 }, { 6, 6, 0, -1 } },
        { { 0, 5, 2, 1 }, { 6, INT64_MAX, 2, 1 } },
    };
    for (size_t i = 0; i < KL_COUNT_OF(cases); i++) {
        ck_assert(!load(0, cases[i], 2));
    }
}
END_TEST

START_TEST(without_memory_only_whole_ranges_can_be_acknowledged)
{
    fixture_append(&f, 10, true);
    fetch(ANN);
    int8_t accept = KL_ACKNOWLEDGE_ACCEPT;
    struct kl_share_fetch_request_batch batch = {
        .first_offset = 3, .last_offset = 4, .acknowledge_types = { .items = &accept, .count = 1 }
    };
    const struct kl_share_acknowledgement request = { .member = ANN,
                                                      .batches = { .items = &batch, .count = 1 },
                                                      .must_not_grow = true };
    ck_assert_int_eq(kl_share_partition_acknowledge(&f.partition, &request).error,
                     KL_WIRE_THROTTLING_QUOTA_EXCEEDED);
    batch.first_offset = 0;
    batch.last_offset = 9;
    ck_assert_int_eq(kl_share_partition_acknowledge(&f.partition, &request).error, KL_WIRE_NONE);
}
END_TEST

UNIT_CASE(partition, tc)
{
    tcase_add_checked_fixture(tc, setup, teardown);
    tcase_add_test(tc, members_get_different_batches);
    tcase_add_test(tc, the_record_limit_mode_splits_a_batch);
    tcase_add_test(tc, acknowledging_in_order_writes_only_the_start_offset);
    tcase_add_test(tc, each_offset_can_have_its_own_type);
    tcase_add_test(tc, a_released_record_is_available_only_once_that_is_stored);
    tcase_add_test(tc, a_faulty_acknowledgement_changes_nothing);
    tcase_add_test(tc, a_lock_expires_unless_it_is_renewed);
    tcase_add_test(tc, a_leaving_member_releases_only_its_own_records);
    tcase_add_test(tc, a_failed_write_gives_the_records_back_to_their_member);
    tcase_add_test(tc, a_rollback_after_the_member_left_releases_the_records);
    tcase_add_test(tc, an_acknowledgement_during_a_write_waits_for_the_next);
    tcase_add_test(tc, a_record_that_keeps_failing_is_isolated_and_then_archived);
    tcase_add_test(tc, the_in_flight_limit_stops_new_records_but_not_repeated_ones);
    tcase_add_test(tc, a_huge_batch_is_delivered_in_parts);
    tcase_add_test(tc, markers_aborted_batches_and_compacted_gaps_are_archived);
    tcase_add_test(tc, the_log_start_skips_available_records_and_leaves_acquired_ones);
    tcase_add_test(tc, a_dead_letter_is_written_between_two_writes_of_the_state);
    tcase_add_test(tc, a_new_leader_delivers_what_was_acquired_or_available);
    tcase_add_test(tc, a_chosen_start_offset_is_stored);
    tcase_add_test(tc, malformed_stored_state_is_refused);
    tcase_add_test(tc, without_memory_only_whole_ranges_can_be_acknowledged);
}
