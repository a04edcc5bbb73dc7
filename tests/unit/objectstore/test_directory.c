/* Tests what is particular to the file back end. */
#include <errno.h>
#include <stdatomic.h>
#include <unistd.h>

#include "fixture.h"

static const char *path_of(const char *name)
{
    return kl_arena_format(&arena, "%s/%s", scratch_dir, key(name)).data;
}

static void create_empty_file(const char *name)
{
    struct kl_file file;
    ck_assert_ok(kl_file_open(&file, path_of(name), KL_FILE_CREATE, NULL));
    kl_file_close(&file);
}

START_TEST(a_listing_continues_across_pages_and_folders)
{
    struct kl_buf expected = { 0 };
    for (int i = 0; i < KL_OBJECTSTORE_PAGE_SIZE + 200; i++) {
        const char *name = kl_arena_format(&arena, "%d/%04d", i / 300, i).data;
        ck_assert_ok(kl_dir_create(path_of(kl_arena_format(&arena, "%d", i / 300).data), NULL));
        create_empty_file(name);
        kl_buf_printf(&expected, "%s=0,", name);
    }
    assert_listed("", (const char *)expected.data);
    kl_buf_fini(&expected);
}
END_TEST

START_TEST(a_delete_removes_an_interrupted_put_and_empty_folders)
{
    ck_assert_ok(kl_dir_create(path_of("a"), NULL));
    create_empty_file("a/b.unfinished");
    assert_listed("", "");
    ck_assert_ok(kl_objectstore_delete(store, key("a/b"), NULL));
    struct kl_path_info info;
    ck_assert_int_eq(kl_path_stat(path_of(""), &info, NULL), KL_NOT_FOUND);
    ck_assert_ok(kl_path_stat(scratch_dir, &info, NULL));
}
END_TEST

START_TEST(a_listing_does_not_enter_lost_and_found)
{
    struct kl_buf out = { 0 };
    ck_assert_ok(kl_objectstore_put(store, "lost+found/#12", KL_BYTES_EMPTY, NULL));
    ck_assert_ok(kl_objectstore_list(store, "", append_name, &out, NULL));
    ck_assert_uint_eq(out.size, 0);
}
END_TEST

static int fail_syncs(void *arg, enum kl_file_step step, const char *path)
{
    (void)arg;
    (void)path;
    return step == KL_STEP_SYNC ? EIO : 0;
}

START_TEST(an_object_that_cannot_be_synced_does_not_replace_the_old_one)
{
    const struct kl_bytes old = random_bytes(10);
    put("object", old);
    kl_file_set_fault_hook(fail_syncs, NULL);
    ck_assert_int_eq(kl_objectstore_put(store, key("object"), random_bytes(20), NULL), KL_IO);
    kl_file_set_fault_hook(NULL, NULL);
    assert_stored("object", old);
}
END_TEST

START_TEST(a_missing_root_is_neither_created_nor_taken_for_an_empty_store)
{
    struct kl_buf out = { 0 };
    ck_assert_ok(kl_path_remove(scratch_dir, NULL));
    ck_assert_int_eq(kl_objectstore_put(store, key("a"), KL_BYTES_EMPTY, NULL), KL_INVALID);
    ck_assert_int_eq(kl_objectstore_get(store, key("a"), 1, &out, NULL), KL_INVALID);
    ck_assert_int_eq(kl_objectstore_delete(store, key("a"), NULL), KL_INVALID);
    ck_assert_int_eq(kl_objectstore_list(store, "", append_name, &out, NULL), KL_INVALID);
}
END_TEST

START_TEST(a_key_cannot_leave_the_root_and_a_read_only_store_keeps_its_objects)
{
    ck_assert_int_eq(kl_objectstore_put(store, "a/../../b", KL_BYTES_EMPTY, NULL), KL_INVALID);
    put("object", KL_BYTES_EMPTY);
    kl_objectstore_set_read_only(store, "it is another cluster's");
    ck_assert_int_eq(kl_objectstore_delete(store, key("object"), NULL), KL_DENIED);
    assert_stored("object", KL_BYTES_EMPTY);
}
END_TEST

static enum kl_status fail_once_released(void *is_released, struct kl_buf *out, bool *is_last,
                                         struct kl_error *error)
{
    (void)out;
    *is_last = true;
    while (!atomic_load((atomic_bool *)is_released)) {
        usleep(1000);
    }
    return kl_fail(error, KL_IO, "released");
}

static void ignore_result(struct kl_object_op *op)
{
    (void)op;
}

START_TEST(an_operation_past_the_limit_is_refused_while_the_others_wait)
{
    atomic_bool is_released = false;
    struct kl_loop *loop = kl_loop_new("test");
    struct kl_object_op *ops = KL_ARENA_ARRAY(&arena, struct kl_object_op, KL_OBJECTSTORE_MAX_OPS);
    for (size_t i = 0; i < KL_OBJECTSTORE_MAX_OPS; i++) {
        ops[i].key = key(kl_arena_format(&arena, "%zu", i).data);
        ops[i].source.produce = fail_once_released;
        ops[i].source.arg = &is_released;
        ops[i].on_done = ignore_result;
        kl_objectstore_start(store, &ops[i], loop);
    }
    ck_assert_int_eq(kl_objectstore_delete(store, key("a"), NULL), KL_LIMIT);
    is_released = true;
    kl_objectstore_shutdown(store);
    kl_loop_stop(loop);
    kl_loop_run(loop);
    kl_loop_free(loop);
}
END_TEST

UNIT_CASE(directory, tc)
{
    tcase_add_checked_fixture(tc, open_store, close_store);
    tcase_add_test(tc, an_operation_past_the_limit_is_refused_while_the_others_wait);
    tcase_add_test(tc, a_listing_continues_across_pages_and_folders);
    tcase_add_test(tc, a_listing_does_not_enter_lost_and_found);
    tcase_add_test(tc, a_delete_removes_an_interrupted_put_and_empty_folders);
    tcase_add_test(tc, an_object_that_cannot_be_synced_does_not_replace_the_old_one);
    tcase_add_test(tc, a_missing_root_is_neither_created_nor_taken_for_an_empty_store);
    tcase_add_test(tc, a_key_cannot_leave_the_root_and_a_read_only_store_keeps_its_objects);
}
