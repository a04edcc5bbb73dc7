#include "principal_mapping.h"
#include "tls/distinguished_name.h"
#include "unit.h"

/* Consumes name. NULL stands for no name. */
static void assert_name(char *name, const char *expected)
{
    ck_assert_pstr_eq(name, expected);
    free(name);
}

START_TEST(the_first_subject_rule_that_matches_names_the_user)
{
    struct kl_name_rules *rules = NULL;
    ck_assert_ok(kl_subject_rules_parse(" RULE:^CN=(.*?),OU=Apps.*$/$1/ ,\n"
                                        "RULE:^CN=(.*?),OU=(.*?),O=.*$/$1@$2\\/$9/L,"
                                        "RULE:^.*[Cc][Nn]=([a-z]{1,3})\\/.*$/$1/U",
                                        &rules, NULL));
    assert_name(kl_subject_rules_apply(rules, "CN=Pay,OU=Apps,O=Acme"), "Pay");
    assert_name(kl_subject_rules_apply(rules, "CN=Ann,OU=Staff,O=Acme"), "ann@staff/$9");
    assert_name(kl_subject_rules_apply(rules, "cn=abc/def"), "ABC");
    assert_name(kl_subject_rules_apply(rules, "O=Acme"), NULL);
    kl_name_rules_free(rules);
}
END_TEST

START_TEST(kerberos_rules_go_by_components_and_realm)
{
    struct kl_name_rules *rules = NULL;
    ck_assert_ok(kl_kerberos_rules_parse("RULE:[1:$1@$0](.*@OTHER)s/@.*//,"
                                         "RULE:[2:$2.$1](db\\..*)s/\\./_/g/U,"
                                         "RULE:[2:$1@$0](.*@THIRD),DEFAULT",
                                         &rules, NULL));
    const char *const cases[][2] = {
        { "ann@OTHER", "ann" },         { "a.b/db@ANY", "DB_A_B" },
        { "kafka/host@HOME", "kafka" }, { "kafka/host@OTHER", NULL },
        { "a/b@THIRD", NULL },          { "a/b/c@HOME", NULL },
        { "a@b@HOME", NULL },           { "ann", NULL },
    };
    for (size_t i = 0; i < KL_COUNT_OF(cases); i++) {
        assert_name(kl_kerberos_rules_apply(rules, kl_str_from(cases[i][0]), "HOME"), cases[i][1]);
    }
    kl_name_rules_free(rules);
}
END_TEST

START_TEST(a_malformed_rule_is_refused)
{
    struct kl_name_rules *rules = NULL;
    const char *const bad[] = { "default", "RULE:a/b", "RULE:(/b/", "RULE:a/b/X",
                                "DEFAULT DEFAULT" };
    for (size_t i = 0; i < KL_COUNT_OF(bad); i++) {
        ck_assert_int_eq(kl_subject_rules_parse(bad[i], &rules, NULL), KL_INVALID);
        ck_assert_int_eq(kl_kerberos_rules_parse(bad[i], &rules, NULL), KL_INVALID);
    }
}
END_TEST

static void add(X509_NAME *name, const char *field, struct kl_str value, int set)
{
    ck_assert(X509_NAME_add_entry_by_txt(name, field, MBSTRING_UTF8, (const uint8_t *)value.data,
                                         (int)value.size, -1, set));
}

START_TEST(special_characters_in_a_subject_are_escaped)
{
    X509_NAME *name = X509_NAME_new();
    add(name, "O", KL_STR(" Acme "), 0);
    add(name, "CN", KL_STR("admin\0,OU=x"), 0);
    add(name, "UID", KL_STR("7"), -1);
    assert_name(kl_subject_format(name), "CN=admin\\00\\,OU\\=x+UID=7,O=\\ Acme\\ ");
    X509_NAME_free(name);
}
END_TEST

UNIT_CASE(principal_mapping, tc)
{
    tcase_add_test(tc, the_first_subject_rule_that_matches_names_the_user);
    tcase_add_test(tc, kerberos_rules_go_by_components_and_realm);
    tcase_add_test(tc, a_malformed_rule_is_refused);
    tcase_add_test(tc, special_characters_in_a_subject_are_escaped);
}
