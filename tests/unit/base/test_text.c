/* Tests slices, UTF-8 validation, UUIDs, error messages and log lines. */
#include <errno.h>
#include <unistd.h>

#include "klamm/base/logging.h"
#include "klamm/base/slice.h"
#include "klamm/base/status.h"
#include "klamm/base/uuid.h"
#include "unit.h"

START_TEST(integers_parse_to_their_limits_and_no_further)
{
    int64_t value = 0;
    ck_assert(kl_str_to_i64(KL_STR("-9223372036854775808"), &value) && value == INT64_MIN);
    ck_assert(kl_str_to_i64(KL_STR("+9223372036854775807"), &value) && value == INT64_MAX);
    const char *const bad[] = { "", "-", "1 ", "0x1", "9223372036854775808", "1e3" };
    for (size_t i = 0; i < KL_COUNT_OF(bad); i++) {
        ck_assert_msg(!kl_str_to_i64(kl_str_from(bad[i]), &value), "accepted \"%s\"", bad[i]);
    }
}
END_TEST

START_TEST(splitting_keeps_empty_pieces)
{
    const char *const expected[] = { "a", "", "b", "" };
    struct kl_str rest = KL_STR("a,,b,");
    struct kl_str piece;
    for (size_t i = 0; i < KL_COUNT_OF(expected); i++) {
        ck_assert(kl_str_split(&rest, ',', &piece));
        ck_assert_text(piece, expected[i]);
    }
    ck_assert(!kl_str_split(&rest, ',', &piece));
}
END_TEST

START_TEST(only_well_formed_utf8_passes)
{
    ck_assert(kl_str_is_utf8(KL_STR("a\xc3\xa9\xe2\x82\xac\xf0\x9f\x98\x80")));
    const char *const bad[] = { "\x80", "\xc0\xaf", "\xe2\x82", "\xed\xa0\x80",
                                "\xf4\x90\x80\x80" };
    for (size_t i = 0; i < KL_COUNT_OF(bad); i++) {
        ck_assert_msg(!kl_str_is_utf8(kl_str_from(bad[i])), "accepted case %zu", i);
    }
}
END_TEST

START_TEST(ids_use_kafkas_text_form)
{
    const struct kl_uuid metadata_topic = { .bytes[15] = 1 };
    const struct kl_uuid_text known = kl_uuid_format(metadata_topic);
    ck_assert_str_eq(known.text, "AAAAAAAAAAAAAAAAAAAAAQ");

    struct kl_uuid parsed;
    for (int i = 0; i < 1000; i++) {
        const struct kl_uuid id = kl_uuid_random();
        const struct kl_uuid_text text = kl_uuid_format(id);
        ck_assert(text.text[0] != '-');
        ck_assert(kl_uuid_parse(kl_str_from(text.text), &parsed) && kl_uuid_equal(parsed, id));
    }
    ck_assert(!kl_uuid_parse(KL_STR("AAAAAAAAAAAAAAAAAAAA+Q"), &parsed));
    ck_assert(!kl_uuid_parse(KL_STR("AAAA"), &parsed));
}
END_TEST

START_TEST(a_long_message_keeps_its_cause_and_whole_characters)
{
    /* The two runs of this test start one byte apart, so in one of them the truncation point
     * falls inside a two-byte character. */
    char name[1002] = "x";
    for (size_t at = 1; at + 2 < sizeof(name); at += 2) {
        name[at] = '\xc3';
        name[at + 1] = '\xa9';
    }
    struct kl_error error;
    kl_fail_errno(&error, ENOSPC, "cannot write %s", name + _i);
    const struct kl_str message = kl_str_from(error.message);
    ck_assert(kl_str_starts_with(message, KL_STR("cannot write ")));
    ck_assert(kl_str_ends_with(message, KL_STR("\xc3\xa9...: No space left on device")));

    kl_fail(&error, KL_INVALID, "%s", name + _i);
    ck_assert(kl_str_ends_with(kl_str_from(error.message), KL_STR("\xc3\xa9...")));
    kl_error_prefix(&error, "line %d", 1);
    ck_assert(kl_str_starts_with(kl_str_from(error.message), KL_STR("line 1: ")));
    ck_assert(kl_str_is_utf8(kl_str_from(error.message)));
}
END_TEST

/* Returns what write_log wrote to standard error. */
static const char *capture(void (*write_log)(void))
{
    static char text[8192];
    int ends[2];
    ck_assert_int_eq(pipe(ends), 0);
    const int saved = dup(STDERR_FILENO);
    dup2(ends[1], STDERR_FILENO);
    write_log();
    dup2(saved, STDERR_FILENO);
    const ssize_t size = read(ends[0], text, sizeof(text) - 1);
    ck_assert_int_gt(size, 0);
    text[size] = '\0';
    return text;
}

static void log_control_characters(void)
{
    KL_DEBUG(NET, "below the level");
    KL_WARN(NET, "client %s", "a\nb\x1b\xff\xc3\xa9");
}

START_TEST(a_log_line_cannot_be_forged)
{
    ck_assert_str_eq(strchr(capture(log_control_characters), ' '),
                     " WARN  net: client a\\x0ab\\x1b\\xff\xc3\xa9\n");
}
END_TEST

static void log_after_suppressed_lines(void)
{
    struct kl_logger_rate_limit limit = { .refilled_at_ms = INT64_MAX / 2 };
    kl_logger_write(KL_LOGGER_NET, KL_LEVEL_WARN, &limit, "first");
    kl_logger_write(KL_LOGGER_NET, KL_LEVEL_WARN, &limit, "second");
    limit.refilled_at_ms = 0;
    kl_logger_write(KL_LOGGER_NET, KL_LEVEL_WARN, &limit, "third");
}

START_TEST(a_limited_line_counts_those_that_it_replaced)
{
    ck_assert_str_eq(strchr(capture(log_after_suppressed_lines), ' '),
                     " WARN  net: third (2 similar lines suppressed)\n");
}
END_TEST

UNIT_CASE(text, tc)
{
    tcase_add_test(tc, integers_parse_to_their_limits_and_no_further);
    tcase_add_test(tc, splitting_keeps_empty_pieces);
    tcase_add_test(tc, only_well_formed_utf8_passes);
    tcase_add_test(tc, ids_use_kafkas_text_form);
    tcase_add_loop_test(tc, a_long_message_keeps_its_cause_and_whole_characters, 0, 2);
    tcase_add_test(tc, a_log_line_cannot_be_forged);
    tcase_add_test(tc, a_limited_line_counts_those_that_it_replaced);
}
