/* Tests the file layer: atomic replacement, page cache checks, locks and removal. */
#include <errno.h>
#include <unistd.h>

#include "klamm/base/file.h"
#include "unit.h"

static void enter_scratch_dir(void)
{
    ck_assert_int_eq(chdir(unit_scratch_dir()), 0);
}

static void assert_contents(const char *path, const char *expected)
{
    struct kl_buf contents = { 0 };
    ck_assert_ok(kl_path_read(path, 100, &contents, NULL));
    ck_assert_text(kl_buf_str(&contents), expected);
    kl_buf_fini(&contents);
}

static int fail_step(void *arg, enum kl_file_step step, const char *path)
{
    (void)path;
    return step == *(const enum kl_file_step *)arg ? ENOSPC : 0;
}

START_TEST(a_failed_replacement_keeps_the_old_contents)
{
    enum kl_file_step steps[] = { KL_STEP_OPEN, KL_STEP_WRITE, KL_STEP_SYNC, KL_STEP_RENAME };
    ck_assert_ok(kl_path_replace("file", kl_str_bytes(KL_STR("old")), NULL));

    struct kl_error error;
    kl_file_set_fault_hook(fail_step, &steps[_i]);
    ck_assert_int_eq(kl_path_replace("file", kl_str_bytes(KL_STR("new")), &error), KL_NO_SPACE);
    kl_file_set_fault_hook(NULL, NULL);

    ck_assert_ptr_nonnull(strstr(error.message, "file.tmp"));
    ck_assert_ptr_nonnull(strstr(error.message, ": No space left on device"));
    assert_contents("file", "old");
}
END_TEST

START_TEST(written_bytes_are_cached_and_a_hole_is_not)
{
    struct kl_file file;
    char data[5];
    ck_assert_ok(kl_file_open(&file, "file", KL_FILE_CREATE, NULL));
    ck_assert_ok(kl_file_write(&file, 0, "hello", 5, NULL));
    ck_assert_int_eq(kl_file_read(&file, 1, data, 5, NULL), KL_CORRUPT);
    ck_assert_ok(kl_file_read_cached(&file, 0, data, 5, NULL));
    ck_assert_mem_eq(data, "hello", 5);

    ck_assert_ok(kl_file_truncate(&file, 64 * KL_MIB, NULL));
    ck_assert(kl_file_is_cached(&file, 0, 5));
    ck_assert(!kl_file_is_cached(&file, 0, 64 * KL_MIB));
    ck_assert(!kl_file_is_cached(&file, 63 * KL_MIB, 1));
    kl_file_close(&file);
}
END_TEST

START_TEST(a_lock_has_one_holder)
{
    struct kl_file first;
    struct kl_file second;
    ck_assert_ok(kl_file_open(&first, ".lock", KL_FILE_CREATE, NULL));
    ck_assert_ok(kl_file_open(&second, ".lock", KL_FILE_CREATE, NULL));
    ck_assert_ok(kl_file_lock(&first, NULL));
    ck_assert_int_eq(kl_file_lock(&second, NULL), KL_BUSY);
    kl_file_close(&first);
    ck_assert_ok(kl_file_lock(&second, NULL));
    kl_file_close(&second);
}
END_TEST

START_TEST(removing_a_tree_does_not_follow_links)
{
    ck_assert_ok(kl_dir_create("tree/a/b/", NULL));
    ck_assert_ok(kl_dir_create("kept", NULL));
    ck_assert_ok(kl_path_replace("kept/file", kl_str_bytes(KL_STR("data")), NULL));
    ck_assert_int_eq(symlink("../../kept", "tree/a/link"), 0);
    ck_assert_int_ne(kl_dir_create("kept/file", NULL), KL_OK);

    ck_assert_ok(kl_path_remove("tree", NULL));

    struct kl_arena arena = { 0 };
    struct kl_dir_listing listing;
    ck_assert_ok(kl_dir_list(".", &arena, &listing, NULL));
    ck_assert_uint_eq(listing.count, 1);
    ck_assert(listing.items[0].is_directory);
    assert_contents("kept/file", "data");
    kl_arena_fini(&arena);
}
END_TEST

UNIT_CASE(file, tc)
{
    tcase_add_checked_fixture(tc, enter_scratch_dir, NULL);
    tcase_add_loop_test(tc, a_failed_replacement_keeps_the_old_contents, 0, 4);
    tcase_add_test(tc, written_bytes_are_cached_and_a_hole_is_not);
    tcase_add_test(tc, a_lock_has_one_holder);
    tcase_add_test(tc, removing_a_tree_does_not_follow_links);
}
