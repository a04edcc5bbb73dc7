/* Tests parsing and formatting of IP addresses and ranges. */
#include "klamm/base/address.h"
#include "unit.h"

static bool contains(const char *range_text, const char *ip_text)
{
    struct kl_ip_range range;
    struct kl_ip ip;
    ck_assert(kl_ip_range_parse(kl_str_from(range_text), &range));
    ck_assert(kl_ip_parse(kl_str_from(ip_text), &ip));
    return kl_ip_range_contains(&range, &ip);
}

START_TEST(a_mapped_address_is_its_ipv4_address)
{
    struct kl_ip ip;
    char text[KL_IP_TEXT_SIZE];
    ck_assert(kl_ip_parse(KL_STR("[::ffff:10.1.2.3]"), &ip));
    ck_assert_str_eq(kl_ip_format(&ip, text), "10.1.2.3");
    ck_assert(kl_ip_parse(KL_STR("2001:DB8:0:0:0:0:0:1"), &ip));
    ck_assert_str_eq(kl_ip_format(&ip, text), "2001:db8::1");
}
END_TEST

START_TEST(a_range_ends_exactly_at_its_prefix)
{
    ck_assert(contains("10.1.16.0/20", "10.1.31.255"));
    ck_assert(!contains("10.1.16.0/20", "10.1.32.0"));
    ck_assert(!contains("10.1.16.0/20", "10.1.15.255"));
    ck_assert(contains("10.1.2.3", "::ffff:10.1.2.3"));
    ck_assert(!contains("10.1.2.3", "10.1.2.2"));
    ck_assert(contains("0.0.0.0/0", "203.0.113.9"));
    ck_assert(!contains("0.0.0.0/0", "2001:db8::1"));
    ck_assert(contains("[2001:db8::]/33", "2001:db8:7fff::1"));
    ck_assert(!contains("2001:db8::/33", "2001:db8:8000::1"));
}
END_TEST

START_TEST(anything_else_is_refused)
{
    const char *texts[] = { "",   "localhost", "10.1.2",      "10.1.2.3/",    "10.1.2.3/33",
                            "/8", "::1/129",   "10.0.0.0/-1", "10.0.0.0/8/8", "[::1" };
    for (size_t i = 0; i < KL_COUNT_OF(texts); i++) {
        struct kl_ip_range range;
        ck_assert_msg(!kl_ip_range_parse(kl_str_from(texts[i]), &range), "took '%s'", texts[i]);
    }
}
END_TEST

UNIT_CASE(address, tc)
{
    tcase_add_test(tc, a_mapped_address_is_its_ipv4_address);
    tcase_add_test(tc, a_range_ends_exactly_at_its_prefix);
    tcase_add_test(tc, anything_else_is_refused);
}
