#include "fixture.h"
#include "klamm/config/dynamic.h"

static struct kl_config *layered(const char *file, const char *cluster, const char *broker)
{
    struct kl_config *base = kl_config_from_text(file);
    struct kl_config *config =
        kl_config_with_dynamic(base, properties(cluster), properties(broker));
    kl_config_release(base);
    return config;
}

START_TEST(a_higher_layer_wins_and_can_be_taken_away)
{
    struct kl_config *config =
        layered("max.connections=1\nlog.retention.hours=1", "max.connections=2\nlog.retention.ms=5",
                "max.connections=3");
    ck_assert_int_eq(kl_config_int(config, KL_SET_MAX_CONNECTIONS), 3);
    ck_assert_int_eq(kl_config_long(config, KL_SET_LOG_RETENTION_MS), 5);
    ck_assert_int_eq(kl_config_value(config, KL_SET_LOG_RETENTION_MS)->source, KL_SOURCE_CLUSTER);

    struct kl_arena arena = { 0 };
    const struct kl_config_entry *entry =
        find_entry(kl_config_describe_broker(config, &arena), "max.connections");
    ck_assert_uint_eq(entry->layers.count, 4);
    ck_assert_text(entry->layers.items[1].value, "2");
    ck_assert_text(entry->layers.items[3].value, "2147483647");
    ck_assert_uint_eq(kl_config_describe_cluster(config, &arena).count, 2);
    kl_arena_fini(&arena);

    struct kl_config *plain = kl_config_with_dynamic(config, properties(""), properties(""));
    ck_assert_int_eq(kl_config_int(plain, KL_SET_MAX_CONNECTIONS), 1);
    ck_assert_int_eq(kl_config_long(plain, KL_SET_LOG_RETENTION_MS), 3600000);
    ck_assert(kl_config_differs(config, plain, KL_SET_MAX_CONNECTIONS));
    ck_assert(!kl_config_differs(config, plain, KL_SET_NUM_PARTITIONS));
    kl_config_release(plain);
    kl_config_release(config);
}
END_TEST

START_TEST(a_listeners_value_wins_from_any_layer)
{
    struct kl_config *config =
        layered("listener.name.plaintext.max.connections=7", "", "max.connections=3");
    ck_assert_int_eq(kl_config_for_listener(config, KL_SET_MAX_CONNECTIONS, "PLAINTEXT")->number,
                     7);
    ck_assert_int_eq(kl_config_for_listener(config, KL_SET_MAX_CONNECTIONS, "OTHER")->number, 3);

    struct kl_config *other = layered("", "", "max.connections=3");
    ck_assert(kl_config_differs(other, config, KL_SET_MAX_CONNECTIONS));
    kl_config_release(other);
    kl_config_release(config);
}
END_TEST

START_TEST(invalid_stored_values_are_left_out_and_the_rest_applies)
{
    struct kl_config *config = layered("message.max.bytes=9", "max.connections.per.ip=0\nnode.id=5",
                                       "message.max.bytes=lots\nmax.connections=3");
    ck_assert_int_eq(kl_config_int(config, KL_SET_MESSAGE_MAX_BYTES), 9);
    ck_assert_int_eq(kl_config_int(config, KL_SET_MAX_CONNECTIONS_PER_IP), INT32_MAX);
    ck_assert_int_eq(kl_config_node(config)->id, 1);
    ck_assert_int_eq(kl_config_int(config, KL_SET_MAX_CONNECTIONS), 3);

    struct kl_config *candidate;
    ck_assert_int_eq(kl_config_try_dynamic(config, properties("max.connections.per.ip=0"),
                                           properties(""), &candidate, NULL),
                     KL_INVALID);
    kl_config_release(config);
}
END_TEST

static const struct {
    const char *text, *message;
} refusals[] = {
    { "node.id=2", "node.id: cannot change while" },
    { "metrics.num.samples=2", "cannot change while" },
    { "max.connections=many", "must be a whole number" },
    { "compression.type=GZIP", "must be one of" },
    { "listener.name.a.max.connections.per.ip=1", "cannot take this prefix" },
    { "listener.name.a.ssl.engine.factory.class=x", "would be unsafe" },
};

START_TEST(a_client_cannot_store_what_would_not_apply)
{
    struct kl_error error;
    ck_assert_int_ne(
        kl_config_check_dynamic(KL_SOURCE_BROKER, properties(refusals[_i].text).items[0], &error),
        KL_OK);
    ck_assert_has(error.message, refusals[_i].message);
}
END_TEST

static const struct {
    const char *broker, *message;
} listener_changes[] = {
    { "listeners=PLAINTEXT://:1,SASL_SSL://:3", NULL },
    { "listeners=SSL://:2", "PLAINTEXT connects the cluster" },
    { "listeners=PLAINTEXT://:4,SSL://:2", "PLAINTEXT connects the cluster" },
    { "listener.security.protocol.map=PLAINTEXT:PLAINTEXT,SSL:PLAINTEXT", "SSL cannot change" },
};

START_TEST(only_a_clients_listener_can_come_and_go)
{
    struct kl_config *base = kl_config_from_text("listeners=PLAINTEXT://:1,SSL://:2");
    const struct kl_properties broker = properties(listener_changes[_i].broker);
    const char *message = listener_changes[_i].message;
    struct kl_config *candidate = NULL;
    struct kl_error error = { "" };
    ck_assert_int_eq(kl_config_try_dynamic(base, properties(""), broker, &candidate, &error),
                     message ? KL_INVALID : KL_OK);
    ck_assert_has(error.message, message ? message : "");

    struct kl_config *stored = kl_config_with_dynamic(base, properties(""), broker);
    const struct kl_listener_config *ssl = kl_node_listener(kl_config_node(stored), "SSL");
    ck_assert(message ? ssl && ssl->protocol == KL_PROTOCOL_SSL : !ssl);
    kl_config_release(stored);
    kl_config_release(candidate);
    kl_config_release(base);
}
END_TEST

START_TEST(a_listener_of_the_file_cannot_return_with_another_protocol)
{
    struct kl_config *removed =
        layered("listeners=PLAINTEXT://:1,SSL://:2", "", "listeners=PLAINTEXT://:1");
    struct kl_config *candidate;
    const struct kl_properties back =
        properties("listener.security.protocol.map=PLAINTEXT:PLAINTEXT,SSL:PLAINTEXT");
    ck_assert_int_eq(kl_config_try_dynamic(removed, properties(""), back, &candidate, NULL),
                     KL_INVALID);
    kl_config_release(removed);
}
END_TEST

START_TEST(an_unknown_key_is_stored_but_its_value_is_never_shown)
{
    struct kl_config *config = layered("my.static.secret=a", "", "my.plugin.secret=b");
    struct kl_arena arena = { 0 };
    const struct kl_config_entries entries = kl_config_describe_broker(config, &arena);
    const struct kl_config_entry *entry = find_entry(entries, "my.plugin.secret");
    ck_assert(entry->is_sensitive && !entry->value.data && !entry->layers.items[0].value.data);
    ck_assert_ptr_null(find_entry(entries, "my.static.secret"));
    kl_arena_fini(&arena);
    kl_config_release(config);
}
END_TEST

UNIT_CASE(dynamic, tc)
{
    tcase_add_test(tc, a_higher_layer_wins_and_can_be_taken_away);
    tcase_add_test(tc, a_listeners_value_wins_from_any_layer);
    tcase_add_test(tc, invalid_stored_values_are_left_out_and_the_rest_applies);
    tcase_add_loop_test(tc, a_client_cannot_store_what_would_not_apply, 0, KL_COUNT_OF(refusals));
    tcase_add_loop_test(tc, only_a_clients_listener_can_come_and_go, 0,
                        KL_COUNT_OF(listener_changes));
    tcase_add_test(tc, a_listener_of_the_file_cannot_return_with_another_protocol);
    tcase_add_test(tc, an_unknown_key_is_stored_but_its_value_is_never_shown);
}
