#include "unit.h"

#include <inttypes.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>

#include "klamm/base/assert.h"
#include "klamm/base/file.h"

/* Generous, since a slow machine must not fail a test; it only ends a hang. */
#define TIMEOUT_SECONDS 120

static struct {
    const char *name;
    void (*fill)(TCase *);
} cases[64];
static size_t case_count;
static uint64_t seed;
static char scratch_root[PATH_MAX / 2];

void unit_register(const char *name, void (*fill)(TCase *))
{
    KL_ASSERT(case_count < KL_COUNT_OF(cases));
    cases[case_count].name = name;
    cases[case_count++].fill = fill;
}

const char *unit_scratch_dir(void)
{
    static char paths[16][PATH_MAX];
    static size_t used;
    char *path = paths[used++ % KL_COUNT_OF(paths)];
    (void)snprintf(path, PATH_MAX, "%s/XXXXXX", scratch_root);
    ck_assert_ptr_nonnull(mkdtemp(path));
    return path;
}

struct kl_rng unit_rng(void)
{
    return (struct kl_rng){ seed };
}

void unit_assert_text(struct kl_str actual, const char *expected, const char *file, int line)
{
    ck_assert_msg(actual.data && kl_str_is(actual, expected), "%s:%d: got \"%.*s\"%s, not \"%s\"",
                  file, line, KL_STR_ARG(actual), actual.data ? "" : " (null)", expected);
}

int main(int argc, char **argv)
{
    (void)argc;
    const char *chosen_seed = getenv("KLAMM_SEED");
    seed = chosen_seed ? strtoull(chosen_seed, NULL, 10) : kl_random_u64();
    printf("KLAMM_SEED=%" PRIu64 "\n", seed);

    const char *temporary = getenv("TMPDIR");
    (void)snprintf(scratch_root, sizeof(scratch_root), "%s/klamm-unit-XXXXXX",
                   temporary ? temporary : "/tmp");
    KL_ASSERT(mkdtemp(scratch_root));

    Suite *suite = suite_create(argv[0]);
    for (size_t i = 0; i < case_count; i++) {
        TCase *tc = tcase_create(cases[i].name);
        tcase_set_timeout(tc, TIMEOUT_SECONDS);
        cases[i].fill(tc);
        suite_add_tcase(suite, tc);
    }
    SRunner *runner = srunner_create(suite);
    (void)fflush(stdout);
    srunner_run_all(runner, CK_ENV);
    const bool passed = srunner_ntests_run(runner) > 0 && srunner_ntests_failed(runner) == 0;
    srunner_free(runner);

    const bool cleaned = kl_path_remove(scratch_root, NULL) == KL_OK;
    return passed && cleaned ? EXIT_SUCCESS : EXIT_FAILURE;
}
