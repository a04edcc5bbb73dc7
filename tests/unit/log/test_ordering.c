/* Checks what is on disk before a log deletes anything, when background flushing lags behind. */
#include <errno.h>
#include <semaphore.h>

#include "fixture.h"

#define PRODUCER 7

static struct fixture fixture;

static void start(void)
{
    fixture_start(&fixture, 10);
}

static void stop(void)
{
    fixture_fini(&fixture);
}

static sem_t workers_may_go_on;
static sem_t worker_is_held;

static void wait_for_release(struct kl_job *job)
{
    (void)job;
    sem_post(&worker_is_held);
    sem_wait(&workers_may_go_on);
}

static struct kl_job holds[FIXTURE_WORKERS];

/* Occupies the worker threads until release_workers, so that rolled segments are not flushed. */
static void hold_workers(void)
{
    sem_init(&workers_may_go_on, 0, 0);
    sem_init(&worker_is_held, 0, 0);
    for (size_t i = 0; i < FIXTURE_WORKERS; i++) {
        holds[i].work = wait_for_release;
        kl_executor_submit(kl_log_executor(fixture.log, KL_DISK_FLUSHES), &holds[i], NULL);
        sem_wait(&worker_is_held);
    }
}

static void release_workers(void)
{
    for (size_t i = 0; i < FIXTURE_WORKERS; i++) {
        sem_post(&workers_may_go_on);
    }
    fixture_drain(&fixture);
}

static void fill_segment(struct sample sample)
{
    fixture_append(&fixture, sample);
    fixture_commit(&fixture);
    ck_assert_ok(kl_log_roll(fixture.log, NULL));
}

static int fill_segment_during_first_sync(void *arg, enum kl_file_step step, const char *path)
{
    bool *has_filled = arg;
    if (step == KL_STEP_SYNC && kl_str_ends_with(kl_str_from(path), KL_STR(".log")) &&
        !*has_filled) {
        *has_filled = true;
        fill_segment((struct sample){ .producer_id = PRODUCER });
    }
    return 0;
}

START_TEST(retention_spares_a_segment_that_ended_while_it_synced)
{
    fixture.config.cleanup_delete = true;
    fixture.config.retention_bytes = 0;
    kl_log_configure(fixture.log, &fixture.config);
    hold_workers();
    fill_segment((struct sample){ 0 });
    bool has_filled = false;
    kl_file_set_fault_hook(fill_segment_during_first_sync, &has_filled);
    ck_assert_ok(kl_log_delete_before(fixture.log, 0, NULL));
    ck_assert(has_filled);

    /* The process dies before a worker has written the snapshot. */
    struct fault death = { .step = KL_STEP_OPEN, .ending = ".snapshot", .errnum = EIO };
    fixture_inject_now(&death);
    release_workers();
    fixture_inject(&fixture, NULL);
    fixture_restart(&fixture, false);
    struct kl_producer_info info;
    ck_assert(kl_log_find_producer(fixture.log, PRODUCER, &info));
}
END_TEST

START_TEST(the_next_segment_is_on_disk_before_the_only_one_goes)
{
    fixture_fill(&fixture, 3);
    fixture_restart(&fixture, true);
    struct fault failure = { .step = KL_STEP_SYNC, .ending = "/t-0", .errnum = EIO };
    fixture_inject(&fixture, &failure);
    ck_assert_status(kl_log_delete_before(fixture.log, 3, NULL), KL_IO);
    ck_assert_int_eq(size_of(fixture_segment_path(&fixture, 0, ".log")),
                     (int64_t)3 * FIXTURE_BATCH_BYTES);
    fixture_inject(&fixture, NULL);
}
END_TEST

START_TEST(a_crash_on_a_full_disk_loses_no_producer_of_an_expired_segment)
{
    struct fault full = { .step = KL_STEP_WRITE, .ending = ".snapshot", .errnum = ENOSPC };
    fixture_inject(&fixture, &full);
    fill_segment((struct sample){ .producer_id = PRODUCER });
    ck_assert_ok(kl_log_delete_before(fixture.log, 1, NULL));
    fixture_kill(&fixture);
    fixture_inject_now(NULL);
    fixture_open(&fixture);
    ck_assert_int_eq(fixture_append(&fixture, (struct sample){ .producer_id = PRODUCER }), 0);
    ck_assert_ok(kl_log_delete_before(fixture.log, 1, NULL));
    ck_assert_int_eq(size_of(fixture_segment_path(&fixture, 0, ".log")), -1);
}
END_TEST

START_TEST(a_segment_without_producers_goes_before_its_snapshot_is_written)
{
    struct fault full = { .step = KL_STEP_WRITE, .ending = ".snapshot", .errnum = ENOSPC };
    fixture_inject(&fixture, &full);
    fill_segment((struct sample){ 0 });
    ck_assert_ok(kl_log_delete_before(fixture.log, 1, NULL));
    ck_assert_int_eq(size_of(fixture_segment_path(&fixture, 0, ".log")), -1);
    fixture_inject(&fixture, NULL);
}
END_TEST

START_TEST(truncating_on_a_full_disk_keeps_the_producers_of_deleted_segments)
{
    fixture_append(&fixture, (struct sample){ .producer_id = PRODUCER });
    struct fault full = { .step = KL_STEP_WRITE, .ending = ".snapshot", .errnum = ENOSPC };
    fixture_inject(&fixture, &full);
    /* Once a worker has failed to write the snapshot, appends are refused. */
    hold_workers();
    ck_assert_ok(kl_log_roll(fixture.log, NULL));
    /* In a new epoch, the producer can no longer retry the first segment's batch. */
    fixture_append(&fixture, (struct sample){ .producer_id = PRODUCER, .producer_epoch = 1 });
    release_workers();
    fixture_commit(&fixture);
    ck_assert_ok(kl_log_delete_before(fixture.log, 1, NULL));
    ck_assert_int_eq(size_of(fixture_segment_path(&fixture, 0, ".log")), -1);

    ck_assert_ok(kl_log_truncate(fixture.log, 1, NULL));
    fixture_inject(&fixture, NULL);
    struct kl_producer_info info;
    ck_assert(kl_log_find_producer(fixture.log, PRODUCER, &info));
    ck_assert_int_eq(info.producer_epoch, 0);
}
END_TEST

static int lack_room_until_a_file_goes(void *arg, enum kl_file_step step, const char *path)
{
    bool *has_room = arg;
    const struct kl_str name = kl_str_from(path);
    *has_room |= step == KL_STEP_REMOVE && (kl_str_ends_with(name, KL_STR(".log.deleted")) ||
                                            kl_str_ends_with(name, KL_STR(".timeindex")));
    if (step == KL_STEP_RENAME && kl_str_ends_with(name, KL_STR("01.log"))) {
        ck_assert_int_gt(size_of(fixture_segment_path(&fixture, 2, ".snapshot")), 0);
    }
    return step == KL_STEP_WRITE && kl_str_ends_with(name, KL_STR(".snapshot")) && !*has_room
               ? ENOSPC
               : 0;
}

/* The space comes from a flushed segment, or else from the indexes of the unflushed one. */
START_TEST(retention_on_a_full_disk_uses_the_first_room_for_the_snapshot)
{
    bool has_room = false;
    if (_i == 0) {
        fill_segment((struct sample){ 0 });
        fixture_settle(&fixture);
    }
    kl_file_set_fault_hook(lack_room_until_a_file_goes, &has_room);
    fill_segment((struct sample){ .producer_id = PRODUCER });
    fixture_drain(&fixture);
    ck_assert_ok(kl_log_delete_before(fixture.log, kl_log_offsets(fixture.log).end, NULL));
    ck_assert_uint_eq(kl_log_stats(fixture.log).segment_count, 1);
    fixture_inject(&fixture, NULL);
    fixture_restart(&fixture, false);
    struct kl_producer_info info;
    ck_assert(kl_log_find_producer(fixture.log, PRODUCER, &info));
}
END_TEST

/* Otherwise a power cut could bring the segment back without its aborted transactions. */
START_TEST(the_indexes_of_a_removed_segment_go_only_once_that_is_durable)
{
    fill_segment((struct sample){ 0 });
    fixture_close(&fixture);
    ck_assert_ok(kl_path_remove(fixture_segment_path(&fixture, 0, ".log"), NULL));
    struct fault failure = { .step = KL_STEP_SYNC, .ending = "/t-0", .errnum = EIO };
    fixture_inject(&fixture, &failure);
    ck_assert_status(fixture_try_open(&fixture, NULL), KL_IO);
    fixture_inject(&fixture, NULL);
    ck_assert_int_ge(size_of(fixture_segment_path(&fixture, 0, ".index")), 0);
}
END_TEST

START_TEST(a_truncation_that_dies_among_the_snapshots_leaves_no_hole_in_them)
{
    fill_segment((struct sample){ .producer_id = PRODUCER });
    fill_segment((struct sample){ .producer_id = PRODUCER + 1 });
    fill_segment((struct sample){ .producer_id = PRODUCER + 2 });
    fixture_restart(&fixture, true);
    struct fault death = { .step = KL_STEP_REMOVE, .ending = "02.snapshot", .errnum = EIO };
    fixture_inject(&fixture, &death);
    ck_assert_status(kl_log_truncate(fixture.log, 0, NULL), KL_IO);
    fixture_inject(&fixture, NULL);
    fixture_restart(&fixture, false);

    /* The oldest snapshot becomes the only record of the first producer. */
    ck_assert_ok(kl_log_delete_before(fixture.log, 1, NULL));
    ck_assert_ok(kl_log_truncate(fixture.log, 1, NULL));
    struct kl_producer_info info;
    ck_assert(kl_log_find_producer(fixture.log, PRODUCER, &info));
}
END_TEST

/* Recovery takes a snapshot between two segments as proof that the first has lost nothing. */
START_TEST(a_shutdown_of_many_logs_syncs_a_segment_before_the_snapshot_that_follows_it)
{
    for (int32_t partition = 0; partition < 40; partition++) {
        kl_log_release(fixture_create(&fixture, "other", partition));
    }
    hold_workers();
    fill_segment((struct sample){ 0 });
    struct fault failure = { .step = KL_STEP_SYNC,
                             .ending = "/t-0/00000000000000000000.log",
                             .errnum = EIO };
    fixture_inject_now(&failure);
    const enum kl_status status = kl_log_manager_close(fixture.manager, 1, NULL);
    release_workers();
    fixture_inject(&fixture, NULL);
    ck_assert_int_eq(size_of(fixture_segment_path(&fixture, 1, ".snapshot")), -1);
    ck_assert_status(status, KL_IO);
}
END_TEST

static bool has_synced_last_segment;

static int refuse_snapshots(void *arg, enum kl_file_step step, const char *path)
{
    (void)arg;
    const struct kl_str name = kl_str_from(path);
    has_synced_last_segment |=
        step == KL_STEP_SYNC && kl_str_ends_with(name, KL_STR("/t-0/00000000000000000001.log"));
    return step == KL_STEP_WRITE && kl_str_ends_with(name, KL_STR(".snapshot")) ? ENOSPC : 0;
}

START_TEST(a_shutdown_without_room_for_a_snapshot_syncs_the_records_after_it)
{
    hold_workers();
    fill_segment((struct sample){ 0 });
    fixture_append(&fixture, (struct sample){ 0 });
    kl_file_set_fault_hook(refuse_snapshots, NULL);
    const enum kl_status status = kl_log_manager_close(fixture.manager, 1, NULL);
    release_workers();
    fixture_inject(&fixture, NULL);
    ck_assert(has_synced_last_segment);
    ck_assert_ok(status);
    fixture_restart(&fixture, false);
    ck_assert_int_eq(kl_log_manager_previous_broker_epoch(fixture.manager), -1);
    ck_assert_int_eq(kl_log_offsets(fixture.log).end, 2);
}
END_TEST

/* Otherwise the controller would take this replica for complete, and might let it lead. */
START_TEST(records_lost_after_a_clean_shutdown_are_noticed_without_their_snapshot)
{
    fixture_fill(&fixture, 5);
    fixture_close(&fixture);
    if (_i == 0) {
        ck_assert_ok(kl_path_remove(fixture_segment_path(&fixture, 0, ".log"), NULL));
    } else {
        /* A start that repairs the log, and dies before the directory is marked as in use. */
        resize(fixture_segment_path(&fixture, 0, ".log"), 3 * FIXTURE_BATCH_BYTES + 1);
        struct fault death = { .step = KL_STEP_REMOVE, .ending = "cleanshutdown", .errnum = EIO };
        fixture_inject(&fixture, &death);
        ck_assert_status(fixture_try_open(&fixture, NULL), KL_IO);
        fixture_inject(&fixture, NULL);
    }
    fixture_open(&fixture);
    ck_assert(kl_log_identity(fixture.log)->was_damaged);
    ck_assert_int_eq(kl_log_manager_previous_broker_epoch(fixture.manager), -1);
}
END_TEST

START_TEST(becoming_leader_cancels_a_followers_pending_full_truncation)
{
    ck_assert_ok(kl_log_truncate_fully(fixture.log, 2, NULL));
    struct kl_buf batch = { 0 };
    sample_write(&batch, (struct sample){ .count = 5 });
    const struct kl_follower_append copy = { .batches = kl_buf_bytes(&batch), .leader_epoch = -1 };
    struct kl_appended appended;
    ck_assert_status(kl_log_append_as_follower(fixture.log, &copy, &appended, NULL), KL_AGAIN);
    kl_buf_fini(&batch);

    fixture.leader_epoch = 1;
    ck_assert_int_eq(kl_log_become_leader(fixture.log, fixture.leader_epoch), 2);
    ck_assert_ok(kl_log_prepare_append(fixture.log, NULL));
    ck_assert_int_eq(fixture_append(&fixture, (struct sample){ 0 }), 2);
}
END_TEST

UNIT_CASE(ordering, tc)
{
    tcase_add_checked_fixture(tc, start, stop);
    tcase_add_test(tc, retention_spares_a_segment_that_ended_while_it_synced);
    tcase_add_test(tc, the_next_segment_is_on_disk_before_the_only_one_goes);
    tcase_add_test(tc, a_crash_on_a_full_disk_loses_no_producer_of_an_expired_segment);
    tcase_add_test(tc, a_segment_without_producers_goes_before_its_snapshot_is_written);
    tcase_add_test(tc, truncating_on_a_full_disk_keeps_the_producers_of_deleted_segments);
    tcase_add_loop_test(tc, retention_on_a_full_disk_uses_the_first_room_for_the_snapshot, 0, 2);
    tcase_add_test(tc, the_indexes_of_a_removed_segment_go_only_once_that_is_durable);
    tcase_add_test(tc, a_truncation_that_dies_among_the_snapshots_leaves_no_hole_in_them);
    tcase_add_test(tc, a_shutdown_of_many_logs_syncs_a_segment_before_the_snapshot_that_follows_it);
    tcase_add_test(tc, a_shutdown_without_room_for_a_snapshot_syncs_the_records_after_it);
    tcase_add_loop_test(tc, records_lost_after_a_clean_shutdown_are_noticed_without_their_snapshot,
                        0, 2);
    tcase_add_test(tc, becoming_leader_cancels_a_followers_pending_full_truncation);
}
