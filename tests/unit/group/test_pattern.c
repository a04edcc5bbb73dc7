/* Tests the matching of regular expressions. */
#include "fixture.h"
#include "klamm/group/pattern.h"

/* Returns the matching topics, comma-separated, or the name of the error. */
static struct kl_str resolve(const char *pattern)
{
    struct kl_str_array topics;
    const enum kl_status status =
        kl_pattern_resolve(kl_str_from(pattern), kl_image_builder_image(fixture.metadata),
                           &fixture.arena, &topics, NULL);
    struct kl_str text = kl_str_from(status == KL_OK ? "" : kl_status_name(status));
    KL_EACH(topic, topics) {
        text =
            kl_arena_format(&fixture.arena, "%s%s%s", text.data, text.size ? "," : "", topic->data);
    }
    return text;
}

START_TEST(a_pattern_matches_whole_names)
{
    create_topic("ab", 1);
    create_topic("a.1", 1);
    ck_assert_text(resolve("a"), "a");
    ck_assert_text(resolve("a|ab"), "a,ab");
    ck_assert_text(resolve("a.*?"), "a,a.1,ab");
    ck_assert_text(resolve("(^a\\.\\d+)|(^b$)"), "a.1,b");
    ck_assert_text(resolve("(?i)(?P<x>A)(?:B)"), "ab");
    ck_assert_text(resolve("[(?=]|\\Q(?=\\E|[[:alpha:]]{2}"), "ab");
    ck_assert_text(resolve("a[[:^digit:]]"), "ab");
}
END_TEST

START_TEST(what_re2_lacks_is_refused)
{
    static const char *const patterns[] = {
        "[", "*", "(a", "(a)\\1", "(?=a)a", "(?<!b)a", "(?>a)", "(?R)", "(*ACCEPT)", "\xff",
    };
    for (size_t i = 0; i < KL_COUNT_OF(patterns); i++) {
        ck_assert_text(resolve(patterns[i]), kl_status_name(KL_INVALID));
    }
    ck_assert_text(resolve("[[:a](?<=a)[b:]]"), kl_status_name(KL_INVALID));
    ck_assert_text(resolve(kl_arena_format(&fixture.arena, "%09000d", 0).data),
                   kl_status_name(KL_LIMIT));
}
END_TEST

START_TEST(a_pattern_that_would_backtrack_for_ever_is_matched)
{
    create_topic(kl_arena_format(&fixture.arena, "%060d", 0).data, 1);
    ck_assert_text(resolve("(0|00)*(0*)*1|b"), "b");
}
END_TEST

/* A match cannot be interrupted, so long names allow fewer matcher states. */
START_TEST(a_long_name_is_matched_only_against_a_simple_pattern)
{
    const struct kl_str name = kl_arena_format(&fixture.arena, "%0300d", 0);
    for (int is_simple = 0; is_simple <= 1; is_simple++) {
        struct kl_pattern *pattern = NULL;
        bool matches = false;
        ck_assert_ok(
            kl_pattern_new(is_simple ? KL_STR("(0|1)*") : KL_STR("(0*){100}"), &pattern, NULL));
        ck_assert_ok(kl_pattern_match(pattern, KL_STR("000"), &matches, NULL));
        ck_assert_int_eq(kl_pattern_match(pattern, name, &matches, NULL),
                         is_simple ? KL_OK : KL_LIMIT);
        ck_assert(matches);
        kl_pattern_free(pattern);
    }
}
END_TEST

UNIT_CASE(pattern, tc)
{
    tcase_add_checked_fixture(tc, fixture_start, fixture_stop);
    tcase_add_test(tc, a_pattern_matches_whole_names);
    tcase_add_test(tc, what_re2_lacks_is_refused);
    tcase_add_test(tc, a_pattern_that_would_backtrack_for_ever_is_matched);
    tcase_add_test(tc, a_long_name_is_matched_only_against_a_simple_pattern);
}
