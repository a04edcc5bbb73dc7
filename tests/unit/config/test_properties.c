#include "fixture.h"
#include "klamm/base/vec.h"

#define SAVED(literal)                                  \
    {                                                   \
        (const uint8_t *)(literal), sizeof(literal) - 1 \
    }

static const struct {
    struct kl_bytes text;
    const char *expected;
} readable[] = {
    { SAVED("a=1\nb:2\nc 3\nd\t=\t4\ne : 5\nf"), "[a|1|1][b|2|2][c|3|3][d|4|4][e|5|5][f||6]" },
    { SAVED("a==1\nb=x:y=z\nc = = d"), "[a|=1|1][b|x:y=z|2][c|= d|3]" },
    { SAVED("# x\\\n  ! y\n\n  a=1 # kept  \n"), "[a|1 # kept|4]" },
    { SAVED("a=1\r\n\r\nb=2\rc=3\r"), "[a|1|1][b|2|3][c|3|4]" },
    { SAVED("a=x,\\\r\n   y,\\  \n\t#z\nb=2"), "[a|x,y,#z|1][b|2|4]" },
    { SAVED("a=x\\\\\nb=y\\\n\nc=z\\"), "[a|x\\|1][b|y|2][c|z|4]" },
    { SAVED("a\\ b\\=c\\:d=\\q\\tx\\ny"), "[a b=c:d|q\tx\ny|1]" },
    { SAVED("a=\\u00e9\\u20AC\\ud83d\\ude00"), "[a|\xc3\xa9\xe2\x82\xac\xf0\x9f\x98\x80|1]" },
    { SAVED("\xef\xbb\xbf# c\nx=1\n\xef\xbb\xbfy=2"), "[x|1|2][y|2|3]" },
    { SAVED("x=Z\xfcrich"), "[x|Z\xc3\xbcrich|1]" },
    { SAVED("x=Z\xc3\xbcrich"), "[x|Z\xc3\xbcrich|1]" },
    { SAVED("x\xc2\xa0=\xc2\xa0y\xc2\xa0\nz=voil\xc3\xa0\n\x1a"), "[x|y|1][z|voil\xc3\xa0|2]" },
    { SAVED("\xff\xfex\0=\0\xe9\0\r\0\n\0"), "[x|\xc3\xa9|1]" },
    { SAVED("\xfe\xff\0x\0=\0\xe9"), "[x|\xc3\xa9|1]" },
    { SAVED(""), "" },
};

START_TEST(a_file_is_read_as_it_was_meant)
{
    struct kl_arena arena = { 0 };
    struct kl_properties parsed;
    ck_assert_ok(kl_properties_parse(readable[_i].text, &arena, &parsed, NULL));
    struct kl_buf seen = { 0 };
    KL_EACH(property, parsed) {
        kl_buf_printf(&seen, "[%s|%s|%d]", property->key.data, property->value.data,
                      property->line);
    }
    ck_assert_text(kl_buf_str(&seen), readable[_i].expected);
    kl_buf_fini(&seen);
    kl_arena_fini(&arena);
}
END_TEST

static const struct {
    struct kl_bytes text;
    const char *message;
} unreadable[] = {
    { SAVED("a=1\nlog.dirs=C:\\users\\k"), "line 2: \\u must be followed" },
    { SAVED("a=\\u12"), "line 1: \\u" },
    { SAVED("a=\\ud83dx"), "line 1: \\u" },
    { SAVED("a=\\ude00"), "line 1: \\u" },
    { SAVED("a\0=\0001\0"), "line 1: holds a NUL" },
    { SAVED("\xff\xfex\0="), "UTF-16" },
    { SAVED("\xef\xbb\xbfx=1\ny=Z\xfcrich"), "line 2: cannot be read as UTF-8" },
};

START_TEST(an_unreadable_file_is_refused_with_its_line)
{
    struct kl_arena arena = { 0 };
    struct kl_properties parsed;
    struct kl_error error;
    ck_assert_int_eq(kl_properties_parse(unreadable[_i].text, &arena, &parsed, &error), KL_INVALID);
    ck_assert_has(error.message, unreadable[_i].message);
    kl_arena_fini(&arena);
}
END_TEST

START_TEST(the_last_duplicate_counts)
{
    const struct kl_properties parsed = properties("a=1\nb=2\na=3");
    ck_assert_text(kl_properties_find(parsed, KL_STR("a"))->value, "3");
    ck_assert_ptr_null(kl_properties_find(parsed, KL_STR("c")));
}
END_TEST

START_TEST(any_bytes_give_valid_text_or_an_error)
{
    static const char alphabet[] = "ab=: \t\\\\un#\r\n\n0d8c\xc2\xa0\xff\xfe\xef\xbb\xbf";
    struct kl_rng rng = unit_rng();
    for (int round = 0; round < 5000; round++) {
        uint8_t text[24];
        for (size_t i = 0; i < sizeof(text); i++) {
            text[i] = (uint8_t)alphabet[kl_rng_below(&rng, sizeof(alphabet) - 1)];
        }
        struct kl_arena arena = { 0 };
        struct kl_properties parsed;
        if (kl_properties_parse(KL_BYTES_OF(text), &arena, &parsed, NULL) == KL_OK) {
            KL_EACH(property, parsed) {
                if (!kl_str_is_utf8(property->key) || !kl_str_is_utf8(property->value)) {
                    ck_abort_msg("invalid UTF-8 in round %d", round);
                }
            }
        }
        kl_arena_fini(&arena);
    }
}
END_TEST

UNIT_CASE(properties, tc)
{
    tcase_add_loop_test(tc, a_file_is_read_as_it_was_meant, 0, KL_COUNT_OF(readable));
    tcase_add_loop_test(tc, an_unreadable_file_is_refused_with_its_line, 0,
                        KL_COUNT_OF(unreadable));
    tcase_add_test(tc, the_last_duplicate_counts);
    tcase_add_test(tc, any_bytes_give_valid_text_or_an_error);
}
