/* A tiered log keeps its log start apart from its local start, deletes only what has been copied,
 * exports its segments, and can start after the remote tier. */
#include <errno.h>
#include <unistd.h>

#include "disk.h"
#include "klamm/base/clock.h"
#include "klamm/log/move.h"
#include "klamm/log/tiered.h"

#define DAY_MS ((int64_t)24 * 3600 * 1000)

static struct fixture fixture;

static void configure(void)
{
    kl_log_configure(fixture.log, &fixture.config);
}

static void lead(int32_t epoch)
{
    fixture.leader_epoch = epoch;
    kl_log_become_leader(fixture.log, epoch);
}

static void roll(void)
{
    ck_assert_ok(kl_log_roll(fixture.log, NULL));
}

static void write_in_txn(int64_t producer_id, int32_t sequence)
{
    fixture_append(&fixture, (struct sample){ .producer_id = producer_id,
                                              .sequence = sequence,
                                              .is_transactional = true });
}

/* Segments at 0, 4, 8 and 12, and the log end at 14. Epoch 1 starts at 0, 3 at 6, and 5 at 12.
 * Producer 7's transaction starts at 7 and is aborted at 9. Every record is past both retentions.
 */
static void start(void)
{
    fixture_init(&fixture);
    fixture.config.cleanup_delete = fixture.config.is_tiered = true;
    fixture.config.retention_ms = fixture.config.local_retention_ms = DAY_MS;
    fixture.config.index_interval_bytes = FIXTURE_BATCH_BYTES;
    fixture_open(&fixture);
    lead(1);
    fixture_fill(&fixture, 4);
    roll();
    fixture_fill(&fixture, 2);
    lead(3);
    fixture_fill(&fixture, 1);
    write_in_txn(7, 0);
    roll();
    fixture_fill(&fixture, 1);
    fixture_end_txn(&fixture, 7, false);
    fixture_fill(&fixture, 2);
    roll();
    lead(5);
    fixture_fill(&fixture, 2);
    fixture_settle(&fixture);
}

static void stop(void)
{
    fixture_fini(&fixture);
}

static void apply_retention(void)
{
    kl_log_manager_maintain(fixture.manager, kl_wall_ms() + 2 * DAY_MS);
}

static void copy_and_delete(int64_t end_offset)
{
    kl_log_set_copied_end(fixture.log, end_offset, kl_log_epoch_at(fixture.log, end_offset - 1));
    apply_retention();
}

static const char *text_of_epochs(const struct kl_epoch_history *history)
{
    struct kl_str text = KL_STR("");
    KL_EACH(epoch, history->starts) {
        text = kl_arena_format(&fixture.arena, "%s %d@%lld", text.data, epoch->epoch,
                               (long long)epoch->offset);
    }
    return text.data;
}

/* The log start, local start and end offsets, and then the epochs. */
static const char *state(void)
{
    struct kl_epoch_history history = { 0 };
    const struct kl_log_offsets offsets = kl_log_epoch_history(fixture.log, &history);
    const char *epochs = text_of_epochs(&history);
    kl_epoch_history_fini(&history);
    ck_assert_int_ge(offsets.high_watermark, offsets.local_start);
    return kl_arena_format(&fixture.arena, "%lld %lld %lld%s", (long long)offsets.start,
                           (long long)offsets.local_start, (long long)offsets.end, epochs)
        .data;
}

static const char *segments(void)
{
    return fixture_names(&fixture, kl_log_identity(fixture.log)->path, ".log");
}

static struct kl_segment_export export_from(int64_t offset)
{
    struct kl_segment_export exported;
    struct kl_error error;
    const enum kl_status status = kl_log_export_segment(fixture.log, offset, &exported, &error);
    ck_assert_msg(status == KL_OK, "%s", error.message);
    return exported;
}

/* The state after the segment that holds offset, as a follower would load it. */
static struct kl_remote_log_state state_after(int64_t offset, int64_t start_offset)
{
    struct kl_segment_export exported = export_from(offset);
    struct kl_remote_log_state remote = { .start_offset = start_offset,
                                          .offset = exported.info.end_offset };
    ck_assert_ok(
        kl_epoch_history_parse(&remote.epochs, kl_buf_str(&exported.epoch_checkpoint), NULL));
    kl_buf_append(&remote.producer_snapshot, exported.producer_snapshot.data,
                  exported.producer_snapshot.size);
    kl_segment_export_fini(&exported);
    return remote;
}

static const char *aborted_from(int64_t marker_offset, int64_t next_offset)
{
    struct kl_read_result result = { .next_offset = next_offset };
    ck_assert_ok(kl_log_collect_aborted(fixture.log, marker_offset, &result, NULL));
    struct kl_str text = KL_STR("");
    KL_EACH(txn, result.aborted) {
        text = kl_arena_format(&fixture.arena, "%s%lld@%lld-%lld", text.data,
                               (long long)txn->producer_id, (long long)txn->first_offset,
                               (long long)txn->last_offset);
    }
    kl_read_result_fini(&result);
    return text.data;
}

START_TEST(nothing_is_deleted_before_it_is_copied)
{
    fixture.config.retention_bytes = fixture.config.local_retention_bytes = 0;
    configure();
    apply_retention();
    ck_assert_str_eq(state(), "0 0 14 1@0 3@6 5@12");

    /* A copy that ends inside a segment frees only the segments before it. */
    copy_and_delete(7);
    ck_assert_str_eq(state(), "0 4 14 1@0 3@6 5@12");
    ck_assert_str_eq(segments(), "4.log 8.log 12.log");
    struct kl_read_result result;
    const struct kl_read_request read = { .offset = 3, .may_block = true };
    ck_assert_status(kl_log_read(fixture.log, &read, &result, NULL), KL_NOT_FOUND);
    ck_assert_int_eq(kl_log_epoch_end(fixture.log, 1).offset, 6);
}
END_TEST

START_TEST(a_copy_from_another_epoch_or_past_the_end_does_not_count)
{
    kl_log_set_copied_end(fixture.log, 8, 3);
    ck_assert_int_eq(kl_log_copied_end(fixture.log).offset, 8);
    kl_log_set_copied_end(fixture.log, _i ? 15 : 8, _i ? 5 : 2);
    apply_retention();
    ck_assert_str_eq(state(), "0 0 14 1@0 3@6 5@12");
}
END_TEST

START_TEST(a_truncation_below_the_copied_end_forgets_it)
{
    kl_log_set_copied_end(fixture.log, 12, 3);
    ck_assert_ok(kl_log_truncate(fixture.log, 6, NULL));
    lead(6);
    fixture_fill(&fixture, 2);
    roll();
    apply_retention();
    ck_assert_str_eq(state(), "0 0 8 1@0 6@6");
}
END_TEST

START_TEST(local_retention_keeps_what_its_limits_allow)
{
    fixture.config.local_retention_ms = -1;
    configure();
    copy_and_delete(12);
    ck_assert_str_eq(segments(), "0.log 4.log 8.log 12.log");
    fixture.config.local_retention_bytes = (int64_t)5 * FIXTURE_BATCH_BYTES;
    configure();
    apply_retention();
    ck_assert_str_eq(segments(), "8.log 12.log");
}
END_TEST

START_TEST(an_overdue_active_segment_is_rolled_once_the_others_are_gone)
{
    fixture.config.segment_ms = INT64_MAX;
    configure();
    fixture_append(&fixture, (struct sample){ .timestamp = kl_wall_ms() + 100 * DAY_MS });
    fixture_commit(&fixture);
    copy_and_delete(8);
    ck_assert_str_eq(segments(), "8.log 12.log");
    copy_and_delete(12);
    ck_assert_str_eq(segments(), "12.log 15.log");
    copy_and_delete(15);
    ck_assert_str_eq(state(), "0 15 15 1@0 3@6 5@12");
    ck_assert_str_eq(segments(), "15.log");
}
END_TEST

START_TEST(the_log_start_and_the_epochs_survive_a_restart)
{
    copy_and_delete(8);
    ck_assert_ok(kl_log_delete_before(fixture.log, 2, NULL));
    fixture_restart(&fixture, _i);
    ck_assert_str_eq(state(), "2 8 14 1@2 3@6 5@12");
    /* The copied end must be learnt again. */
    apply_retention();
    ck_assert_str_eq(segments(), "8.log 12.log");
}
END_TEST

START_TEST(a_log_that_is_never_configured_keeps_its_checkpoint)
{
    copy_and_delete(8);
    fixture_close(&fixture);
    ck_assert_ok(kl_log_manager_open(&fixture.options, &fixture.manager, NULL));
    ck_assert_ok(kl_log_manager_identify(fixture.manager, FIXTURE_CLUSTER, NULL));
    ck_assert_ok(kl_log_manager_load(fixture.manager, NULL));
    apply_retention();
    fixture_restart(&fixture, true);
    ck_assert_str_eq(state(), "0 8 14 1@0 3@6 5@12");
}
END_TEST

START_TEST(a_move_between_directories_keeps_the_log_start)
{
    copy_and_delete(8);
    ck_assert_ok(kl_log_delete_before(fixture.log, 2, NULL));
    const size_t target = 1;
    fixture.options.dir_count = 2;
    fixture_restart(&fixture, true);
    struct kl_segment_export exported = export_from(8);
    kl_log_move(fixture.log, target);
    kl_log_manager_start(fixture.manager);
    size_t dir_index;
    int64_t copied_bytes;
    while (kl_log_move_progress(fixture.log, &dir_index, &copied_bytes)) {
        usleep(1000);
    }
    uint8_t batch[FIXTURE_BATCH_BYTES];
    ck_assert_ok(kl_file_read(&exported.file, 0, batch, sizeof(batch), NULL));
    ck_assert(kl_log_export_is_intact(fixture.log, &exported));
    kl_segment_export_fini(&exported);
    fixture_restart(&fixture, false);
    ck_assert_uint_eq(kl_log_identity(fixture.log)->dir_index, target);
    ck_assert_str_eq(state(), "2 8 14 1@2 3@6 5@12");
}
END_TEST

START_TEST(turning_tiering_off_moves_the_log_start_to_the_local_start)
{
    copy_and_delete(8);
    fixture.config.is_tiered = fixture.config.cleanup_delete = false;
    if (_i) {
        fixture_restart(&fixture, true);
    }
    configure();
    ck_assert_str_eq(state(), "8 8 14 3@8 5@12");
    fixture_settle(&fixture);
    fixture.config.is_tiered = true;
    fixture_restart(&fixture, false);
    ck_assert_str_eq(state(), "8 8 14 3@8 5@12");
}
END_TEST

START_TEST(without_copying_local_segments_expire_only_after_the_remote_ones)
{
    copy_and_delete(4);
    fixture.config.is_copy_disabled = true;
    configure();
    apply_retention();
    ck_assert_str_eq(state(), "0 4 14 1@0 3@6 5@12");
    ck_assert_ok(kl_log_delete_before(fixture.log, 4, NULL));
    apply_retention();
    ck_assert_str_eq(state(), "14 14 14 5@14");
}
END_TEST

START_TEST(a_full_disk_gives_up_copied_segments_early)
{
    fixture.config.local_retention_ms = -1;
    configure();
    kl_log_set_copied_end(fixture.log, 8, 3);
    const struct kl_error error = { "no space" };
    static const char *const left[] = { "4.log 8.log 12.log", "8.log 12.log", "8.log 12.log" };
    for (size_t i = 0; i < KL_COUNT_OF(left); i++) {
        kl_log_report(fixture.log, KL_NO_SPACE, &error);
        apply_retention();
        ck_assert_str_eq(segments(), left[i]);
    }
    ck_assert_str_eq(state(), "0 8 14 1@0 3@6 5@12");
}
END_TEST

START_TEST(a_truncation_below_the_local_start_restarts_at_the_log_start)
{
    copy_and_delete(8);
    ck_assert_ok(kl_log_delete_before(fixture.log, 2, NULL));
    ck_assert_ok(kl_log_truncate(fixture.log, _i ? 8 : 7, NULL));
    const char *expected = _i ? "2 8 8 1@2 3@6" : "2 2 2";
    ck_assert_str_eq(state(), expected);
    fixture_restart(&fixture, false);
    ck_assert_str_eq(state(), expected);
}
END_TEST

START_TEST(only_a_closed_segment_below_the_last_stable_offset_is_exported)
{
    struct kl_segment_export exported;
    ck_assert(kl_log_backlog(fixture.log, 12).is_first_active);
    ck_assert_status(kl_log_export_segment(fixture.log, 12, &exported, NULL), KL_NOT_FOUND);
    write_in_txn(8, 0);
    roll();
    fixture_commit(&fixture);
    ck_assert_status(kl_log_export_segment(fixture.log, 12, &exported, NULL), KL_NOT_FOUND);
    fixture_end_txn(&fixture, 8, true);
    ck_assert(!kl_log_backlog(fixture.log, 12).is_first_ready);
    fixture_commit(&fixture);
    const struct kl_log_backlog backlog = kl_log_backlog(fixture.log, 13);
    ck_assert(backlog.is_first_ready);
    ck_assert_int_eq(backlog.first.base_offset, 12);
    ck_assert_int_eq(backlog.closed_bytes, (int64_t)3 * FIXTURE_BATCH_BYTES);
    ck_assert_int_gt(backlog.size_bytes, backlog.closed_bytes);
}
END_TEST

static void expect_file(int64_t offset, const char *suffix, const struct kl_buf *contents)
{
    const char *path = fixture_segment_path(&fixture, offset, suffix);
    ck_assert_int_gt(size_of(path), 0);
    ck_assert_int_eq(size_of(path), (int64_t)contents->size);
    ck_assert_mem_eq(fixture_text_of(&fixture, path), contents->data, contents->size);
}

START_TEST(an_export_has_the_files_of_its_segment_even_after_they_are_lost)
{
    if (_i) {
        const char *txn_index = fixture_segment_path(&fixture, 8, ".txnindex");
        const char *snapshot = fixture_segment_path(&fixture, 8, ".snapshot");
        fixture_close(&fixture);
        ck_assert_ok(kl_path_remove(txn_index, NULL));
        ck_assert_ok(kl_path_remove(snapshot, NULL));
        fixture_open(&fixture);
    }
    struct kl_segment_export exported = export_from(5);
    ck_assert_int_eq(exported.info.end_offset, 8);
    ck_assert_str_eq(text_of_epochs(&exported.epochs), " 1@4 3@6");
    ck_assert(kl_str_is(kl_buf_str(&exported.epoch_checkpoint), "0\n2\n1 0\n3 6\n"));
    expect_file(4, ".index", &exported.offset_index);
    expect_file(4, ".timeindex", &exported.time_index);
    ck_assert_uint_eq(exported.txn_index.size, 0);
    ck_assert_int_eq(kl_producer_snapshot_first_open(kl_buf_bytes(&exported.producer_snapshot), 8),
                     7);
    kl_segment_export_fini(&exported);

    exported = export_from(8);
    expect_file(8, ".txnindex", &exported.txn_index);
    ck_assert_int_eq(kl_producer_snapshot_first_open(kl_buf_bytes(&exported.producer_snapshot), 12),
                     INT64_MAX);
    ck_assert(kl_log_export_is_intact(fixture.log, &exported));
    ck_assert_ok(kl_log_truncate(fixture.log, 10, NULL));
    ck_assert(!kl_log_export_is_intact(fixture.log, &exported));
    kl_segment_export_fini(&exported);
}
END_TEST

START_TEST(a_segment_is_exported_from_a_full_disk)
{
    struct fault fault = { .step = KL_STEP_WRITE, .ending = "index", .errnum = ENOSPC };
    fixture_inject(&fixture, &fault);
    roll();
    struct kl_segment_export exported = export_from(12);
    ck_assert_int_gt(fault.hits, 0);
    ck_assert_uint_gt(exported.time_index.size, 0);
    ck_assert_int_eq(kl_producer_snapshot_first_open(kl_buf_bytes(&exported.producer_snapshot), 14),
                     INT64_MAX);
    kl_segment_export_fini(&exported);
    fixture_inject(&fixture, NULL);
}
END_TEST

START_TEST(a_segment_is_synced_before_its_export_even_if_an_earlier_flush_finds_no_space)
{
    struct fault fault = { .step = KL_STEP_WRITE, .ending = "index", .errnum = ENOSPC };
    fixture_inject(&fixture, &fault);
    fixture_fill(&fixture, 1);
    roll();
    /* The failed flush makes the directory full, so only a coordinator may still write. */
    fixture_drain(&fixture);
    fixture_end_txn(&fixture, 8, false);
    fixture_end_txn(&fixture, 9, false);
    fixture_commit(&fixture);
    roll();
    struct kl_segment_export exported = export_from(15);
    ck_assert_int_gt(fault.hits, 0);
    ck_assert_int_eq(exported.info.end_offset, 17);
    ck_assert_int_eq(kl_log_offsets(fixture.log).synced, 17);
    kl_segment_export_fini(&exported);
    fixture_inject(&fixture, NULL);
}
END_TEST

START_TEST(the_local_marker_of_a_remote_transaction_is_found_even_if_its_index_is_lost)
{
    copy_and_delete(8);
    if (_i) {
        const char *txn_index = fixture_segment_path(&fixture, 8, ".txnindex");
        fixture_close(&fixture);
        ck_assert_ok(kl_path_remove(txn_index, NULL));
        fixture_open(&fixture);
    }
    ck_assert_str_eq(aborted_from(8, 8), "7@7-9");
    ck_assert_str_eq(aborted_from(8, 7), "");
    struct kl_read_result result = { .next_offset = 4 };
    ck_assert_status(kl_log_collect_aborted(fixture.log, 4, &result, NULL), KL_NOT_FOUND);
}
END_TEST

START_TEST(a_log_starts_after_the_remote_tier_with_its_epochs_and_producers)
{
    struct kl_remote_log_state remote = state_after(4, 2);
    ck_assert_ok(kl_log_start_after_remote(fixture.log, &remote, NULL));
    kl_remote_log_state_fini(&remote);
    if (_i) {
        fixture_restart(&fixture, _i == 1);
    }
    ck_assert_str_eq(state(), "2 8 8 1@2 3@6");
    ck_assert_int_eq(kl_log_offsets(fixture.log).last_stable, 7);
    lead(6);
    ck_assert_int_eq(
        fixture_append(&fixture, (struct sample){ .producer_id = 7, .is_transactional = true }), 7);
    fixture_end_txn(&fixture, 7, false);
    fixture_commit(&fixture);
    ck_assert_int_eq(kl_log_offsets(fixture.log).last_stable, 9);
    ck_assert_str_eq(aborted_from(8, 8), "7@7-8");
}
END_TEST

START_TEST(a_damaged_remote_snapshot_changes_nothing)
{
    struct kl_remote_log_state remote = state_after(4, 0);
    remote.producer_snapshot.data[remote.producer_snapshot.size - 1] ^= 1;
    ck_assert_int_eq(kl_producer_snapshot_first_open(kl_buf_bytes(&remote.producer_snapshot), 8),
                     -1);
    ck_assert_status(kl_log_start_after_remote(fixture.log, &remote, NULL), KL_INVALID);
    kl_remote_log_state_fini(&remote);
    ck_assert_str_eq(state(), "0 0 14 1@0 3@6 5@12");
}
END_TEST

START_TEST(replaying_batches_gives_the_state_at_their_end)
{
    struct kl_remote_log_state remote = state_after(0, 0);
    const struct kl_read_request read = { .offset = 4, .max_bytes = KL_MIB, .may_block = true };
    struct kl_buf batches = { 0 };
    struct kl_read_result result;
    ck_assert_ok(kl_log_read_into(fixture.log, &read, &batches, &result, NULL));
    ck_assert_ok(kl_remote_log_state_replay(fixture.log, &remote, kl_buf_bytes(&batches), NULL));
    ck_assert_int_eq(remote.offset, 8);
    ck_assert_int_eq(kl_producer_snapshot_first_open(kl_buf_bytes(&remote.producer_snapshot), 8),
                     7);
    kl_read_result_fini(&result);
    kl_buf_fini(&batches);
    kl_remote_log_state_fini(&remote);
}
END_TEST

START_TEST(lost_epochs_are_restored_from_a_remote_segment)
{
    struct kl_remote_log_state remote = state_after(4, 0);
    copy_and_delete(8);
    const char *path = fixture_path(&fixture, "t-0/leader-epoch-checkpoint");
    fixture_close(&fixture);
    ck_assert_ok(kl_path_remove(path, NULL));
    fixture_open(&fixture);
    ck_assert_str_eq(state(), "0 8 14 3@8 5@12");
    kl_log_restore_epochs(fixture.log, &remote.epochs);
    kl_remote_log_state_fini(&remote);
    fixture_restart(&fixture, true);
    ck_assert_str_eq(state(), "0 8 14 1@0 3@6 5@12");
}
END_TEST

/* The log must never claim the remote records without their epochs and producers, nor start above
 * them. */
START_TEST(a_power_cut_while_starting_after_the_remote_tier_leaves_a_valid_log)
{
    struct kl_rng fate = unit_rng();
    bool has_stopped = true;
    int steps = 0;
    for (; has_stopped; steps++) {
        struct kl_remote_log_state remote = state_after(4, 2);
        ck_assert_ok(kl_log_truncate(fixture.log, 3, NULL));
        fixture_drain(&fixture);
        struct disk disk;
        disk_start(&disk, fixture.dirs[0], steps);
        const enum kl_status status = kl_log_start_after_remote(fixture.log, &remote, NULL);
        kl_remote_log_state_fini(&remote);
        fixture_kill(&fixture);
        has_stopped = disk.has_stopped;
        disk_finish(&disk, &fate);
        fixture_open(&fixture);
        const struct kl_log_offsets offsets = kl_log_offsets(fixture.log);
        if (status == KL_OK || offsets.end > 3) {
            ck_assert_str_eq(state(), "2 8 8 1@2 3@6");
            ck_assert_int_eq(offsets.last_stable, 7);
        } else {
            ck_assert_int_le(offsets.start, 2);
            ck_assert_int_eq(offsets.local_start, offsets.start);
        }
        stop();
        start();
    }
    ck_assert_int_gt(steps, 10);
}
END_TEST

UNIT_CASE(tiered, tc)
{
    tcase_set_timeout(tc, 300);
    tcase_add_checked_fixture(tc, start, stop);
    tcase_add_test(tc, nothing_is_deleted_before_it_is_copied);
    tcase_add_loop_test(tc, a_copy_from_another_epoch_or_past_the_end_does_not_count, 0, 2);
    tcase_add_test(tc, a_truncation_below_the_copied_end_forgets_it);
    tcase_add_test(tc, local_retention_keeps_what_its_limits_allow);
    tcase_add_test(tc, an_overdue_active_segment_is_rolled_once_the_others_are_gone);
    tcase_add_loop_test(tc, the_log_start_and_the_epochs_survive_a_restart, 0, 2);
    tcase_add_test(tc, a_log_that_is_never_configured_keeps_its_checkpoint);
    tcase_add_test(tc, a_move_between_directories_keeps_the_log_start);
    tcase_add_loop_test(tc, turning_tiering_off_moves_the_log_start_to_the_local_start, 0, 2);
    tcase_add_test(tc, without_copying_local_segments_expire_only_after_the_remote_ones);
    tcase_add_test(tc, a_full_disk_gives_up_copied_segments_early);
    tcase_add_loop_test(tc, a_truncation_below_the_local_start_restarts_at_the_log_start, 0, 2);
    tcase_add_test(tc, only_a_closed_segment_below_the_last_stable_offset_is_exported);
    tcase_add_loop_test(tc, an_export_has_the_files_of_its_segment_even_after_they_are_lost, 0, 2);
    tcase_add_test(tc, a_segment_is_exported_from_a_full_disk);
    tcase_add_test(tc,
                   a_segment_is_synced_before_its_export_even_if_an_earlier_flush_finds_no_space);
    tcase_add_loop_test(
        tc, the_local_marker_of_a_remote_transaction_is_found_even_if_its_index_is_lost, 0, 2);
    tcase_add_loop_test(tc, a_log_starts_after_the_remote_tier_with_its_epochs_and_producers, 0, 3);
    tcase_add_test(tc, a_damaged_remote_snapshot_changes_nothing);
    tcase_add_test(tc, replaying_batches_gives_the_state_at_their_end);
    tcase_add_test(tc, lost_epochs_are_restored_from_a_remote_segment);
    tcase_add_test(tc, a_power_cut_while_starting_after_the_remote_tier_leaves_a_valid_log);
}
