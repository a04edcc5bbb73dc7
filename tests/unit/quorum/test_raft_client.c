/* A sole voter on a real directory, whose disk stalls and fails. */
#include <errno.h>
#include <stdatomic.h>
#include <stdio.h>
#include <unistd.h>

#include "klamm/base/file.h"
#include "klamm/config/config.h"
#include "klamm/log/log_manager.h"
#include "klamm/quorum/quorum.h"
#include "metadata/sample_log.h"

#define AWAIT(condition)                                           \
    for (int naps = 0; !(condition); naps++) {                     \
        ck_assert_msg(naps < 30000, "never true: %s", #condition); \
        usleep(1000);                                              \
    }

static struct {
    struct kl_loop *loop;
    struct kl_executors *executors;
    struct kl_rcu_pointer *config;
    struct kl_log_manager *log_manager;
    struct kl_quorum *quorum;

    atomic_int epoch; /* 0 unless elected. */
    _Atomic int64_t committed;
    int64_t proposed;
    atomic_bool has_failed;
} node;

/* Faults of the log's segments. */
static struct {
    atomic_bool stalls_syncs;
    atomic_int sync_count;
    atomic_int sync_errno;
    atomic_int write_errno;
    atomic_int refused_writes;
} disk;

static char dir[256];

static int on_file_step(void *arg, enum kl_file_step step, const char *path)
{
    (void)arg;
    if (!kl_str_ends_with(kl_str_from(path), KL_STR(".log"))) {
        return 0;
    }
    if (step == KL_STEP_SYNC) {
        disk.sync_count++;
        while (disk.stalls_syncs) {
            usleep(1000);
        }
        return disk.sync_errno;
    }
    const int errnum = step == KL_STEP_WRITE ? disk.write_errno : 0;
    disk.refused_writes += errnum != 0;
    return errnum;
}

static void on_elected(void *arg, int32_t epoch, const struct kl_image *image, int64_t next_offset)
{
    (void)arg;
    ck_assert_int_eq(image->offset + 1, next_offset);
    node.committed = next_offset;
    node.epoch = epoch;
}

static void on_committed(void *arg, int64_t end_offset)
{
    (void)arg;
    node.committed = end_offset;
}

static void on_leadership_lost(void *arg)
{
    (void)arg;
    node.epoch = 0;
}

static void on_failed(void *arg, const char *message)
{
    (void)arg;
    (void)message;
    node.has_failed = true;
}

static void start(void *arg)
{
    (void)arg;
    const struct kl_raft_client_listener listener = { on_elected, on_committed,
                                                      on_leadership_lost };
    struct kl_raft_client *raft_client = kl_quorum_raft_client(node.quorum);
    raft_client->listen(raft_client, &listener);
    kl_quorum_start(node.quorum, NULL);
}

static void open_node(void)
{
    const char *const dirs[] = { dir };
    node.loop = kl_loop_new("control");
    node.executors = kl_executors_new();
    node.config = kl_config_rcu_new(kl_config_from_text(""));
    node.has_failed = false;
    const struct kl_log_manager_options log_manager = {
        1,
        dirs,
        1,
        .config = kl_log_manager_config_default(),
    };
    ck_assert_ok(kl_log_manager_open(&log_manager, &node.log_manager, NULL));
    const struct kl_quorum_options quorum = {
        node.loop, node.executors, node.config, node.log_manager, .on_failed = on_failed,
    };
    ck_assert_ok(kl_quorum_open(&quorum, &node.quorum, NULL));
    kl_loop_start(node.loop);
    kl_loop_call_and_wait(node.loop, start, NULL);
    AWAIT(node.epoch > 0);
}

/* Simulates a crash: the log manager is not closed. */
static void close_node(void)
{
    kl_quorum_stop(node.quorum);
    ck_assert_int_eq(node.epoch, 0);
    kl_loop_stop(node.loop);
    kl_loop_free(node.loop);
    kl_quorum_free(node.quorum);
    kl_log_manager_free(node.log_manager);
    kl_executors_free(node.executors);
    kl_rcu_free(node.config);
}

static void propose_on_loop(void *arg)
{
    const struct kl_bytes value = kl_buf_bytes(arg);
    struct kl_raft_client *raft_client = kl_quorum_raft_client(node.quorum);
    node.proposed = raft_client->propose(raft_client, &value, 1);
}

static void propose(struct kl_buf value)
{
    kl_loop_call_and_wait(node.loop, propose_on_loop, &value);
    kl_buf_fini(&value);
}

static void commit(struct kl_buf value)
{
    propose(value);
    AWAIT(node.committed == node.proposed);
}

static bool shows(const char *topic)
{
    const struct kl_image *image = kl_rcu_acquire(kl_quorum_images(node.quorum));
    const bool is_there = has_topic(image, topic);
    kl_image_release(image);
    return is_there;
}

static void set_up(void)
{
    (void)snprintf(dir, sizeof(dir), "%s", unit_scratch_dir());
    kl_file_set_fault_hook(on_file_step, NULL);
    open_node();
    commit(sample_version());
}

START_TEST(a_restart_is_a_new_epoch_with_the_same_records)
{
    commit(sample_topic("kept"));
    close_node();
    open_node();
    ck_assert_int_eq(node.epoch, 2);
    ck_assert_int_eq(node.committed, node.proposed + 1);
    ck_assert(shows("kept"));
}
END_TEST

START_TEST(batches_commit_only_after_an_fsync_and_waiting_batches_share_one)
{
    const int64_t committed = node.committed;
    disk.sync_count = 0;
    disk.stalls_syncs = true;
    propose(sample_topic("a"));
    AWAIT(disk.sync_count == 1);
    propose(sample_topic("b"));
    propose(sample_topic("c"));
    propose(sample_topic("d"));
    ck_assert_int_eq(node.committed, committed);
    ck_assert(!shows("a"));

    disk.stalls_syncs = false;
    AWAIT(node.committed == committed + 4);
    ck_assert_int_eq(disk.sync_count, 2);
    ck_assert(shows("d"));
}
END_TEST

START_TEST(a_full_disk_delays_a_commit_and_loses_nothing)
{
    disk.write_errno = ENOSPC;
    propose(sample_topic("a"));
    AWAIT(disk.refused_writes > 0);
    propose(sample_topic("b"));
    ck_assert(!shows("a"));

    disk.write_errno = 0;
    AWAIT(node.committed == node.proposed);
    close_node();
    open_node();
    ck_assert(shows("a") && shows("b"));
}
END_TEST

START_TEST(a_failed_sync_deposes_the_controller_and_commits_nothing)
{
    const int64_t committed = node.committed;
    disk.sync_errno = EIO;
    propose(sample_topic("a"));
    AWAIT(node.has_failed);
    ck_assert_int_eq(node.epoch, 0);
    ck_assert_int_eq(node.committed, committed);
    ck_assert(!shows("a"));
}
END_TEST

START_TEST(a_record_that_cannot_be_applied_never_reaches_the_disk)
{
    struct kl_buf nonsense = { 0 };
    kl_buf_printf(&nonsense, "nonsense");
    propose(nonsense);
    AWAIT(node.has_failed);
    close_node();
    open_node();
    ck_assert_int_eq(node.committed, node.proposed);
}
END_TEST

START_TEST(a_new_leader_aborts_an_open_transaction)
{
    commit(sample_begin());
    commit(sample_topic("half"));
    close_node();
    open_node();
    commit(sample_topic("whole"));
    ck_assert(shows("whole") && !shows("half"));
}
END_TEST

START_TEST(the_epoch_rises_above_the_one_that_kafka_announced)
{
    close_node();
    char *path = kl_format("%s/__cluster_metadata-0/quorum-state", dir);
    const struct kl_str state = KL_STR("{\"leaderId\":-1,\"leaderEpoch\":41,\"data_version\":0}");
    ck_assert_ok(kl_path_replace(path, kl_str_bytes(state), NULL));
    free(path);
    open_node();
    ck_assert_int_eq(node.epoch, 42);
}
END_TEST

UNIT_CASE(raft_client, tc)
{
    tcase_add_checked_fixture(tc, set_up, close_node);
    tcase_add_test(tc, a_restart_is_a_new_epoch_with_the_same_records);
    tcase_add_test(tc, batches_commit_only_after_an_fsync_and_waiting_batches_share_one);
    tcase_add_test(tc, a_full_disk_delays_a_commit_and_loses_nothing);
    tcase_add_test(tc, a_failed_sync_deposes_the_controller_and_commits_nothing);
    tcase_add_test(tc, a_record_that_cannot_be_applied_never_reaches_the_disk);
    tcase_add_test(tc, a_new_leader_aborts_an_open_transaction);
    tcase_add_test(tc, the_epoch_rises_above_the_one_that_kafka_announced);
}
