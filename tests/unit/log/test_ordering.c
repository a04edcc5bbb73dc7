/* What must be on disk before a log lets go of something, when the background work lags behind. */
#include <errno.h>
#include <semaphore.h>

#include "fixture.h"

#define PRODUCER 7

static struct rig rig;

static void start(void)
{
    rig_start(&rig, 10);
}

static void stop(void)
{
    rig_fini(&rig);
}

static sem_t workers_may_go_on;
static sem_t worker_is_held;

static void wait_for_release(struct kl_job *job)
{
    (void)job;
    sem_post(&worker_is_held);
    sem_wait(&workers_may_go_on);
}

static struct kl_job holds[RIG_WORKERS];

/* Until release_workers, what a roll leaves to a worker stays undone. */
static void hold_workers(void)
{
    sem_init(&workers_may_go_on, 0, 0);
    sem_init(&worker_is_held, 0, 0);
    for (size_t i = 0; i < RIG_WORKERS; i++) {
        holds[i].work = wait_for_release;
        kl_workers_submit(rig.options.workers, &holds[i], NULL);
        sem_wait(&worker_is_held);
    }
}

static void release_workers(void)
{
    for (size_t i = 0; i < RIG_WORKERS; i++) {
        sem_post(&workers_may_go_on);
    }
    kl_workers_drain(rig.options.workers);
}

static void fill_segment(struct sample sample)
{
    rig_append(&rig, sample);
    rig_commit(&rig);
    ck_assert_ok(kl_log_roll(rig.log, NULL));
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
    rig.config.cleanup_delete = true;
    rig.config.retention_bytes = 0;
    kl_log_configure(rig.log, &rig.config);
    hold_workers();
    fill_segment((struct sample){ 0 });
    bool has_filled = false;
    kl_file_set_fault_hook(fill_segment_during_first_sync, &has_filled);
    ck_assert_ok(kl_log_delete_before(rig.log, 0, NULL));
    ck_assert(has_filled);

    /* The process dies before a worker has written the snapshot. */
    struct fault death = { .step = KL_STEP_OPEN, .ending = ".snapshot", .errnum = EIO };
    rig_inject_now(&death);
    release_workers();
    rig_inject(&rig, NULL);
    rig_restart(&rig, false);
    struct kl_producer_info info;
    ck_assert(kl_log_find_producer(rig.log, PRODUCER, &info));
}
END_TEST

START_TEST(the_next_segment_is_on_disk_before_the_only_one_goes)
{
    rig_fill(&rig, 3);
    rig_restart(&rig, true);
    struct fault failure = { .step = KL_STEP_SYNC, .ending = "/t-0", .errnum = EIO };
    rig_inject(&rig, &failure);
    ck_assert_status(kl_log_delete_before(rig.log, 3, NULL), KL_IO);
    ck_assert_int_eq(size_of(rig_segment_path(&rig, 0, ".log")), (int64_t)3 * RIG_BATCH_BYTES);
    rig_inject(&rig, NULL);
}
END_TEST

START_TEST(a_crash_on_a_full_disk_loses_no_producer_of_an_expired_segment)
{
    struct fault full = { .step = KL_STEP_WRITE, .ending = ".snapshot", .errnum = ENOSPC };
    rig_inject(&rig, &full);
    fill_segment((struct sample){ .producer_id = PRODUCER });
    ck_assert_ok(kl_log_delete_before(rig.log, 1, NULL));
    rig_kill(&rig);
    rig_inject_now(NULL);
    rig_open(&rig);
    ck_assert_int_eq(rig_append(&rig, (struct sample){ .producer_id = PRODUCER }), 0);
    ck_assert_ok(kl_log_delete_before(rig.log, 1, NULL));
    ck_assert_int_eq(size_of(rig_segment_path(&rig, 0, ".log")), -1);
}
END_TEST

START_TEST(a_segment_without_producers_goes_before_its_snapshot_is_written)
{
    struct fault full = { .step = KL_STEP_WRITE, .ending = ".snapshot", .errnum = ENOSPC };
    rig_inject(&rig, &full);
    fill_segment((struct sample){ 0 });
    ck_assert_ok(kl_log_delete_before(rig.log, 1, NULL));
    ck_assert_int_eq(size_of(rig_segment_path(&rig, 0, ".log")), -1);
    rig_inject(&rig, NULL);
}
END_TEST

START_TEST(truncating_on_a_full_disk_keeps_the_producers_of_deleted_segments)
{
    rig_append(&rig, (struct sample){ .producer_id = PRODUCER });
    struct fault full = { .step = KL_STEP_WRITE, .ending = ".snapshot", .errnum = ENOSPC };
    rig_inject(&rig, &full);
    /* Once a worker has failed to write the snapshot, appends are refused. */
    hold_workers();
    ck_assert_ok(kl_log_roll(rig.log, NULL));
    /* In a new epoch, the producer can no longer retry the first segment's batch. */
    rig_append(&rig, (struct sample){ .producer_id = PRODUCER, .producer_epoch = 1 });
    release_workers();
    rig_commit(&rig);
    ck_assert_ok(kl_log_delete_before(rig.log, 1, NULL));
    ck_assert_int_eq(size_of(rig_segment_path(&rig, 0, ".log")), -1);

    ck_assert_ok(kl_log_truncate(rig.log, 1, NULL));
    rig_inject(&rig, NULL);
    struct kl_producer_info info;
    ck_assert(kl_log_find_producer(rig.log, PRODUCER, &info));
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
        ck_assert_int_gt(size_of(rig_segment_path(&rig, 2, ".snapshot")), 0);
    }
    return step == KL_STEP_WRITE && kl_str_ends_with(name, KL_STR(".snapshot")) && !*has_room
               ? ENOSPC
               : 0;
}

/* The room comes from a secured segment, or else from the indexes of the unsecured one. */
START_TEST(retention_on_a_full_disk_uses_the_first_room_for_the_snapshot)
{
    bool has_room = false;
    if (_i == 0) {
        fill_segment((struct sample){ 0 });
        rig_settle(&rig);
    }
    kl_file_set_fault_hook(lack_room_until_a_file_goes, &has_room);
    fill_segment((struct sample){ .producer_id = PRODUCER });
    kl_workers_drain(rig.options.workers);
    ck_assert_ok(kl_log_delete_before(rig.log, kl_log_offsets(rig.log).end, NULL));
    ck_assert_uint_eq(kl_log_stats(rig.log).segment_count, 1);
    rig_inject(&rig, NULL);
    rig_restart(&rig, false);
    struct kl_producer_info info;
    ck_assert(kl_log_find_producer(rig.log, PRODUCER, &info));
}
END_TEST

/* Otherwise a power cut could bring the segment back without its aborted transactions. */
START_TEST(the_indexes_of_a_removed_segment_go_only_once_that_is_durable)
{
    fill_segment((struct sample){ 0 });
    rig_close(&rig);
    ck_assert_ok(kl_path_remove(rig_segment_path(&rig, 0, ".log"), NULL));
    struct fault failure = { .step = KL_STEP_SYNC, .ending = "/t-0", .errnum = EIO };
    rig_inject(&rig, &failure);
    ck_assert_status(rig_try_open(&rig, NULL), KL_IO);
    rig_inject(&rig, NULL);
    ck_assert_int_ge(size_of(rig_segment_path(&rig, 0, ".index")), 0);
}
END_TEST

START_TEST(a_truncation_that_dies_among_the_snapshots_leaves_no_hole_in_them)
{
    fill_segment((struct sample){ .producer_id = PRODUCER });
    fill_segment((struct sample){ .producer_id = PRODUCER + 1 });
    fill_segment((struct sample){ .producer_id = PRODUCER + 2 });
    rig_restart(&rig, true);
    struct fault death = { .step = KL_STEP_REMOVE, .ending = "02.snapshot", .errnum = EIO };
    rig_inject(&rig, &death);
    ck_assert_status(kl_log_truncate(rig.log, 0, NULL), KL_IO);
    rig_inject(&rig, NULL);
    rig_restart(&rig, false);

    /* The oldest snapshot becomes the only record of the first producer. */
    ck_assert_ok(kl_log_delete_before(rig.log, 1, NULL));
    ck_assert_ok(kl_log_truncate(rig.log, 1, NULL));
    struct kl_producer_info info;
    ck_assert(kl_log_find_producer(rig.log, PRODUCER, &info));
}
END_TEST

/* Recovery takes a snapshot between two segments as proof that the first has lost nothing. */
START_TEST(a_shutdown_of_many_logs_syncs_a_segment_before_the_snapshot_that_follows_it)
{
    for (int32_t partition = 0; partition < 40; partition++) {
        kl_log_release(rig_create(&rig, "other", partition));
    }
    hold_workers();
    fill_segment((struct sample){ 0 });
    struct fault failure = { .step = KL_STEP_SYNC,
                             .ending = "/t-0/00000000000000000000.log",
                             .errnum = EIO };
    rig_inject_now(&failure);
    const enum kl_status status = kl_log_manager_close(rig.store, 1, NULL);
    release_workers();
    rig_inject(&rig, NULL);
    ck_assert_int_eq(size_of(rig_segment_path(&rig, 1, ".snapshot")), -1);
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
    rig_append(&rig, (struct sample){ 0 });
    kl_file_set_fault_hook(refuse_snapshots, NULL);
    const enum kl_status status = kl_log_manager_close(rig.store, 1, NULL);
    release_workers();
    rig_inject(&rig, NULL);
    ck_assert(has_synced_last_segment);
    ck_assert_ok(status);
    rig_restart(&rig, false);
    ck_assert_int_eq(kl_log_manager_previous_broker_epoch(rig.store), -1);
    ck_assert_int_eq(kl_log_offsets(rig.log).end, 2);
}
END_TEST

/* Otherwise the controller would take this replica for complete, and might let it lead. */
START_TEST(records_lost_after_a_clean_shutdown_are_noticed_without_their_snapshot)
{
    rig_fill(&rig, 5);
    rig_close(&rig);
    if (_i == 0) {
        ck_assert_ok(kl_path_remove(rig_segment_path(&rig, 0, ".log"), NULL));
    } else {
        /* A start that repairs the log, and dies before the directory is marked as in use. */
        resize(rig_segment_path(&rig, 0, ".log"), 3 * RIG_BATCH_BYTES + 1);
        struct fault death = { .step = KL_STEP_REMOVE, .ending = "cleanshutdown", .errnum = EIO };
        rig_inject(&rig, &death);
        ck_assert_status(rig_try_open(&rig, NULL), KL_IO);
        rig_inject(&rig, NULL);
    }
    rig_open(&rig);
    ck_assert(kl_log_identity(rig.log)->was_damaged);
    ck_assert_int_eq(kl_log_manager_previous_broker_epoch(rig.store), -1);
}
END_TEST

START_TEST(a_new_leader_drops_the_restart_that_it_wanted_as_a_follower)
{
    ck_assert_ok(kl_log_truncate_fully(rig.log, 2, NULL));
    struct kl_buf batch = { 0 };
    sample_write(&batch, (struct sample){ .count = 5 });
    const struct kl_copy copy = { .batches = kl_buf_bytes(&batch), .leader_epoch = -1 };
    struct kl_appended appended;
    ck_assert_status(kl_log_append_copy(rig.log, &copy, &appended, NULL), KL_AGAIN);
    kl_buf_fini(&batch);

    rig.leader_epoch = 1;
    ck_assert_int_eq(kl_log_become_leader(rig.log, rig.leader_epoch), 2);
    ck_assert_ok(kl_log_prepare_append(rig.log, NULL));
    ck_assert_int_eq(rig_append(&rig, (struct sample){ 0 }), 2);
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
    tcase_add_test(tc, a_new_leader_drops_the_restart_that_it_wanted_as_a_follower);
}
