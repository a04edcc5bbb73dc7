#include <stdio.h>

#include "images.h"
#include "klamm/config/config.h"
#include "klamm/security/acl.h"
#include "klamm/security/authorizer.h"
#include "unit.h"

#define ACLS_ON "authorizer.class.name=org.apache.kafka.metadata.authorizer.StandardAuthorizer\n"

#define GRANT(permission, who, what, pattern, name)                                      \
    add_acl(KL_PERMISSION_##permission, (who), "*", KL_ACL_##what, KL_PATTERN_##pattern, \
            KL_RESOURCE_TOPIC, kl_str_from(name))

static struct kl_authorizer *authorizer;

static void configure(const char *text)
{
    struct kl_config *config = kl_config_from_text(text);
    kl_authorizer_free(authorizer);
    authorizer = kl_authorizer_new(config);
    kl_config_release(config);
}

static void setup(void)
{
    configure(ACLS_ON "super.users= User:root ;User:CN=a,O=b");
}

static void add_acl(int permission, const char *principal, const char *host, int operation,
                    int pattern, int type, struct kl_str name)
{
    const struct kl_access_control_entry_record record = {
        .id = kl_uuid_random(),
        .resource_type = (int8_t)type,
        .resource_name = name,
        .pattern_type = (int8_t)pattern,
        .principal = kl_str_from(principal),
        .host = kl_str_from(host),
        .operation = (int8_t)operation,
        .permission_type = (int8_t)permission,
    };
    image_apply(&kl_access_control_entry_record_schema, &record);
}

static struct kl_acl_action ask(const char *user, enum kl_acl_operation operation,
                                const char *topic)
{
    return (struct kl_acl_action){ { KL_STR("User"), kl_str_from(user) },
                                   KL_STR("::1"),
                                   operation,
                                   KL_RESOURCE_TOPIC,
                                   kl_str_from(topic) };
}

static bool may(const char *user, enum kl_acl_operation operation, const char *topic)
{
    const struct kl_acl_action access = ask(user, operation, topic);
    const bool is_allowed = kl_authorizer_authorize(authorizer, image_now(), &access) == KL_ALLOWED;
    const struct kl_acl_action other = ask(user, KL_ACL_CREATE, topic);
    const uint32_t operations = kl_authorizer_allowed_operations(authorizer, image_now(), &other);
    ck_assert_int_eq(operations >> operation & 1, is_allowed);
    return is_allowed;
}

static bool may_write_any(const char *user)
{
    const struct kl_acl_action access = ask(user, KL_ACL_WRITE, NULL);
    return kl_authorizer_authorize_by_resource_type(authorizer, image_now(), &access);
}

START_TEST(a_denial_beats_every_grant_but_not_a_super_user)
{
    GRANT(ALLOW, "User:ann", ALL, LITERAL, "pay");
    GRANT(DENY, "User:*", WRITE, PREFIXED, "p");
    ck_assert(may("ann", KL_ACL_READ, "pay"));
    ck_assert(!may("ann", KL_ACL_WRITE, "pay"));
    ck_assert(!may("an", KL_ACL_READ, "pay"));
    ck_assert(may("root", KL_ACL_WRITE, "pay") && may("CN=a,O=b", KL_ACL_WRITE, "pay"));
}
END_TEST

START_TEST(only_a_grant_implies_describing)
{
    GRANT(ALLOW, "User:ann", READ, LITERAL, "a");
    GRANT(DENY, "User:ann", WRITE, LITERAL, "a");
    GRANT(ALLOW, "User:ann", ALTER_CONFIGS, LITERAL, "b");
    ck_assert(may("ann", KL_ACL_DESCRIBE, "a") && !may("ann", KL_ACL_DESCRIBE_CONFIGS, "a"));
    ck_assert(may("ann", KL_ACL_DESCRIBE_CONFIGS, "b") && !may("ann", KL_ACL_DESCRIBE, "b"));
}
END_TEST

START_TEST(a_host_matches_in_javas_spelling)
{
    add_acl(KL_PERMISSION_ALLOW, "User:ann", "0:0:0:0:0:0:0:1", KL_ACL_READ, KL_PATTERN_LITERAL,
            KL_RESOURCE_TOPIC, KL_STR("a"));
    add_acl(KL_PERMISSION_ALLOW, "User:ann", "::2", KL_ACL_WRITE, KL_PATTERN_LITERAL,
            KL_RESOURCE_TOPIC, KL_STR("a"));
    ck_assert(may("ann", KL_ACL_READ, "a") && !may("ann", KL_ACL_WRITE, "a"));
}
END_TEST

START_TEST(an_ipv4_host_matches_in_its_mapped_spelling)
{
    ck_assert(kl_acl_host_covers(KL_STR("::ffff:10.0.0.7"), KL_STR("10.0.0.7")));
    ck_assert(kl_acl_host_covers(KL_STR("0:0:0:0:0:ffff:a00:7"), KL_STR("10.0.0.7")));
    ck_assert(!kl_acl_host_covers(KL_STR("::ffff:10.0.0.8"), KL_STR("10.0.0.7")));
    ck_assert(!kl_acl_host_covers(KL_STR("::10.0.0.7"), KL_STR("10.0.0.7")));
}
END_TEST

START_TEST(a_range_covers_only_addresses_of_its_family)
{
    ck_assert(kl_acl_host_covers(KL_STR("0.0.0.0/0"), KL_STR("10.0.0.7")));
    ck_assert(kl_acl_host_covers(KL_STR("::ffff:10.0.0.0/104"), KL_STR("10.0.0.7")));
    ck_assert(kl_acl_host_covers(KL_STR("::/0"), KL_STR("fd00::7")));
    ck_assert(!kl_acl_host_covers(KL_STR("0.0.0.0/0"), KL_STR("fd00::7")));
    ck_assert(!kl_acl_host_covers(KL_STR("::/0"), KL_STR("10.0.0.7")));
    ck_assert(!kl_acl_host_covers(KL_STR("::ffff:0:0/64"), KL_STR("10.0.0.7")));
}
END_TEST

START_TEST(any_acl_closes_a_resource_that_is_open_by_default)
{
    configure(ACLS_ON "allow.everyone.if.no.acl.found=TRUE");
    GRANT(DENY, "User:bob", DELETE, PREFIXED, "b");
    ck_assert(may("ann", KL_ACL_READ, "a") && !may("ann", KL_ACL_READ, "bb"));

    const struct kl_image *empty = kl_image_new_empty();
    const struct kl_acl_action access = ask("ann", KL_ACL_READ, "a");
    ck_assert_int_eq(kl_authorizer_authorize(authorizer, empty, &access), KL_DENIED_UNTIL_LOADED);
    kl_image_release(empty);
}
END_TEST

START_TEST(a_grant_counts_for_some_topic_unless_a_denial_covers_it_whole)
{
    GRANT(ALLOW, "User:ann", WRITE, PREFIXED, "ab");
    GRANT(DENY, "User:ann", WRITE, LITERAL, "ab");
    GRANT(ALLOW, "User:bob", WRITE, LITERAL, "ab");
    GRANT(DENY, "User:bob", ALL, PREFIXED, "a");
    GRANT(ALLOW, "User:cat", READ, LITERAL, "*");
    ck_assert(may_write_any("ann") && !may_write_any("bob") && !may_write_any("cat"));
    GRANT(DENY, "User:*", WRITE, LITERAL, "*");
    ck_assert(!may_write_any("ann") && may_write_any("root"));
}
END_TEST

/* All names start with the same shared_size bytes. The tree's ranks cover only a name's start, so
 * with enough shared bytes the ranks tie and the comparison decides. */
static struct kl_str random_name(struct kl_rng *rng, size_t shared_size, char *text)
{
    const size_t size = shared_size + 1 + kl_rng_below(rng, 5);
    for (size_t i = 0; i < size; i++) {
        text[i] = "ab\xff"[i < shared_size ? i % 3 : kl_rng_below(rng, 3)];
    }
    text[size] = '\0';
    return kl_str_from(text);
}

static bool scan_allows(struct kl_str topic, struct kl_str address)
{
    bool is_allowed = false;
    bool is_denied = false;
    KL_TREE_EACH(struct kl_acl_image, acl, &image_now()->acls) {
        if (acl->resource_type == KL_RESOURCE_TOPIC && kl_acl_host_covers(acl->host, address) &&
            (kl_str_is(acl->principal, "User:ann") || kl_str_is(acl->principal, "User:*")) &&
            (acl->pattern_type == KL_PATTERN_PREFIXED
                 ? kl_str_starts_with(topic, acl->resource_name)
                 : kl_str_equal(topic, acl->resource_name))) {
            is_allowed |= acl->permission_type == KL_PERMISSION_ALLOW;
            is_denied |= acl->permission_type == KL_PERMISSION_DENY;
        }
    }
    return is_allowed && !is_denied;
}

#define PICK(rng, choices) (choices)[kl_rng_below((rng), KL_COUNT_OF(choices))]

START_TEST(searching_the_tree_agrees_with_reading_every_acl)
{
    static const char *const principals[] = { "User:ann", "User:ann",  "User:*",
                                              "User:an",  "User:anna", "Group:ann" };
    static const char *const addresses[] = { "10.0.0.7", "10.0.1.7", "10.128.0.1", "::1",
                                             "fd00::7" };
    static const char *const hosts[] = {
        "*",           "name",        "10.0.0.7",
        "10.0.0.6",    "10.0.0.8",    "::ffff:10.0.1.7",
        "10.0.0.9/24", "10.0.0.0/23", "10.0.2.0/23",
        "10.0.0.0/9",  "9.0.0.0/9",   "0.0.0.0/0",
        "::/0",        "fd00::/7",    "0:0:0:0:0:0:0:1",
    };
    struct kl_rng rng = unit_rng();
    rng.state += (uint64_t)_i;
    const size_t shared_size = (size_t)_i % 7;
    char text[16];
    for (int added = 0; added < 200; added++) {
        const int permission = kl_rng_below(&rng, 6) ? KL_PERMISSION_ALLOW : KL_PERMISSION_DENY;
        const int pattern = kl_rng_below(&rng, 4) ? KL_PATTERN_PREFIXED : KL_PATTERN_LITERAL;
        const int type = kl_rng_below(&rng, 4) ? KL_RESOURCE_TOPIC : KL_RESOURCE_GROUP;
        add_acl(permission, PICK(&rng, principals), PICK(&rng, hosts), KL_ACL_READ, pattern, type,
                random_name(&rng, shared_size, text));
        for (int asked = 0; asked < 20; asked++) {
            random_name(&rng, shared_size, text);
            struct kl_acl_action action = ask("ann", KL_ACL_READ, text);
            action.host = kl_str_from(PICK(&rng, addresses));
            if ((kl_authorizer_authorize(authorizer, image_now(), &action) == KL_ALLOWED) !=
                scan_allows(action.name, action.host)) {
                ck_abort_msg("wrong for %s from %s after %d ACLs", text, action.host.data,
                             added + 1);
            }
        }
    }
}
END_TEST

/* The hosts of the ACLs for other addresses are made unreadable, so that evaluating one crashes. */
START_TEST(a_check_does_not_evaluate_the_acls_of_others)
{
    for (int i = 0; i < 2000; i++) {
        char host[32];
        (void)snprintf(host, sizeof(host), "fd00::%x", i);
        add_acl(KL_PERMISSION_DENY, "User:ann", host, KL_ACL_ALL, KL_PATTERN_LITERAL,
                KL_RESOURCE_TOPIC, KL_STR("*"));
        add_acl(KL_PERMISSION_DENY, "User:*", host, KL_ACL_ALL, KL_PATTERN_LITERAL,
                KL_RESOURCE_TOPIC, KL_STR("*"));
    }
    KL_TREE_EACH(struct kl_acl_image, acl, &image_now()->acls) {
        ((struct kl_acl_image *)acl)->host.data = NULL;
    }
    GRANT(ALLOW, "User:ann", READ, LITERAL, "*");
    ck_assert(may("ann", KL_ACL_READ, "a") && !may("bob", KL_ACL_READ, "a"));
}
END_TEST

UNIT_CASE(authorizer, tc)
{
    tcase_add_checked_fixture(tc, image_setup, image_teardown);
    tcase_add_checked_fixture(tc, setup, NULL);
    tcase_add_test(tc, a_denial_beats_every_grant_but_not_a_super_user);
    tcase_add_test(tc, only_a_grant_implies_describing);
    tcase_add_test(tc, a_host_matches_in_javas_spelling);
    tcase_add_test(tc, an_ipv4_host_matches_in_its_mapped_spelling);
    tcase_add_test(tc, a_range_covers_only_addresses_of_its_family);
    tcase_add_test(tc, any_acl_closes_a_resource_that_is_open_by_default);
    tcase_add_test(tc, a_grant_counts_for_some_topic_unless_a_denial_covers_it_whole);
    tcase_add_test(tc, a_check_does_not_evaluate_the_acls_of_others);
    tcase_add_loop_test(tc, searching_the_tree_agrees_with_reading_every_acl, 0, 10);
}
