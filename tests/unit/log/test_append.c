/* Appending, rolling and syncing. */
#include <errno.h>
#include <pthread.h>
#include <semaphore.h>

#include "fixture.h"
#include "klamm/base/clock.h"

static struct rig rig;

static void stop(void)
{
    rig_fini(&rig);
}

static const char *segments(void)
{
    return rig_names(&rig, rig_path(&rig, "t-0"), ".log");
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
    const struct kl_copy request = { kl_buf_bytes(batches), epoch, true };
    struct kl_appended appended;
    const enum kl_status status = kl_log_append_copy(rig.log, &request, &appended, NULL);
    ck_assert_status(status, appended.refusal == KL_WIRE_NONE ? KL_OK : KL_INVALID);
    kl_buf_fini(batches);
    return appended;
}

START_TEST(a_leader_assigns_offsets_and_its_epoch)
{
    rig_start(&rig, 100);
    ck_assert_int_eq(rig_append(&rig, (struct sample){ .count = 3 }), 0);
    rig.leader_epoch = 4;
    ck_assert_int_eq(rig_append(&rig, (struct sample){ .count = 2 }), 3);
    ck_assert_str_eq(rig_read(&rig, (struct kl_read_request){ 0 }), "0-2 3-4");
    ck_assert_int_eq(kl_log_epoch_at(rig.log, 2), 0);
    ck_assert_int_eq(kl_log_epoch_at(rig.log, 3), 4);
    ck_assert_int_eq(kl_log_stats(rig.log).size_bytes, size_of(rig_segment_path(&rig, 0, ".log")));
}
END_TEST

START_TEST(segments_roll_by_size)
{
    rig_start(&rig, 10);
    rig_fill(&rig, 25);
    rig_settle(&rig);
    ck_assert_str_eq(segments(), "0.log 10.log 20.log");
    ck_assert_str_eq(rig_names(&rig, rig_path(&rig, "t-0"), ".snapshot"),
                     "10.snapshot 20.snapshot");
    ck_assert_int_eq(kl_log_offsets(rig.log).synced, 20);
    ck_assert_int_eq(rig_offer(&rig, (struct sample){ .count = 20 }),
                     KL_WIRE_RECORD_LIST_TOO_LARGE);
}
END_TEST

START_TEST(segments_roll_by_the_age_of_their_records)
{
    rig_start(&rig, 100);
    rig.config.segment_ms = 1000;
    kl_log_configure(rig.log, &rig.config);
    const int64_t ages[] = { 0, 1000, 1001, 5, 2001, 2002 };
    for (size_t i = 0; i < KL_COUNT_OF(ages); i++) {
        rig_append(&rig, (struct sample){ .timestamp = RIG_TIME + ages[i] });
    }
    ck_assert_str_eq(segments(), "0.log 2.log 5.log");
}
END_TEST

START_TEST(segments_roll_before_an_index_outgrows_its_limit)
{
    rig_start(&rig, 1000);
    rig.config.segment_index_bytes = 48;
    kl_log_configure(rig.log, &rig.config);
    rig_fill(&rig, 30);
    rig_close(&rig);
    ck_assert_str_eq(segments(), "0.log 10.log 20.log");
    ck_assert_int_le(size_of(rig_segment_path(&rig, 0, ".timeindex")), 48);
}
END_TEST

START_TEST(an_append_on_a_loop_leaves_rolling_and_opening_to_a_worker)
{
    rig_start(&rig, 2);
    rig_fill(&rig, 2);
    if (_i) {
        rig_fill(&rig, 1);
        rig_restart(&rig, true);
    }
    const int64_t end = kl_log_offsets(rig.log).end;
    struct kl_buf batch = { 0 };
    sample_write(&batch, (struct sample){ 0 });
    const struct kl_append append = { .batch = batch.data, .size = batch.size };
    struct kl_appended appended;
    struct fault opens = { KL_STEP_OPEN, "" };
    rig_inject(&rig, &opens);
    ck_assert_status(kl_log_append(rig.log, &append, &appended, NULL), KL_AGAIN);
    ck_assert_int_eq(opens.hits, 0);
    rig_inject(&rig, NULL);

    ck_assert_ok(kl_log_prepare_append(rig.log, NULL));
    ck_assert_ok(kl_log_append(rig.log, &append, &appended, NULL));
    ck_assert_int_eq(appended.first_offset, end);
    kl_buf_fini(&batch);
}
END_TEST

START_TEST(appends_for_an_ended_epoch_are_refused)
{
    rig_start(&rig, 100);
    rig.leader_epoch = 3;
    ck_assert_int_eq(kl_log_become_leader(rig.log, 3), 0);
    rig_fill(&rig, 2);
    ck_assert_int_eq(kl_log_become_leader(rig.log, 3), 0);
    kl_log_become_follower(rig.log, 4);
    ck_assert_int_eq(rig_offer(&rig, (struct sample){ 0 }), KL_WIRE_NOT_LEADER_OR_FOLLOWER);
    struct kl_buf batches = { 0 };
    add_copy(&batches, 2, 1, 3);
    ck_assert_int_eq(copy(&batches, 3).refusal, KL_WIRE_FENCED_LEADER_EPOCH);
    ck_assert_int_eq(kl_log_offsets(rig.log).end, 2);
}
END_TEST

START_TEST(a_follower_copies_whole_batches_up_to_its_epoch)
{
    rig_start(&rig, 100);
    struct kl_buf batches = { 0 };
    add_copy(&batches, 0, 2, 1);
    add_copy(&batches, 5, 1, 2);
    add_copy(&batches, 6, 1, 2);
    batches.size--;
    ck_assert_int_eq(copy(&batches, 2).last_offset, 5);
    add_copy(&batches, 6, 1, 2);
    add_copy(&batches, 7, 1, 3);
    ck_assert_int_eq(copy(&batches, 2).last_offset, 6);
    ck_assert_str_eq(rig_read(&rig, (struct kl_read_request){ 0 }), "0-1 5-5 6-6");
    ck_assert_int_eq(kl_log_epoch_end(rig.log, 1).offset, 5);
}
END_TEST

START_TEST(a_follower_refuses_damage_and_offsets_that_go_back)
{
    rig_start(&rig, 100);
    rig_fill(&rig, 2);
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
    rig_expect_filled(&rig, 0, 2);
}
END_TEST

START_TEST(an_empty_follower_takes_the_batch_that_spans_its_start)
{
    rig_start(&rig, 100);
    ck_assert_ok(kl_log_truncate_fully(rig.log, 12, NULL));
    struct kl_buf batches = { 0 };
    add_copy(&batches, 10, 5, 0);
    ck_assert_int_eq(copy(&batches, 0).last_offset, 14);
    rig_restart(&rig, false);
    ck_assert_str_eq(rig_read(&rig, (struct kl_read_request){ .offset = 12 }), "10-14");
}
END_TEST

START_TEST(offsets_may_leap_further_than_an_index_can_count)
{
    rig_start(&rig, 100);
    rig_fill(&rig, 1);
    struct kl_buf batches = { 0 };
    add_copy(&batches, 5000000000, 1, 0);
    add_copy(&batches, 9000000000, 1, 0);
    ck_assert_int_eq(copy(&batches, 0).last_offset, 5000000000);
    rig_restart(&rig, false);
    ck_assert_str_eq(segments(), "0.log 5000000000.log");
    ck_assert_str_eq(rig_read(&rig, (struct kl_read_request){ .offset = 1 }),
                     "5000000000-5000000000");
}
END_TEST

START_TEST(flush_messages_asks_for_a_sync)
{
    rig_start(&rig, 100);
    rig.config.flush_messages = 3;
    kl_log_configure(rig.log, &rig.config);
    const bool expected[] = { false, false, true, false };
    for (size_t i = 0; i < KL_COUNT_OF(expected); i++) {
        struct kl_appended appended;
        ck_assert_ok(
            rig_try_append(&rig, (struct sample){ 0 }, (struct kl_append){ 0 }, &appended));
        ck_assert_int_eq(appended.needs_sync, expected[i]);
        if (appended.needs_sync) {
            ck_assert_ok(kl_log_sync(rig.log, appended.last_offset + 1, NULL));
        }
    }
    ck_assert_int_eq(kl_log_offsets(rig.log).synced, 3);
}
END_TEST

START_TEST(flush_ms_syncs_once_a_record_has_waited)
{
    rig_start(&rig, 100);
    rig.config.flush_ms = 3600000;
    kl_log_configure(rig.log, &rig.config);
    rig_fill(&rig, 1);
    for (int64_t waited_ms = 0; waited_ms <= 7200000; waited_ms += 7200000) {
        kl_log_manager_maintain(rig.store, kl_wall_ms() + waited_ms);
        kl_workers_drain(rig.options.workers);
        ck_assert_int_eq(kl_log_offsets(rig.log).synced, waited_ms > 0);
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
    *(enum kl_status *)status = kl_log_sync(rig.log, INT64_MAX, NULL);
    return NULL;
}

START_TEST(those_who_ask_during_a_sync_share_the_next_one)
{
    rig_start(&rig, 100);
    sem_init(&sync_began, 0, 0);
    sem_init(&sync_may_end, 0, 0);
    kl_file_set_fault_hook(hold_first_sync, NULL);
    pthread_t askers[10];
    enum kl_status answers[KL_COUNT_OF(askers)];
    for (size_t i = 0; i < KL_COUNT_OF(askers); i++) {
        rig_fill(&rig, 1);
        ck_assert_int_eq(pthread_create(&askers[i], NULL, sync_all, &answers[i]), 0);
        if (i == 0) {
            sem_wait(&sync_began);
        }
    }
    rig_expect_filled(&rig, 0, KL_COUNT_OF(askers));
    sem_post(&sync_may_end);
    for (size_t i = 0; i < KL_COUNT_OF(askers); i++) {
        pthread_join(askers[i], NULL);
        ck_assert_ok(answers[i]);
    }
    ck_assert_int_eq(kl_log_offsets(rig.log).synced, KL_COUNT_OF(askers));
    ck_assert_int_eq(sync_count, 2);
}
END_TEST

START_TEST(a_roll_does_not_wait_for_the_previous_segments_sync)
{
    rig_start(&rig, 2);
    sem_init(&sync_began, 0, 0);
    sem_init(&sync_may_end, 0, 0);
    kl_file_set_fault_hook(hold_first_sync, NULL);
    rig_fill(&rig, 3);
    sem_wait(&sync_began);
    rig_fill(&rig, 6);
    rig_expect_filled(&rig, 0, 9);
    sem_post(&sync_may_end);
    rig_settle(&rig);
    ck_assert_int_eq(kl_log_offsets(rig.log).synced, 8);
}
END_TEST

START_TEST(a_write_that_finds_the_disk_full_changes_nothing)
{
    rig_start(&rig, 100);
    const struct sample sample = { .producer_id = 7, .timestamp = RIG_TIME };
    struct fault fault = { KL_STEP_WRITE, ".log", ENOSPC };
    rig_inject(&rig, &fault);
    struct kl_appended appended;
    ck_assert_status(rig_try_append(&rig, sample, (struct kl_append){ 0 }, &appended), KL_NO_SPACE);
    ck_assert_status(kl_log_health(rig.log), KL_NO_SPACE);
    ck_assert_uint_eq(rig.failed_dirs, 0);

    rig_inject(&rig, NULL);
    rig_settle(&rig);
    ck_assert_ok(rig_try_append(&rig, sample, (struct kl_append){ 0 }, &appended));
    ck_assert(!appended.is_duplicate);
    rig_expect_filled(&rig, 0, 1);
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
    tcase_add_test(tc, those_who_ask_during_a_sync_share_the_next_one);
    tcase_add_test(tc, a_roll_does_not_wait_for_the_previous_segments_sync);
    tcase_add_test(tc, a_write_that_finds_the_disk_full_changes_nothing);
}
