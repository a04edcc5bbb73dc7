/* Runs random operations on a log, crashes it at any step, and compares it with a model. */
#include <errno.h>
#include <limits.h>

#include "disk.h"
#include "klamm/base/logging.h"

#define PRODUCERS 3

enum kind {
    PLAIN,
    TRANSACTIONAL,
    COMMIT,
    ABORT,
};

struct entry {
    enum kind kind;
    int64_t first;
    int64_t last;
    int64_t timestamp;
    int64_t producer_id;
    int32_t last_sequence;
    int32_t leader_epoch;
};

struct model {
    struct fixture fixture;
    struct kl_rng rng;
    KL_VEC(struct entry) entries;
    int64_t promised_end; /* Synced, and not covered by a requested truncation. */
    int64_t promised_start;
};

struct producer_view {
    int32_t last_sequence;
    int64_t txn_first_offset;
};

static int64_t end_of(const struct model *model)
{
    return model->entries.count > 0 ? model->entries.items[model->entries.count - 1].last + 1 : 0;
}

static void cut_model(struct model *model, int64_t offset)
{
    while (end_of(model) > offset) {
        model->entries.count--;
    }
}

static struct producer_view view_of(const struct model *model, int64_t producer_id, int64_t below)
{
    struct producer_view view = { -1, -1 };
    KL_EACH(entry, model->entries) {
        if (entry->producer_id != producer_id || entry->first >= below) {
            continue;
        }
        if (entry->kind == COMMIT || entry->kind == ABORT) {
            view.txn_first_offset = -1;
            continue;
        }
        view.last_sequence = entry->last_sequence;
        if (entry->kind == TRANSACTIONAL && view.txn_first_offset < 0) {
            view.txn_first_offset = entry->first;
        }
    }
    return view;
}

static int pick(struct model *model, int bound)
{
    return (int)kl_rng_below(&model->rng, (uint64_t)bound);
}

static enum kl_status append_something(struct model *model)
{
    const int64_t producer_id = 1 + pick(model, PRODUCERS);
    const struct producer_view view = view_of(model, producer_id, INT64_MAX);
    const bool is_in_txn = view.txn_first_offset >= 0;
    struct entry entry = { .first = end_of(model),
                           .producer_id = producer_id,
                           .leader_epoch = model->fixture.leader_epoch };
    struct kl_appended appended;
    if (is_in_txn && pick(model, 2)) {
        entry.kind = pick(model, 2) ? COMMIT : ABORT;
        entry.last = entry.first;
        entry.timestamp = FIXTURE_TIME;
        KL_VEC_PUSH(&model->entries, entry);
        const struct kl_marker marker = { .producer_id = producer_id,
                                          .is_commit = entry.kind == COMMIT };
        return fixture_try_marker(&model->fixture, marker, 0, &appended);
    }
    const struct sample sample = {
        .count = 1 + pick(model, 3),
        .timestamp = FIXTURE_TIME + entry.first + pick(model, 20),
        .producer_id = producer_id,
        .sequence = view.last_sequence + 1,
        .is_transactional = is_in_txn || pick(model, 2),
    };
    entry.kind = sample.is_transactional ? TRANSACTIONAL : PLAIN;
    entry.last = entry.first + sample.count - 1;
    entry.last_sequence = view.last_sequence + sample.count;
    entry.timestamp = sample.timestamp;
    KL_VEC_PUSH(&model->entries, entry);
    const enum kl_status status =
        fixture_try_append(&model->fixture, sample, (struct kl_append){ 0 }, &appended);
    ck_assert_int_eq(appended.refusal, KL_WIRE_NONE);
    ck_assert(status != KL_OK || (appended.first_offset == entry.first && !appended.is_duplicate));
    return status;
}

/* The start of a recent batch that is still in the log, or else the end. */
static int64_t pick_offset(struct model *model)
{
    const size_t back = 1 + (size_t)pick(model, 10);
    const int64_t offset =
        back <= model->entries.count ? model->entries.items[model->entries.count - back].first : -1;
    return offset >= kl_log_offsets(model->fixture.log).start ? offset : end_of(model);
}

static enum kl_status truncate_somewhere(struct model *model)
{
    const int64_t offset = pick_offset(model);
    model->promised_end = KL_MIN(model->promised_end, offset);
    const enum kl_status status = kl_log_truncate(model->fixture.log, offset, NULL);
    if (status == KL_OK) {
        cut_model(model, offset);
        model->fixture.leader_epoch++;
    }
    return status;
}

static enum kl_status sync_all(struct model *model)
{
    const enum kl_status status = kl_log_sync(model->fixture.log, INT64_MAX, NULL);
    model->promised_end = status == KL_OK ? end_of(model) : model->promised_end;
    return status;
}

static enum kl_status delete_some(struct model *model)
{
    const int64_t offset = pick_offset(model);
    fixture_commit(&model->fixture);
    enum kl_status status = sync_all(model);
    status = status == KL_OK ? kl_log_delete_before(model->fixture.log, offset, NULL) : status;
    model->promised_start = status == KL_OK ? offset : model->promised_start;
    return status;
}

static enum kl_status restart_cleanly(struct model *model)
{
    /* Closing skips a directory that has already failed. */
    const bool is_online = kl_log_manager_dir(model->fixture.manager, 0).is_online;
    const enum kl_status status =
        is_online ? kl_log_manager_close(model->fixture.manager, 1, NULL) : KL_IO;
    model->promised_end = status == KL_OK ? end_of(model) : model->promised_end;
    fixture_kill(&model->fixture);
    return status == KL_OK ? fixture_try_open(&model->fixture, NULL) : status;
}

static enum kl_status do_something(struct model *model)
{
    switch (pick(model, 30)) {
    case 0:
    case 1:
        return truncate_somewhere(model);
    case 2:
    case 3:
        return sync_all(model);
    case 4:
        return delete_some(model);
    case 5:
        return restart_cleanly(model);
    case 6:
    case 7:
        fixture_commit(&model->fixture);
        fixture_settle(&model->fixture);
        return kl_log_health(model->fixture.log);
    case 8:
        kl_log_become_leader(model->fixture.log, ++model->fixture.leader_epoch);
        return KL_OK;
    default:
        return append_something(model);
    }
}

static void work(struct model *model, int operations)
{
    for (int i = 0; i < operations && do_something(model) == KL_OK; i++) {
        fixture_drain(&model->fixture);
    }
}

static void audit_aborted(const struct model *model, const struct entry *at,
                          const struct kl_read_result *result)
{
    size_t expected = 0;
    KL_EACH(marker, model->entries) {
        if (marker->kind != ABORT || marker->first < at->first) {
            continue;
        }
        const int64_t first = view_of(model, marker->producer_id, marker->first).txn_first_offset;
        size_t matches = 0;
        KL_EACH(txn, result->aborted) {
            matches += txn->first_offset == first && txn->last_offset == marker->first &&
                       txn->producer_id == marker->producer_id;
        }
        ck_assert_uint_eq(matches, first <= at->last);
        expected += matches;
    }
    ck_assert_uint_eq(result->aborted.count, expected);
}

static void audit_entry(struct model *model, const struct entry *entry, int64_t start)
{
    struct kl_log *log = model->fixture.log;
    const struct kl_read_request read = { .offset = entry->last,
                                          .max_bytes = 1,
                                          .at_least_one = true,
                                          .list_aborted = true,
                                          .may_block = true };
    struct kl_buf bytes = { 0 };
    struct kl_read_result result;
    struct kl_batch_header header;
    ck_assert_ok(kl_log_read_into(log, &read, &bytes, &result, NULL));
    ck_assert_ok(kl_batch_header_parse(kl_buf_bytes(&bytes), &header, NULL));
    ck_assert(header.size_bytes == bytes.size && kl_batch_crc_matches(kl_buf_bytes(&bytes)));
    ck_assert_int_eq(header.base_offset, entry->first);
    ck_assert_int_eq(header.leader_epoch, entry->leader_epoch);
    ck_assert_int_eq(header.max_timestamp, entry->timestamp);
    ck_assert_int_eq(kl_log_epoch_at(log, entry->first), entry->leader_epoch);
    audit_aborted(model, entry, &result);
    kl_read_result_fini(&result);
    kl_buf_fini(&bytes);

    const struct entry *earliest = model->entries.items;
    while (earliest->first < start || earliest->timestamp < entry->timestamp) {
        earliest++;
    }
    struct kl_timed_offset found;
    ck_assert_ok(kl_log_find_time(log, entry->timestamp, KL_READ_TO_END, &found, NULL));
    ck_assert_int_eq(found.offset, earliest->first);
}

static void audit(struct model *model)
{
    struct kl_log *log = model->fixture.log;
    const struct kl_log_offsets offsets = kl_log_offsets(log);
    ck_assert_int_ge(offsets.end, model->promised_end);
    ck_assert_int_ge(offsets.start, model->promised_start);
    cut_model(model, offsets.end);
    ck_assert_int_eq(offsets.end, end_of(model));

    struct kl_timed_offset newest = { -1, -1, -1 };
    KL_EACH(entry, model->entries) {
        if (entry->first >= offsets.start) {
            audit_entry(model, entry, offsets.start);
            newest = entry->timestamp > newest.timestamp
                         ? (struct kl_timed_offset){ entry->first, entry->timestamp, 0 }
                         : newest;
        }
    }
    struct kl_timed_offset found;
    ck_assert_ok(kl_log_find_max_time(log, KL_READ_TO_END, &found, NULL));
    ck_assert_int_eq(found.offset, newest.offset);

    for (int64_t id = 1; id <= PRODUCERS; id++) {
        const struct producer_view view = view_of(model, id, INT64_MAX);
        struct kl_producer_info info = { .last_sequence = -1, .txn_first_offset = -1 };
        kl_log_find_producer(log, id, &info);
        ck_assert_int_eq(info.last_sequence, view.last_sequence);
        ck_assert_int_eq(info.txn_first_offset, view.txn_first_offset);
    }
    model->fixture.leader_epoch++;
}

static void model_start(struct model *model, struct kl_rng rng)
{
    kl_logger_set_level(KL_LOGGER_STORAGE, KL_LEVEL_FATAL);
    *model = (struct model){ .rng = rng };
    fixture_start(&model->fixture, 12);
    model->fixture.options.config.producer_id_expiration_ms = INT32_MAX;
    ck_assert_ok(kl_log_sync(model->fixture.log, INT64_MAX, NULL));
}

static void model_fini(struct model *model)
{
    fixture_fini(&model->fixture);
    KL_VEC_FINI(&model->entries);
}

/* Whether the disk stopped before the work was done. */
static bool work_and_die(struct model *model, struct disk *disk, int operations, int steps)
{
    fixture_drain(&model->fixture);
    disk_resume(disk, steps);
    if (model->fixture.manager || fixture_try_open(&model->fixture, NULL) == KL_OK) {
        work(model, operations);
    }
    fixture_kill(&model->fixture);
    return disk->has_stopped;
}

/* Leaves the disk running, so that what recovery does not sync can be lost later. */
static void cut_power(struct disk *disk, struct kl_rng *fate)
{
    const char *root = disk->root;
    disk_finish(disk, fate);
    disk_start(disk, root, INT_MAX);
}

START_TEST(a_log_matches_its_model_while_it_runs)
{
    struct model model;
    model_start(&model, unit_rng());
    for (int round = 0; round < 30; round++) {
        work(&model, 15);
        ck_assert_ok(kl_log_health(model.fixture.log));
        model.promised_end = end_of(&model);
        audit(&model);
    }
    model_fini(&model);
}
END_TEST

START_TEST(a_power_cut_at_each_step_loses_only_what_was_not_synced)
{
    const struct kl_rng script = unit_rng();
    struct kl_rng fate = script;
    bool has_stopped = true;
    int steps = 0;
    for (; has_stopped; steps++) {
        struct model model;
        model_start(&model, script);
        struct disk disk;
        disk_start(&disk, model.fixture.dirs[0], 0);
        has_stopped = work_and_die(&model, &disk, 50, steps);
        disk_finish(&disk, &fate);
        fixture_open(&model.fixture);
        audit(&model);
        model_fini(&model);
    }
    ck_assert_int_gt(steps, 40);
}
END_TEST

START_TEST(crashes_in_a_row_and_during_recovery_leave_a_valid_log)
{
    struct model model;
    model_start(&model, unit_rng());
    struct disk disk;
    disk_start(&disk, model.fixture.dirs[0], 0);
    for (int round = 0; round < 60; round++) {
        work_and_die(&model, &disk, 40, pick(&model, 120));
        if (round % 2 == 1) {
            cut_power(&disk, &model.rng);
        }
        if (round % 3 == 0) {
            work_and_die(&model, &disk, 0, pick(&model, 12));
            cut_power(&disk, &model.rng);
        }
        disk_resume(&disk, INT_MAX);
        fixture_open(&model.fixture);
        audit(&model);
    }
    fixture_kill(&model.fixture);
    disk_finish(&disk, NULL);
    model_fini(&model);
}
END_TEST

struct refusal {
    atomic_int steps_left;
    int errnum;
};

static int refuse_once(void *arg, enum kl_file_step step, const char *path)
{
    (void)path;
    struct refusal *refusal = arg;
    const bool applies = step == (refusal->errnum == EMFILE ? KL_STEP_OPEN : KL_STEP_WRITE);
    return applies && atomic_fetch_sub(&refusal->steps_left, 1) == 0 ? refusal->errnum : 0;
}

START_TEST(a_temporary_resource_failure_at_any_step_leaves_a_valid_log)
{
    struct model model;
    model_start(&model, unit_rng());
    for (int round = 0; round < 60; round++) {
        struct refusal refusal = { pick(&model, 40), _i ? EMFILE : ENOSPC };
        kl_file_set_fault_hook(refuse_once, &refusal);
        work(&model, 20);
        fixture_inject(&model.fixture, NULL);
        if (model.fixture.manager) {
            fixture_settle(&model.fixture);
        }
        if (!model.fixture.manager || kl_log_health(model.fixture.log) != KL_OK) {
            fixture_restart(&model.fixture, false);
        }
        audit(&model);
    }
    model_fini(&model);
}
END_TEST

UNIT_CASE(crashes, tc)
{
    tcase_set_timeout(tc, 300);
    tcase_add_test(tc, a_log_matches_its_model_while_it_runs);
    tcase_add_test(tc, a_power_cut_at_each_step_loses_only_what_was_not_synced);
    tcase_add_test(tc, crashes_in_a_row_and_during_recovery_leave_a_valid_log);
    tcase_add_loop_test(tc, a_temporary_resource_failure_at_any_step_leaves_a_valid_log, 0, 2);
}
