/* Races between a log's move to another directory and other operations on the log. */
#include <errno.h>
#include <sched.h>
#include <semaphore.h>

#include "fixture.h"
#include "klamm/log/move.h"

static struct fixture fixture;
static sem_t has_copied;
static sem_t may_go_on;
static atomic_bool has_paused;

static void start(void)
{
    fixture_init(&fixture);
    fixture.options.dir_count = 2;
    fixture_open(&fixture);
    fixture_fill(&fixture, 10);
    kl_log_manager_maintain(fixture.manager, FIXTURE_TIME);
    kl_log_manager_start(fixture.manager);
    sem_init(&has_copied, 0, 0);
    sem_init(&may_go_on, 0, 0);
    has_paused = false;
}

static void stop(void)
{
    fixture_fini(&fixture);
}

static void await_move(void)
{
    size_t dir_index;
    int64_t copied_bytes;
    while (kl_log_move_progress(fixture.log, &dir_index, &copied_bytes)) {
        sched_yield();
    }
}

static int copy_before_the_cut(void *arg, enum kl_file_step step, const char *path)
{
    (void)arg;
    if (has_paused || !kl_str_ends_with(kl_str_from(path), KL_STR(".log"))) {
        return 0;
    }
    if (step == KL_STEP_TRUNCATE) {
        kl_log_move(fixture.log, 1);
        sem_wait(&has_copied);
    } else if (step == KL_STEP_SYNC && strstr(path, "-future/")) {
        has_paused = true;
        sem_post(&has_copied);
        sem_wait(&may_go_on);
    }
    return 0;
}

START_TEST(a_copy_begun_during_a_truncation_keeps_nothing_that_was_cut)
{
    kl_file_set_fault_hook(copy_before_the_cut, NULL);
    ck_assert_ok(kl_log_truncate(fixture.log, 8, NULL));
    for (int i = 0; i < 3; i++) {
        fixture_append(&fixture, (struct sample){ .count = 2 });
    }
    sem_post(&may_go_on);
    await_move();
    ck_assert_uint_eq(kl_log_identity(fixture.log)->dir_index, 1);
    ck_assert_str_eq(fixture_read(&fixture, (struct kl_read_request){ .offset = 7 }),
                     "7-7 8-9 10-11 12-13");
}
END_TEST

static int raise_start_and_refuse(void *arg, enum kl_file_step step, const char *path)
{
    (void)arg;
    if (step != KL_STEP_OPEN || !strstr(path, "move-complete")) {
        return 0;
    }
    kl_log_raise_start(fixture.log, 5);
    sem_post(&has_copied);
    return EMFILE;
}

START_TEST(records_deleted_during_a_move_that_fails_stay_deleted)
{
    kl_file_set_fault_hook(raise_start_and_refuse, NULL);
    kl_log_move(fixture.log, 1);
    sem_wait(&has_copied);
    ck_assert_ok(kl_log_delete_before(fixture.log, 5, NULL));
    fixture_kill(&fixture);
    fixture_inject(&fixture, NULL);
    fixture_open(&fixture);
    ck_assert_uint_eq(kl_log_identity(fixture.log)->dir_index, 0);
    fixture_expect_filled(&fixture, 5, 10);
}
END_TEST

/* A crash at the very end of an earlier move leaves that file in the partition. */
START_TEST(a_leftover_mark_of_completion_is_not_copied)
{
    write_text(fixture_path(&fixture, "t-0/move-complete"), "t-0");
    struct fault writes = { .step = KL_STEP_WRITE, .ending = "-future/move-complete" };
    fixture_inject(&fixture, &writes);
    kl_log_move(fixture.log, 1);
    await_move();
    fixture_close(&fixture); /* The move's last file operations still go through the hook. */
    fixture_inject(&fixture, NULL);
    fixture_open(&fixture);
    ck_assert_uint_eq(kl_log_identity(fixture.log)->dir_index, 1);
    ck_assert_int_eq(writes.hits, 0);
}
END_TEST

UNIT_CASE(move_races, tc)
{
    tcase_set_timeout(tc, 120);
    tcase_add_checked_fixture(tc, start, stop);
    tcase_add_test(tc, a_copy_begun_during_a_truncation_keeps_nothing_that_was_cut);
    tcase_add_test(tc, records_deleted_during_a_move_that_fails_stay_deleted);
    tcase_add_test(tc, a_leftover_mark_of_completion_is_not_copied);
}
