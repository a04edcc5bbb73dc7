/* libraft's real files, as a kill during a snapshot's installation or a truncation leaves them. */
#include "klamm/base/file.h"
#include "libraft/raft_dir.h"
#include "libraft/raft_id.h"
#include "libraft/segment_recovery.h"
#include "libraft/workarounds.h"
#include "unit.h"

#define ID(node) (((int64_t)7 << 32) | (node))

static struct uv_loop_s loop;
static struct raft_uv_transport transport;
static struct kl_workarounds workarounds;
static struct kl_arena arena;
static const char *dir;

static struct {
    struct raft_snapshot *snapshot;
    raft_index start_index;
    struct raft_entry *entries;
    size_t count;
} loaded;

static const char *path_of(const char *name)
{
    return kl_arena_format(&arena, "%s/%s", dir, name).data;
}

static void open_files(void)
{
    raft_term term = 0;
    raft_id vote = 0;
    struct raft_io *io = &workarounds.io;
    ck_assert_int_eq(uv_loop_init(&loop), 0);
    ck_assert_ok(kl_raft_dir_attach(dir, &loop, &transport, io, NULL));
    kl_workarounds_install(&workarounds, dir);
    ck_assert_int_eq(io->init(io, ID(1), "self"), 0);
    const int result = io->load(io, &term, &vote, &loaded.snapshot, &loaded.start_index,
                                &loaded.entries, &loaded.count);
    ck_assert_msg(result == 0, "%s", io->errmsg);
    ck_assert_uint_eq(term, 1);
}

static void close_files(void)
{
    workarounds.io.close(&workarounds.io, NULL);
    uv_run(&loop, UV_RUN_DEFAULT);
    raft_uv_close(&workarounds.io);
    uv_loop_close(&loop);
    if (loaded.count > 0) {
        raft_free(loaded.entries[0].batch);
        raft_free(loaded.entries);
    }
    if (loaded.snapshot) {
        raft_configuration_close(&loaded.snapshot->configuration);
        raft_free(loaded.snapshot->bufs[0].base);
        raft_free(loaded.snapshot->bufs);
        raft_free(loaded.snapshot);
    }
}

static void on_put(struct raft_io_snapshot_put *put, int status)
{
    ck_assert_int_eq(status, 0);
    put->data = put;
}

static void install_snapshot(raft_index index)
{
    struct raft_server server = { ID(1), "self", RAFT_VOTER };
    struct raft_buffer state = { "a state.", 8 };
    const struct raft_snapshot snapshot = { index, 2, { &server, 1 }, 1, &state, 1 };
    struct raft_io_snapshot_put put = { 0 };
    open_files();
    ck_assert_int_eq(workarounds.io.snapshot_put(&workarounds.io, 0, &put, &snapshot, on_put), 0);
    while (!put.data) {
        uv_run(&loop, UV_RUN_ONCE);
    }
    close_files();
}

static const struct {
    raft_index snapshot_index; /* The old log is one entry, of an earlier term. */
    bool has_open_segment;
} remains[] = { { 50, true }, { 50, false }, { 1, false } };

START_TEST(the_log_that_a_snapshot_replaced_is_removed)
{
    dir = kl_arena_format(&arena, "%s/raft", unit_scratch_dir()).data;
    struct kl_membership membership;
    ck_assert_ok(kl_raft_dir_open(dir, 1, &membership, NULL));
    const struct kl_bootstrap_config bootstrap_config = {
        .initial_voters = { membership.raft_id, ID(2), ID(3) }, 3
    };
    ck_assert_ok(kl_raft_dir_create(dir, membership.raft_id, &bootstrap_config, NULL));

    const char *old_path = path_of("0000000000000001-0000000000000001");
    struct kl_buf old = { 0 };
    ck_assert_ok(kl_path_read(old_path, KL_MIB, &old, NULL));
    install_snapshot(remains[_i].snapshot_index);
    ck_assert_ok(kl_path_replace(old_path, kl_buf_bytes(&old), NULL));
    if (remains[_i].has_open_segment) {
        const struct kl_bytes zeroes = { kl_arena_calloc(&arena, 1, 4096), 4096 };
        ck_assert_ok(kl_path_replace(path_of("open-1"), zeroes, NULL));
    }

    open_files();

    struct kl_path_info info;
    ck_assert_int_eq(kl_path_stat(old_path, &info, NULL), KL_NOT_FOUND);
    ck_assert_uint_eq(loaded.count, 0);
    ck_assert_uint_eq(loaded.start_index, remains[_i].snapshot_index + 1);
    close_files();
    kl_buf_fini(&old);
    kl_arena_fini(&arena);
}
END_TEST

static bool exists(const char *name)
{
    struct kl_path_info info;
    return kl_path_stat(path_of(name), &info, NULL) == KL_OK;
}

/* libraft has removed the segment with entry 2, and has yet to remove those after it. A segment's
 * contents do not name its indexes, so copies of the first stand for the others. */
START_TEST(segments_after_a_gap_are_set_aside)
{
    dir = kl_arena_format(&arena, "%s/raft", unit_scratch_dir()).data;
    struct kl_membership membership;
    ck_assert_ok(kl_raft_dir_open(dir, 1, &membership, NULL));
    const struct kl_bootstrap_config bootstrap_config = {
        .initial_voters = { membership.raft_id, ID(2), ID(3) }, 3
    };
    ck_assert_ok(kl_raft_dir_create(dir, membership.raft_id, &bootstrap_config, NULL));
    const char *first = path_of("0000000000000001-0000000000000001");
    ck_assert_ok(kl_path_link(first, path_of("0000000000000003-0000000000000003"), NULL));
    ck_assert_ok(kl_path_link(first, path_of("0000000000000004-0000000000000004"), NULL));

    open_files();

    ck_assert_uint_eq(loaded.count, 1);
    ck_assert(!workarounds.has_dropped_damaged_segment);
    ck_assert(!exists("0000000000000003-0000000000000003"));
    struct kl_dir_listing listing;
    size_t kept_count = 0;
    ck_assert_ok(kl_dir_list(dir, &arena, &listing, NULL));
    KL_EACH(entry, listing) {
        kept_count += kl_str_ends_with(kl_str_from(entry->name), KL_STR(".damaged"));
    }
    ck_assert_uint_eq(kept_count, 2);
    close_files();
    kl_arena_fini(&arena);
}
END_TEST

/* Old segments that a snapshot covers are removed one by one, and may leave a harmless gap. */
START_TEST(a_gap_that_a_snapshot_covers_is_left_alone)
{
    dir = unit_scratch_dir();
    const char *const names[] = { "0000000000000001-0000000000000009",
                                  "0000000000000051-0000000000000060", "snapshot-2-50-77.meta" };
    for (size_t i = 0; i < KL_COUNT_OF(names); i++) {
        ck_assert_ok(kl_path_replace(path_of(names[i]), kl_str_bytes(KL_STR("data")), NULL));
    }

    ck_assert_ok(kl_raft_segments_set_aside_after_gap(dir, NULL));
    ck_assert(exists(names[1]));

    ck_assert_ok(kl_path_rename(path_of(names[2]), path_of("snapshot-2-49-77.meta"), NULL));
    ck_assert_ok(kl_raft_segments_set_aside_after_gap(dir, NULL));
    ck_assert(exists(names[0]) && !exists(names[1]));
    kl_arena_fini(&arena);
}
END_TEST

UNIT_CASE(restart, tc)
{
    tcase_add_test(tc, segments_after_a_gap_are_set_aside);
    tcase_add_test(tc, a_gap_that_a_snapshot_covers_is_left_alone);
    tcase_add_loop_test(tc, the_log_that_a_snapshot_replaced_is_removed, 0, KL_COUNT_OF(remains));
}
