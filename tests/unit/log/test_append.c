/* Appending, rolling and syncing. */
#include <errno.h>
#include <pthread.h>
#include <semaphore.h>

#include "fixture.h"
#include "klamm/base/clock.h"

static struct fixture fixture;

static void stop(void)
{
    fixture_fini(&fixture);
}

static const char *segments(void)
{
    return fixture_names(&fixture, fixture_path(&fixture, "t-0"), ".log");
}

static void add_copy(struct kl_buf *batches, int64_t offset, int count, int32_t epoch)
{
    const size_t at = batches->size;
    sample_write(batches, (struct sample){ .count = count });
    kl_batch_assign(batches->data + at, offset, epoch);
}

/* Consumes batches. */
static struct kl_appended copy(struct kl_buf *batches, int32_t epoch)
{
    const struct kl_follower_append request = { kl_buf_bytes(batches), epoch, true };
    struct kl_appended appended;
    const enum kl_status status = kl_log_append_as_follower(fixture.log, &request, &appended, NULL);
    ck_assert_status(status, appended.refusal == KL_WIRE_NONE ? KL_OK : KL_INVALID);
    kl_buf_fini(batches);
    return appended;
}

START_TEST(a_leader_assigns_offsets_and_its_epoch)
{
    fixture_start(&fixture, 100);
    ck_assert_int_eq(fixture_append(&fixture, (struct sample){ .count = 3 }), 0);
    fixture.leader_epoch = 4;
    ck_assert_int_eq(fixture_append(&fixture, (struct sample){ .count = 2 }), 3);
    ck_assert_str_eq(fixture_read(&fixture, (struct kl_read_request){ 0 }), "0-2 3-4");
    ck_assert_int_eq(kl_log_epoch_at(fixture.log, 2), 0);
    ck_assert_int_eq(kl_log_epoch_at(fixture.log, 3), 4);
    ck_assert_int_eq(kl_log_stats(fixture.log).size_bytes,
                     size_of(fixture_segment_path(&fixture, 0, ".log")));
}
END_TEST

START_TEST(segments_roll_by_size)
{
    fixture_start(&fixture, 10);
    fixture_fill(&fixture, 25);
    fixture_settle(&fixture);
    ck_assert_str_eq(segments(), "0.log 10.log 20.log");
    ck_assert_str_eq(fixture_names(&fixture, fixture_path(&fixture, "t-0"), ".snapshot"),
                     "10.snapshot 20.snapshot");
    ck_assert_int_eq(kl_log_offsets(fixture.log).synced, 20);
    ck_assert_int_eq(fixture_offer(&fixture, (struct sample){ .count = 20 }),
                     KL_WIRE_RECORD_LIST_TOO_LARGE);
}
END_TEST

START_TEST(segments_roll_by_the_age_of_their_records)
{
    fixture_start(&fixture, 100);
    fixture.config.segment_ms = 1000;
    kl_log_configure(fixture.log, &fixture.config);
    const int64_t ages[] = { 0, 1000, 1001, 5, 2001, 2002 };
    for (size_t i = 0; i < KL_COUNT_OF(ages); i++) {
        fixture_append(&fixture, (struct sample){ .timestamp = FIXTURE_TIME + ages[i] });
    }
    ck_assert_str_eq(segments(), "0.log 2.log 5.log");
}
END_TEST

START_TEST(segments_roll_before_an_index_outgrows_its_limit)
{
    fixture_start(&fixture, 1000);
    fixture.config.segment_index_bytes = 48;
    kl_log_configure(fixture.log, &fixture.config);
    fixture_fill(&fixture, 30);
    fixture_close(&fixture);
    ck_assert_str_eq(segments(), "0.log 10.log 20.log");
    ck_assert_int_le(size_of(fixture_segment_path(&fixture, 0, ".timeindex")), 48);
}
END_TEST

START_TEST(an_append_on_a_loop_leaves_rolling_and_opening_to_a_worker)
{
    fixture_start(&fixture, 2);
    fixture_fill(&fixture, 2);
    if (_i) {
        fixture_fill(&fixture, 1);
        fixture_restart(&fixture, true);
    }
    const int64_t end = kl_log_offsets(fixture.log).end;
    struct kl_buf batch = { 0 };
    sample_write(&batch, (struct sample){ 0 });
    const struct kl_append append = { .batch = batch.data, .size = batch.size };
    struct kl_appended appended;
    struct fault opens = { KL_STEP_OPEN, "" };
    fixture_inject(&fixture, &opens);
    ck_assert_status(kl_log_append(fixture.log, &append, &appended, NULL), KL_AGAIN);
    ck_assert_int_eq(opens.hits, 0);
    fixture_inject(&fixture, NULL);

    ck_assert_ok(kl_log_prepare_append(fixture.log, NULL));
    ck_assert_ok(kl_log_append(fixture.log, &append, &appended, NULL));
    ck_assert_int_eq(appended.first_offset, end);
    kl_buf_fini(&batch);
}
END_TEST

START_TEST(appends_for_an_ended_epoch_are_refused)
{
    fixture_start(&fixture, 100);
    fixture.leader_epoch = 3;
    ck_assert_int_eq(kl_log_become_leader(fixture.log, 3), 0);
    fixture_fill(&fixture, 2);
    ck_assert_int_eq(kl_log_become_leader(fixture.log, 3), 0);
    kl_log_become_follower(fixture.log, 4);
    ck_assert_int_eq(fixture_offer(&fixture, (struct sample){ 0 }), KL_WIRE_NOT_LEADER_OR_FOLLOWER);
    struct kl_buf batches = { 0 };
    add_copy(&batches, 2, 1, 3);
    ck_assert_int_eq(copy(&batches, 3).refusal, KL_WIRE_FENCED_LEADER_EPOCH);
    ck_assert_int_eq(kl_log_offsets(fixture.log).end, 2);
}
END_TEST

START_TEST(a_follower_copies_whole_batches_up_to_its_epoch)
{
    fixture_start(&fixture, 100);
    struct kl_buf batches = { 0 };
    add_copy(&batches, 0, 2, 1);
    add_copy(&batches, 5, 1, 2);
    add_copy(&batches, 6, 1, 2);
    batches.size--;
    ck_assert_int_eq(copy(&batches, 2).last_offset, 5);
    add_copy(&batches, 6, 1, 2);
    add_copy(&batches, 7, 1, 3);
    ck_assert_int_eq(copy(&batches, 2).last_offset, 6);
    ck_assert_str_eq(fixture_read(&fixture, (struct kl_read_request){ 0 }), "0-1 5-5 6-6");
    ck_assert_int_eq(kl_log_epoch_end(fixture.log, 1).offset, 5);
}
END_TEST

START_TEST(a_follower_refuses_damage_and_offsets_that_go_back)
{
    fixture_start(&fixture, 100);
    fixture_fill(&fixture, 2);
    struct kl_buf batches = { 0 };
    add_copy(&batches, 2, 1, 0);
    add_copy(&batches, 3, 1, 0);
    batches.data[batches.size - 2] ^= 1;
    ck_assert_int_eq(copy(&batches, 0).refusal, KL_WIRE_CORRUPT_MESSAGE);
    add_copy(&batches, 1, 3, 0);
    ck_assert_int_eq(copy(&batches, 0).refusal, KL_WIRE_OFFSET_OUT_OF_RANGE);
    add_copy(&batches, 2, 2, 0);
    add_copy(&batches, 3, 1, 0);
    ck_assert_int_eq(copy(&batches, 0).refusal, KL_WIRE_OFFSET_OUT_OF_RANGE);
    fixture_expect_filled(&fixture, 0, 2);
}
END_TEST

START_TEST(an_empty_follower_takes_the_batch_that_spans_its_start)
{
    fixture_start(&fixture, 100);
    ck_assert_ok(kl_log_truncate_fully(fixture.log, 12, NULL));
    struct kl_buf batches = { 0 };
    add_copy(&batches, 10, 5, 0);
    ck_assert_int_eq(copy(&batches, 0).last_offset, 14);
    fixture_restart(&fixture, false);
    ck_assert_str_eq(fixture_read(&fixture, (struct kl_read_request){ .offset = 12 }), "10-14");
}
END_TEST

START_TEST(offsets_may_leap_further_than_an_index_can_count)
{
    fixture_start(&fixture, 100);
    fixture_fill(&fixture, 1);
    struct kl_buf batches = { 0 };
    add_copy(&batches, 5000000000, 1, 0);
    add_copy(&batches, 9000000000, 1, 0);
    ck_assert_int_eq(copy(&batches, 0).last_offset, 5000000000);
    fixture_restart(&fixture, false);
    ck_assert_str_eq(segments(), "0.log 5000000000.log");
    ck_assert_str_eq(fixture_read(&fixture, (struct kl_read_request){ .offset = 1 }),
                     "5000000000-5000000000");
}
END_TEST

START_TEST(flush_messages_asks_for_a_sync)
{
    fixture_start(&fixture, 100);
    fixture.config.flush_messages = 3;
    kl_log_configure(fixture.log, &fixture.config);
    const bool expected[] = { false, false, true, false };
    for (size_t i = 0; i < KL_COUNT_OF(expected); i++) {
        struct kl_appended appended;
        ck_assert_ok(
            fixture_try_append(&fixture, (struct sample){ 0 }, (struct kl_append){ 0 }, &appended));
        ck_assert_int_eq(appended.needs_sync, expected[i]);
        if (appended.needs_sync) {
            ck_assert_ok(kl_log_sync(fixture.log, appended.last_offset + 1, NULL));
        }
    }
    ck_assert_int_eq(kl_log_offsets(fixture.log).synced, 3);
}
END_TEST

START_TEST(flush_ms_syncs_once_a_record_has_waited)
{
    fixture_start(&fixture, 100);
    fixture.config.flush_ms = 3600000;
    kl_log_configure(fixture.log, &fixture.config);
    fixture_fill(&fixture, 1);
    for (int64_t waited_ms = 0; waited_ms <= 7200000; waited_ms += 7200000) {
        kl_log_manager_maintain(fixture.manager, kl_wall_ms() + waited_ms);
        fixture_drain(&fixture);
        ck_assert_int_eq(kl_log_offsets(fixture.log).synced, waited_ms > 0);
    }
}
END_TEST

static sem_t sync_began;
static sem_t sync_may_end;
static atomic_int sync_count;

static int hold_first_sync(void *arg, enum kl_file_step step, const char *path)
{
    (void)arg;
    if (step == KL_STEP_SYNC && kl_str_ends_with(kl_str_from(path), KL_STR(".log")) &&
        atomic_fetch_add(&sync_count, 1) == 0) {
        sem_post(&sync_began);
        sem_wait(&sync_may_end);
    }
    return 0;
}

static void *sync_all(void *status)
{
    *(enum kl_status *)status = kl_log_sync(fixture.log, INT64_MAX, NULL);
    return NULL;
}

START_TEST(syncs_requested_during_a_sync_share_the_next_fsync)
{
    fixture_start(&fixture, 100);
    sem_init(&sync_began, 0, 0);
    sem_init(&sync_may_end, 0, 0);
    kl_file_set_fault_hook(hold_first_sync, NULL);
    pthread_t askers[10];
    enum kl_status answers[KL_COUNT_OF(askers)];
    for (size_t i = 0; i < KL_COUNT_OF(askers); i++) {
        fixture_fill(&fixture, 1);
        ck_assert_int_eq(pthread_create(&askers[i], NULL, sync_all, &answers[i]), 0);
        if (i == 0) {
            sem_wait(&sync_began);
        }
    }
    fixture_expect_filled(&fixture, 0, KL_COUNT_OF(askers));
    sem_post(&sync_may_end);
    for (size_t i = 0; i < KL_COUNT_OF(askers); i++) {
        pthread_join(askers[i], NULL);
        ck_assert_ok(answers[i]);
    }
    ck_assert_int_eq(kl_log_offsets(fixture.log).synced, KL_COUNT_OF(askers));
    ck_assert_int_eq(sync_count, 2);
}
END_TEST

START_TEST(a_roll_does_not_wait_for_the_previous_segments_sync)
{
    fixture_start(&fixture, 2);
    sem_init(&sync_began, 0, 0);
    sem_init(&sync_may_end, 0, 0);
    kl_file_set_fault_hook(hold_first_sync, NULL);
    fixture_fill(&fixture, 3);
    sem_wait(&sync_began);
    fixture_fill(&fixture, 6);
    fixture_expect_filled(&fixture, 0, 9);
    sem_post(&sync_may_end);
    fixture_settle(&fixture);
    ck_assert_int_eq(kl_log_offsets(fixture.log).synced, 8);
}
END_TEST

START_TEST(a_write_that_finds_the_disk_full_changes_nothing)
{
    fixture_start(&fixture, 100);
    const struct sample sample = { .producer_id = 7, .timestamp = FIXTURE_TIME };
    struct fault fault = { KL_STEP_WRITE, ".log", ENOSPC };
    fixture_inject(&fixture, &fault);
    struct kl_appended appended;
    ck_assert_status(fixture_try_append(&fixture, sample, (struct kl_append){ 0 }, &appended),
                     KL_NO_SPACE);
    ck_assert_status(kl_log_health(fixture.log), KL_NO_SPACE);
    ck_assert_uint_eq(fixture.failed_dirs, 0);

    fixture_inject(&fixture, NULL);
    fixture_settle(&fixture);
    ck_assert_ok(fixture_try_append(&fixture, sample, (struct kl_append){ 0 }, &appended));
    ck_assert(!appended.is_duplicate);
    fixture_expect_filled(&fixture, 0, 1);
}
END_TEST

UNIT_CASE(append, tc)
{
    tcase_add_checked_fixture(tc, NULL, stop);
    tcase_add_test(tc, a_leader_assigns_offsets_and_its_epoch);
    tcase_add_test(tc, segments_roll_by_size);
    tcase_add_test(tc, segments_roll_by_the_age_of_their_records);
    tcase_add_test(tc, segments_roll_before_an_index_outgrows_its_limit);
    tcase_add_loop_test(tc, an_append_on_a_loop_leaves_rolling_and_opening_to_a_worker, 0, 2);
    tcase_add_test(tc, appends_for_an_ended_epoch_are_refused);
    tcase_add_test(tc, a_follower_copies_whole_batches_up_to_its_epoch);
    tcase_add_test(tc, a_follower_refuses_damage_and_offsets_that_go_back);
    tcase_add_test(tc, an_empty_follower_takes_the_batch_that_spans_its_start);
    tcase_add_test(tc, offsets_may_leap_further_than_an_index_can_count);
    tcase_add_test(tc, flush_messages_asks_for_a_sync);
    tcase_add_test(tc, flush_ms_syncs_once_a_record_has_waited);
    tcase_add_test(tc, syncs_requested_during_a_sync_share_the_next_fsync);
    tcase_add_test(tc, a_roll_does_not_wait_for_the_previous_segments_sync);
    tcase_add_test(tc, a_write_that_finds_the_disk_full_changes_nothing);
}
