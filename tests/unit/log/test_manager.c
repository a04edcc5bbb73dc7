/* Log directories, the logs in them, and retention. */
#include <errno.h>

#include "fixture.h"
#include "klamm/config/config.h"

static struct fixture fixture;

static void start(void)
{
    fixture_init(&fixture);
    fixture.config.segment_bytes = 10 * FIXTURE_BATCH_BYTES;
}

static void stop(void)
{
    fixture_fini(&fixture);
}

static void expect_refusal(enum kl_status status, const char *cause)
{
    struct kl_error error;
    ck_assert_status(fixture_try_open(&fixture, &error), status);
    ck_assert_msg(strstr(error.message, cause), "%s", error.message);
}

static const char *files(const char *ending)
{
    return fixture_names(&fixture, fixture_path(&fixture, "t-0"), ending);
}

START_TEST(a_directory_gets_its_identity_once_the_cluster_is_known)
{
    ck_assert_ok(kl_log_manager_open(&fixture.options, &fixture.manager, NULL));
    ck_assert(!kl_log_manager_cluster_id(fixture.manager) &&
              !kl_log_manager_has_partitions(fixture.manager));
    ck_assert_int_eq(size_of(fixture_path(&fixture, "meta.properties")), -1);
    const struct kl_log_manager_dir dir = kl_log_manager_dir(fixture.manager, 0);
    ck_assert(dir.is_new && dir.holds_metadata && dir.usable_bytes > 0);
    ck_assert_ok(kl_log_manager_identify(fixture.manager, FIXTURE_CLUSTER, NULL));
    ck_assert_status(kl_log_manager_identify(fixture.manager, "another", NULL), KL_INVALID);
    fixture_restart(&fixture, false);
    fixture_restart(&fixture, false);
    ck_assert(kl_log_manager_has_partitions(fixture.manager) &&
              !kl_log_manager_dir(fixture.manager, 0).is_new);
    ck_assert(kl_uuid_equal(kl_log_manager_dir(fixture.manager, 0).id, dir.id));
    ck_assert_str_eq(kl_log_manager_cluster_id(fixture.manager), FIXTURE_CLUSTER);
}
END_TEST

START_TEST(a_foreign_directory_is_refused_and_left_as_it_is)
{
    static const struct {
        const char *properties;
        enum kl_status status;
        const char *cause;
    } cases[] = {
        { "version=1\nnode.id=2\ncluster.id=" FIXTURE_CLUSTER, KL_INVALID, "belongs to node 2" },
        { "version=1\nnode.id=1\ncluster.id=other", KL_INVALID, "belongs to cluster other" },
        { "version=0\nbroker.id=1\n", KL_UNSUPPORTED, "ZooKeeper" },
        { "", KL_INVALID, "meta.properties is damaged" },
    };
    fixture_open(&fixture);
    fixture_close(&fixture);
    write_text(fixture_path(&fixture, "meta.properties"), cases[_i].properties);
    const char *names = fixture_names(&fixture, fixture.dirs[0], "");
    struct fault writes = { KL_STEP_WRITE, "" };
    fixture_inject(&fixture, &writes);
    expect_refusal(cases[_i].status, cases[_i].cause);
    ck_assert_int_eq(writes.hits, 0);
    ck_assert_str_eq(fixture_names(&fixture, fixture.dirs[0], ""), names);
}
END_TEST

START_TEST(a_directory_has_one_user_at_a_time)
{
    fixture_open(&fixture);
    struct kl_log_manager *second;
    ck_assert_status(kl_log_manager_open(&fixture.options, &second, NULL), KL_BUSY);
}
END_TEST

START_TEST(only_a_clean_shutdown_hands_on_the_broker_epoch)
{
    fixture_open(&fixture);
    ck_assert_int_eq(kl_log_manager_previous_broker_epoch(fixture.manager), -1);
    ck_assert_ok(kl_log_manager_close(fixture.manager, 42, NULL));
    ck_assert_status(kl_log_health(fixture.log), KL_CLOSED);
    ck_assert_str_eq(fixture_text_of(&fixture, fixture_path(&fixture, ".kafka_cleanshutdown")),
                     "{\"version\":0,\"brokerEpoch\":42}");
    fixture_restart(&fixture, false);
    ck_assert_ok(kl_log_manager_close(fixture.manager, -1, NULL));
    fixture_restart(&fixture, false);
    ck_assert_int_eq(kl_log_manager_previous_broker_epoch(fixture.manager), 42);
    fixture_restart(&fixture, false);
    ck_assert_int_eq(kl_log_manager_previous_broker_epoch(fixture.manager), -1);

    fixture.options.dir_count = 2;
    fixture_restart(&fixture, true);
    ck_assert_int_eq(kl_log_manager_previous_broker_epoch(fixture.manager), -1);
}
END_TEST

START_TEST(a_cancelled_load_leaves_the_directory_clean)
{
    fixture_open(&fixture);
    fixture_fill(&fixture, 3);
    fixture_close(&fixture);
    ck_assert_ok(kl_log_manager_open(&fixture.options, &fixture.manager, NULL));
    kl_log_manager_cancel_load(fixture.manager);
    ck_assert_status(kl_log_manager_load(fixture.manager, NULL), KL_CANCELLED);
    ck_assert_ok(kl_log_manager_close(fixture.manager, 43, NULL));
    fixture_restart(&fixture, false);
    ck_assert_int_eq(kl_log_manager_previous_broker_epoch(fixture.manager), 42);
    ck_assert_int_eq(kl_log_offsets(fixture.log).high_watermark, 3);
}
END_TEST

START_TEST(many_logs_share_few_descriptors_and_few_syncs)
{
    fixture.options.config.max_open_files = 20;
    fixture_open(&fixture);
    struct kl_log *first = fixture.log;
    struct fault syncs = { KL_STEP_SYNC, "" };
    fixture_inject(&fixture, &syncs);
    for (int round = 0; round < 2; round++) {
        for (int32_t partition = 0; partition < 200; partition++) {
            fixture.log = fixture_create(&fixture, "many", partition);
            fixture_fill(&fixture, 1);
            fixture_expect_filled(&fixture, 0, round + 1);
            kl_log_release(fixture.log);
        }
    }
    fixture.log = first;
    ck_assert_int_le(metric_value("klamm_log_open_files"), 20);
    ck_assert_int_eq(syncs.hits, 0);
    fixture_settle(&fixture);
    fixture_restart(&fixture, true);
    ck_assert_int_le(syncs.hits, 15);
    ck_assert_int_eq(metric_value("klamm_log_open_files"), 0);

    struct kl_log_list logs = kl_log_manager_list(fixture.manager);
    ck_assert_uint_eq(logs.count, 201);
    KL_EACH(log, logs) {
        ck_assert_int_eq(kl_log_offsets(*log).high_watermark, *log == fixture.log ? 0 : 2);
    }
    kl_log_list_fini(&logs);
    fixture_inject(&fixture, NULL);
}
END_TEST

START_TEST(idle_logs_cost_a_restart_no_syncs_of_their_own)
{
    fixture_open(&fixture);
    struct kl_log *first = fixture.log;
    for (int32_t partition = 0; partition < 100; partition++) {
        fixture.log = fixture_create(&fixture, "idle", partition);
        fixture_fill(&fixture, _i);
        kl_log_become_leader(fixture.log, 1);
        kl_log_release(fixture.log);
    }
    fixture.log = first;
    fixture_settle(&fixture);
    struct fault syncs = { KL_STEP_SYNC, "" };
    fixture_inject(&fixture, &syncs);
    fixture_restart(&fixture, true);
    fixture_restart(&fixture, false);
    fixture_restart(&fixture, true);
    ck_assert_int_le(syncs.hits, 20);
    fixture_inject(&fixture, NULL);
}
END_TEST

START_TEST(replies_cannot_pin_more_files_than_the_limit)
{
    fixture.options.config.max_open_files = 2;
    fixture_open(&fixture);
    fixture_fill(&fixture, 30);
    fixture_restart(&fixture, true);
    struct kl_read_result results[3];
    struct kl_read_request read = { .max_bytes = KL_MIB, .may_block = true };
    for (int64_t i = 0; i < 3; i++) {
        read.offset = 10 * i;
        ck_assert_status(kl_log_read(fixture.log, &read, &results[i], NULL),
                         i < 2 ? KL_OK : KL_LIMIT);
    }
    kl_read_result_fini(&results[0]);
    ck_assert_ok(kl_log_read(fixture.log, &read, &results[2], NULL));
    fixture_fill(&fixture, 1);
    kl_read_result_fini(&results[1]);
    kl_read_result_fini(&results[2]);
}
END_TEST

START_TEST(a_new_log_inherits_nothing_from_a_deleted_one)
{
    fixture_open(&fixture);
    fixture_fill(&fixture, 5);
    ck_assert_ok(kl_log_delete_before(fixture.log, 4, NULL));
    ck_assert_ok(kl_log_manager_delete(fixture.manager, fixture.log, NULL));
    ck_assert_ok(kl_log_manager_delete(fixture.manager, fixture.log, NULL));
    ck_assert_status(kl_log_roll(fixture.log, NULL), KL_CLOSED);
    ck_assert_ptr_null(kl_log_manager_find(fixture.manager, KL_STR("t"), 0));
    ck_assert_uint_eq(strlen(fixture_names(&fixture, fixture.dirs[0], "-delete")),
                      strlen("t-0.-delete") + 32);
    if (_i) {
        fixture_restart(&fixture, false);
    } else {
        kl_log_release(fixture.log);
        fixture.log = fixture_create(&fixture, "t", 0);
    }
    fixture_fill(&fixture, 2);
    fixture_restart(&fixture, false);
    fixture_expect_filled(&fixture, 0, 2);
    fixture_settle(&fixture);
    ck_assert_str_eq(fixture_names(&fixture, fixture.dirs[0], "-delete"), "");
}
END_TEST

START_TEST(the_longest_topic_name_can_be_deleted)
{
    fixture_open(&fixture);
    char topic[250] = { 0 };
    memset(topic, 'x', sizeof(topic) - 1);
    struct kl_log *log = fixture_create(&fixture, topic, 12345);
    ck_assert_ok(kl_log_manager_delete(fixture.manager, log, NULL));
    kl_log_release(log);
    const struct kl_log_spec too_long = { kl_str_from(topic), 100000, .config = &fixture.config };
    ck_assert_status(kl_log_manager_create(fixture.manager, &too_long, &log, NULL), KL_INVALID);
    const struct kl_log_spec escape = { .topic = KL_STR("../up"), .config = &fixture.config };
    ck_assert_status(kl_log_manager_create(fixture.manager, &escape, &log, NULL), KL_INVALID);
}
END_TEST

START_TEST(records_of_another_topic_id_are_kept_as_a_stray)
{
    fixture_open(&fixture);
    fixture_fill(&fixture, 3);
    fixture_close(&fixture);
    write_text(fixture_path(&fixture, "t-0/partition.metadata"),
               _i ? "" : "version: 0\ntopic_id: " FIXTURE_CLUSTER);
    fixture_open(&fixture);
    fixture_restart(&fixture, false);
    fixture_settle(&fixture);
    fixture_expect_filled(&fixture, 0, 0);
    const char *stray = fixture_path(&fixture, fixture_names(&fixture, fixture.dirs[0], "-stray"));
    ck_assert_str_eq(fixture_names(&fixture, stray, ".log"), "0.log");
}
END_TEST

static enum kl_status create_in(struct kl_uuid dir_id, int32_t partition, size_t *dir_index)
{
    const struct kl_log_spec spec = { KL_STR("spread"), partition, FIXTURE_TOPIC_ID, dir_id,
                                      &fixture.config };
    struct kl_log *log;
    const enum kl_status status = kl_log_manager_create(fixture.manager, &spec, &log, NULL);
    *dir_index = log ? kl_log_identity(log)->dir_index : SIZE_MAX;
    kl_log_release(log);
    return status;
}

START_TEST(a_failed_directory_goes_offline_alone)
{
    const struct kl_uuid anywhere = { 0 };
    fixture.options.dir_count = 2;
    fixture_open(&fixture);
    fixture_fill(&fixture, 1);
    size_t index;
    ck_assert(create_in(anywhere, 0, &index) == KL_OK && index == 1);
    ck_assert(create_in(kl_log_manager_dir(fixture.manager, 1).id, 1, &index) == KL_OK &&
              index == 1);

    struct fault fault = { _i ? KL_STEP_SYNC : KL_STEP_WRITE, ".log", _i ? ENOSPC : EIO };
    fixture_inject(&fixture, &fault);
    struct kl_appended appended;
    fixture_try_append(&fixture, (struct sample){ 0 }, (struct kl_append){ 0 }, &appended);
    ck_assert_status(kl_log_sync(fixture.log, INT64_MAX, NULL), KL_IO);
    fixture_inject(&fixture, NULL);
    ck_assert_uint_eq(fixture.failed_dirs, 1);
    ck_assert_status(kl_log_sync(fixture.log, INT64_MAX, NULL), KL_IO);
    ck_assert(create_in(anywhere, 2, &index) == KL_OK && index == 1);
    ck_assert_status(create_in(kl_log_manager_dir(fixture.manager, 0).id, 3, &index), KL_IO);

    fixture_close(&fixture);
    ck_assert_str_eq(fixture_names(&fixture, fixture.dirs[0], "shutdown"), "");
    ck_assert_str_eq(fixture_names(&fixture, fixture.dirs[1], "shutdown"), ".kafka_cleanshutdown");
}
END_TEST

START_TEST(an_unusable_directory_starts_offline_unless_it_holds_the_metadata)
{
    fixture.options.dir_count = 2;
    struct fault fault = { KL_STEP_OPEN, "/1/.lock", EROFS };
    fixture_inject(&fixture, &fault);
    fixture_open(&fixture);
    ck_assert(!kl_log_manager_dir(fixture.manager, 1).is_online);
    fixture_kill(&fixture);
    fault.ending = "/0/.lock";
    expect_refusal(KL_DENIED, "Read-only file system");
}
END_TEST

START_TEST(a_partition_in_two_directories_is_refused)
{
    fixture.options.dir_count = 2;
    fixture_open(&fixture);
    fixture_close(&fixture);
    ck_assert_ok(kl_dir_create(fixture_path(&fixture, "../1/t-0"), NULL));
    expect_refusal(KL_INVALID, "t-0 is in both");
}
END_TEST

START_TEST(the_reserve_refuses_producers_but_not_markers_reads_or_deletes)
{
    fixture_open(&fixture);
    fixture_fill(&fixture, 15);
    fixture.options.config.reserved_bytes = INT64_MAX / 2;
    fixture_restart(&fixture, false);
    struct kl_appended appended;
    ck_assert_status(
        fixture_try_append(&fixture, (struct sample){ 0 }, (struct kl_append){ 0 }, &appended),
        KL_NO_SPACE);
    fixture_expect_filled(&fixture, 0, 15);
    fixture_end_txn(&fixture, 7, true);
    fixture_commit(&fixture);
    ck_assert_ok(kl_log_delete_before(fixture.log, 12, NULL));
    ck_assert_str_eq(files(".log"), "10.log");

    fixture.options.config.reserved_bytes = 0;
    kl_log_manager_configure(fixture.manager, &fixture.options.config);
    fixture_settle(&fixture);
    ck_assert_int_eq(fixture_append(&fixture, (struct sample){ 0 }), 16);
}
END_TEST

START_TEST(checkpoints_are_written_only_when_they_change)
{
    fixture_open(&fixture);
    fixture_fill(&fixture, 12);
    fixture_settle(&fixture);
    ck_assert_str_eq(
        fixture_text_of(&fixture, fixture_path(&fixture, "recovery-point-offset-checkpoint")),
        "0\n1\nt 0 10\n");
    struct fault writes = { KL_STEP_WRITE, "checkpoint.tmp" };
    fixture_inject(&fixture, &writes);
    fixture_settle(&fixture);
    ck_assert_int_eq(writes.hits, 0);
    fixture_fill(&fixture, 1);
    fixture_settle(&fixture);
    ck_assert_int_eq(writes.hits, 1);
    ck_assert_str_eq(
        fixture_text_of(&fixture, fixture_path(&fixture, "replication-offset-checkpoint")),
        "0\n1\nt 0 13\n");
    fixture_inject(&fixture, NULL);
}
END_TEST

START_TEST(deleted_records_stay_deleted)
{
    fixture_open(&fixture);
    fixture_fill(&fixture, 25);
    ck_assert_status(kl_log_delete_before(fixture.log, 26, NULL), KL_INVALID);
    ck_assert_ok(kl_log_delete_before(fixture.log, 13, NULL));
    fixture_restart(&fixture, false);
    fixture_expect_filled(&fixture, 13, 25);
    fixture_kill(&fixture);
    write_text(fixture_path(&fixture, "log-start-offset-checkpoint"), "0\n1\n");
    expect_refusal(KL_IO, "log-start-offset-checkpoint is malformed");
}
END_TEST

START_TEST(retention_by_time_goes_by_the_newest_record_and_the_high_watermark)
{
    fixture.config.cleanup_delete = true;
    fixture.config.retention_ms = 100;
    fixture.config.file_delete_delay_ms = 5;
    fixture_open(&fixture);
    fixture_fill(&fixture, 25);
    kl_log_manager_maintain(fixture.manager, FIXTURE_TIME + 109);
    ck_assert_int_eq(fixture.start_raises, 0);
    kl_log_manager_maintain(fixture.manager, FIXTURE_TIME + 110);
    ck_assert_int_eq(fixture.start_raises, 1);
    fixture_expect_filled(&fixture, 10, 25);
    ck_assert_str_eq(files(".log.deleted"), "0.log.deleted");

    kl_log_set_high_watermark(fixture.log, 24);
    kl_log_manager_maintain(fixture.manager, FIXTURE_TIME + 1000);
    ck_assert_str_eq(files(".log.deleted"), "10.log.deleted");
    fixture_commit(&fixture);
    kl_log_manager_maintain(fixture.manager, FIXTURE_TIME + 1000);
    fixture_restart(&fixture, false);
    fixture_expect_filled(&fixture, 25, 25);
    ck_assert_str_eq(files(".snapshot"), "25.snapshot");
}
END_TEST

START_TEST(retention_by_size_keeps_at_least_that_much_and_spares_a_reply)
{
    fixture.config.cleanup_delete = true;
    fixture.config.retention_bytes = (int64_t)15 * FIXTURE_BATCH_BYTES;
    fixture_open(&fixture);
    fixture_fill(&fixture, 34);
    struct kl_read_result reply;
    ck_assert_ok(
        kl_log_read(fixture.log, &(struct kl_read_request){ .max_bytes = KL_MIB }, &reply, NULL));
    fixture_settle(&fixture);
    fixture_expect_filled(&fixture, 10, 34);
    const struct kl_file pinned = { reply.extent.pin->fd, "pinned" };
    uint8_t batch[FIXTURE_BATCH_BYTES];
    ck_assert_ok(kl_file_read(&pinned, 0, batch, sizeof(batch), NULL));
    ck_assert(kl_batch_crc_matches(KL_BYTES_OF(batch)));
    kl_read_result_fini(&reply);
}
END_TEST

START_TEST(a_log_is_not_cleaned_up_before_it_is_configured)
{
    fixture_open(&fixture);
    fixture_fill(&fixture, 25);
    fixture_close(&fixture);
    ck_assert_ok(kl_log_manager_open(&fixture.options, &fixture.manager, NULL));
    ck_assert_ok(kl_log_manager_load(fixture.manager, NULL));
    kl_log_manager_maintain(fixture.manager, 2 * FIXTURE_TIME);
    ck_assert_str_eq(files(".log"), "0.log 10.log 20.log");
}
END_TEST

START_TEST(the_metadata_log_shares_its_directory_and_is_in_no_checkpoint)
{
    fixture.options.metadata_dir = fixture.dirs[0];
    fixture.options.dir_count = (size_t)_i;
    for (int64_t round = 0; round < 2; round++) {
        ck_assert_ok(kl_log_manager_open(&fixture.options, &fixture.manager, NULL));
        ck_assert_uint_eq(kl_log_manager_dir_count(fixture.manager), 1);
        ck_assert_ok(
            kl_log_manager_open_metadata_log(fixture.manager, &fixture.config, &fixture.log, NULL));
        ck_assert_ok(kl_log_manager_load(fixture.manager, NULL));
        ck_assert(!kl_log_manager_has_partitions(fixture.manager));
        fixture_expect_filled(&fixture, 10 * round, 15 * round);
        fixture_fill(&fixture, 15);
        ck_assert_ok(kl_log_delete_before(fixture.log, 12, NULL));
        ck_assert_ok(kl_dir_create(fixture_path(&fixture, "__cluster_metadata-0/raft"), NULL));
        write_text(fixture_path(&fixture,
                                "__cluster_metadata-0/00000000000000000012-0000000001.checkpoint"),
                   "");
        fixture_close(&fixture);
    }
    ck_assert_str_eq(
        fixture_text_of(&fixture,
                        fixture_path(&fixture, "__cluster_metadata-0/partition.metadata")),
        "version: 0\ntopic_id: AAAAAAAAAAAAAAAAAAAAAQ");
    ck_assert_str_eq(fixture_names(&fixture, fixture.dirs[0], "-checkpoint"),
                     _i ? "recovery-point-offset-checkpoint" : "");
}
END_TEST

START_TEST(the_defaults_are_those_of_the_settings_table)
{
    struct kl_config *config = kl_config_from_text("");
    const struct kl_log_manager_config table = kl_log_manager_config_of(config);
    const struct kl_log_manager_config plain = kl_log_manager_config_default();
    ck_assert(table.io_threads == plain.io_threads &&
              table.checkpoint_interval_ms == plain.checkpoint_interval_ms &&
              table.reserved_bytes == plain.reserved_bytes &&
              table.cleaner_max_bytes_per_second == plain.cleaner_max_bytes_per_second);
    kl_config_release(config);
}
END_TEST

UNIT_CASE(manager, tc)
{
    tcase_add_checked_fixture(tc, start, stop);
    tcase_add_test(tc, a_directory_gets_its_identity_once_the_cluster_is_known);
    tcase_add_loop_test(tc, a_foreign_directory_is_refused_and_left_as_it_is, 0, 4);
    tcase_add_test(tc, a_directory_has_one_user_at_a_time);
    tcase_add_test(tc, only_a_clean_shutdown_hands_on_the_broker_epoch);
    tcase_add_test(tc, a_cancelled_load_leaves_the_directory_clean);
    tcase_add_test(tc, many_logs_share_few_descriptors_and_few_syncs);
    tcase_add_loop_test(tc, idle_logs_cost_a_restart_no_syncs_of_their_own, 0, 2);
    tcase_add_test(tc, replies_cannot_pin_more_files_than_the_limit);
    tcase_add_loop_test(tc, a_new_log_inherits_nothing_from_a_deleted_one, 0, 2);
    tcase_add_test(tc, the_longest_topic_name_can_be_deleted);
    tcase_add_loop_test(tc, records_of_another_topic_id_are_kept_as_a_stray, 0, 2);
    tcase_add_loop_test(tc, a_failed_directory_goes_offline_alone, 0, 2);
    tcase_add_test(tc, an_unusable_directory_starts_offline_unless_it_holds_the_metadata);
    tcase_add_test(tc, a_partition_in_two_directories_is_refused);
    tcase_add_test(tc, the_reserve_refuses_producers_but_not_markers_reads_or_deletes);
    tcase_add_test(tc, checkpoints_are_written_only_when_they_change);
    tcase_add_test(tc, deleted_records_stay_deleted);
    tcase_add_test(tc, retention_by_time_goes_by_the_newest_record_and_the_high_watermark);
    tcase_add_test(tc, retention_by_size_keeps_at_least_that_much_and_spares_a_reply);
    tcase_add_test(tc, a_log_is_not_cleaned_up_before_it_is_configured);
    tcase_add_loop_test(tc, the_metadata_log_shares_its_directory_and_is_in_no_checkpoint, 0, 2);
    tcase_add_test(tc, the_defaults_are_those_of_the_settings_table);
}
