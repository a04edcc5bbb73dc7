/* What every Check executable shares: its main(), scratch directories and seeds. */
#pragma once

#include <check.h>
#include <stdint.h>

#include "klamm/base/random.h"
#include "klamm/base/slice.h"
#include "klamm/base/status.h"

/* Declares the test case of one file, which main() finds by itself:
 *
 *     UNIT_CASE(map, tc) { tcase_add_test(tc, a_key_is_found); }
 *
 * CK_RUN_CASE=map runs that case alone. */
#define UNIT_CASE(name, tc)                                      \
    static void fill_case(TCase *(tc));                          \
    __attribute__((constructor)) static void register_case(void) \
    {                                                            \
        unit_register(#name, fill_case);                         \
    }                                                            \
    static void fill_case(TCase *(tc))

void unit_register(const char *name, void (*fill)(TCase *));

/* An empty directory for this test, which goes away when the run ends. */
const char *unit_scratch_dir(void);

/* Seeded from KLAMM_SEED, or at random. main() prints the seed. */
struct kl_rng unit_rng(void);

#define ck_assert_ok(status) ck_assert_str_eq(kl_status_name(status), kl_status_name(KL_OK))

void unit_assert_text(struct kl_str actual, const char *expected, const char *file, int line);
#define ck_assert_text(str, expected) unit_assert_text((str), (expected), __FILE__, __LINE__)
