/* Tests that keys map to the same partitions as in Kafka. */
#include "klamm/coordinator/coordinator.h"
#include "unit.h"

START_TEST(a_key_hashes_as_in_java_even_if_it_is_not_text)
{
    /* The absolute value of String.hashCode, after Java has decoded the bytes as UTF-8. */
    static const struct {
        const char *key;
        int32_t hash;
    } cases[] = {
        { "", 0 },
        { "group", 98629247 },
        { "\x67\x72\xc3\xbc\xc3\x9f\x65", 98768023 },
        { "\xe7\xbb\x84", 32452 },
        { "\xf0\x9f\x98\x80", 1772899 },
        { "\x61\xff\x62", 2124838 },
        { "\xe2\x82\x62", 2031621 },
        { "\xed\xa0\x80", 65533 },
        { "\xf0\x9f\x98", 65533 },
        { "\xc0\x80", 2097056 },
        { "\xf4\x90\x80\x80", 2017367872 },
        { "\xe0\x80", 2097056 },
        { "polygenelubricants", 0 }, /* This key hashes to INT32_MIN. */
    };
    for (size_t i = 0; i < KL_COUNT_OF(cases); i++) {
        ck_assert_int_eq(kl_coordinator_hash(kl_str_from(cases[i].key), INT32_MAX), cases[i].hash);
    }
}
END_TEST

UNIT_CASE(hash, tc)
{
    tcase_add_test(tc, a_key_hashes_as_in_java_even_if_it_is_not_text);
}
