/* Fuzzes properties files and the settings in them. The first piece is a node's properties file.
 * The second is applied on top as dynamic broker, topic and group configs, and is also read as a
 * client's properties file and as an environment variable. */
#include <stdlib.h>

#include "config/environment/internal.h"
#include "config/validation/key.h"
#include "fuzz.h"
#include "klamm/base/vec.h"
#include "klamm/config/client.h"
#include "klamm/config/config.h"
#include "klamm/config/dynamic.h"
#include "klamm/config/group.h"
#include "klamm/config/topic.h"
#include "klamm/log/config.h"
#include "klamm/record/batch.h"

static struct kl_config *defaults;

static void start(void)
{
    defaults = kl_config_from_text("");
}

static void write_escaped(struct kl_buf *out, struct kl_str text)
{
    for (size_t i = 0; i < text.size; i++) {
        const uint8_t byte = (uint8_t)text.data[i];
        const bool is_hard_space = byte == 0xc2 && (uint8_t)text.data[i + 1] == 0xa0;
        if (byte <= ' ' || strchr("=:#!\\", byte) || is_hard_space) {
            kl_buf_printf(out, "\\u%04x", is_hard_space ? 0xa0 : byte);
            i += is_hard_space;
        } else {
            kl_buf_append(out, &byte, 1);
        }
    }
}

/* Parses the text, and checks that writing the properties out in escaped form and parsing them
 * again gives the same result. */
static bool parse(struct kl_bytes text, struct kl_arena *arena, struct kl_properties *properties)
{
    struct kl_error error = { 0 };
    if (kl_properties_parse(text, arena, properties, &error) != KL_OK) {
        KL_ASSERT(kl_str_starts_with(kl_str_from(error.message), KL_STR("line ")));
        return false;
    }
    struct kl_buf plain = { 0 };
    KL_EACH(property, *properties) {
        KL_ASSERT(kl_str_is_utf8(property->key) && kl_str_is_utf8(property->value));
        KL_ASSERT(strlen(property->value.data) == property->value.size);
        kl_buf_printf(&plain, " ");
        write_escaped(&plain, property->key);
        kl_buf_printf(&plain, "=");
        write_escaped(&plain, property->value);
        kl_buf_printf(&plain, "\n");
    }
    struct kl_properties again;
    FUZZ_MUST(kl_properties_parse(kl_buf_bytes(&plain), arena, &again, &error), error);
    KL_ASSERT(again.count == properties->count);
    for (size_t i = 0; i < again.count; i++) {
        KL_ASSERT(kl_str_equal(again.items[i].key, properties->items[i].key));
        KL_ASSERT(kl_str_equal(again.items[i].value, properties->items[i].value));
    }
    kl_buf_fini(&plain);
    return true;
}

static void check_secrecy(struct kl_config_entries entries)
{
    KL_EACH(entry, entries) {
        const bool is_secret = entry->is_sensitive || entry->type == KL_TYPE_PASSWORD;
        KL_ASSERT(!is_secret || !entry->value.data);
        KL_EACH(layer, entry->layers) {
            KL_ASSERT(!is_secret || !layer->value.data);
        }
    }
}

static void check_node(const struct kl_config *config, struct kl_arena *arena)
{
    const struct kl_node_config *node = kl_config_node(config);
    KL_ASSERT(node->id >= 0 && (node->is_broker || node->is_controller));
    KL_ASSERT(node->voters.count > 0 && node->log_dirs.count > 0);
    KL_ASSERT(!node->is_broker || node->inter_broker_listener);
    KL_EACH(listener, node->listeners) {
        KL_ASSERT(kl_node_listener(node, listener->name) == listener);
        KL_ASSERT(listener->advertised.host[0] != '\0');
    }
    KL_ASSERT(kl_log_manager_config_of(config).recovery_threads_per_dir > 0);
    check_secrecy(kl_config_describe_broker(config, arena));
}

static bool apply_overrides(const struct kl_config *base, struct kl_properties properties,
                            struct kl_arena *arena)
{
    bool is_allowed = true;
    KL_EACH(property, properties) {
        struct kl_error error = { 0 };
        is_allowed &=
            fuzz_is_ok(kl_config_check_dynamic(KL_SOURCE_BROKER, *property, &error), &error);
        struct kl_str edited;
        fuzz_is_ok(kl_config_edit_list(true, property->key, KL_STR_NULL, property->value,
                                       property->line % 2, arena, &edited, &error),
                   &error);
    }
    struct kl_config *config = kl_config_with_dynamic(base, properties, properties);
    check_node(config, arena);
    check_secrecy(kl_config_describe_cluster(config, arena));
    kl_config_release(config);

    struct kl_error error = { 0 };
    is_allowed |= fuzz_is_ok(kl_topic_config_validate(base, properties, &error), &error);
    is_allowed |= fuzz_is_ok(kl_group_config_validate(base, properties, &error), &error);
    const struct kl_topic_config topic = kl_topic_config_resolve(base, properties);
    KL_ASSERT(topic.segment_bytes > 0 && topic.min_insync_replicas > 0 && topic.segment_ms > 0);
    check_secrecy(kl_config_describe_topic(base, kl_config_describe_topic_defaults(base, arena),
                                           properties, arena));
    check_secrecy(kl_group_config_describe(base, properties, arena));
    return is_allowed;
}

static void read_elsewhere(const struct fuzz_input *input, struct kl_properties properties)
{
    struct kl_config *client = NULL;
    struct kl_error error = { 0 };
    if (fuzz_is_ok(kl_config_for_client("client", properties, &client, &error), &error)) {
        KL_ASSERT(kl_config_node(client)->inter_broker_listener);
        kl_config_release(client);
    }
    const struct kl_str text = kl_arena_format(input->arena, "KAFKA_%s", fuzz_text(input, 1));
    struct kl_variable variable;
    struct kl_str value;
    if (kl_environment_parse(text.data, input->arena, &variable) &&
        fuzz_is_ok(kl_properties_unescape(variable.property.value, input->arena, &value, &error),
                   &error)) {
        KL_ASSERT(strlen(value.data) == value.size);
    }
}

/* Suggesting a name for an unknown key is by far the slowest step, and most mutations produce an
 * unknown key. So only about 1 in 32 such keys gets past the parser. */
static bool is_worth_loading(struct kl_properties properties)
{
    KL_EACH(property, properties) {
        const struct kl_key key = kl_key_parse(property->key);
        if (key.id == KL_SET_NONE && kl_setting_find_topic(property->key) == KL_SET_NONE &&
            !kl_str_starts_with(property->key, KL_STR("consumer.")) &&
            kl_crc32c(0, kl_str_bytes(property->key)) % 32 != 0) {
            return false;
        }
    }
    return properties.count > 0;
}

static bool run(const struct fuzz_input *input)
{
    struct kl_properties properties;
    struct kl_config *config = NULL;
    bool is_accepted = parse(input->items[0], input->arena, &properties);
    if (is_accepted && is_worth_loading(properties)) {
        const char *path = fuzz_path(input->arena, "server.properties");
        struct kl_error error = { 0 };
        fuzz_write_file(path, input->items[0]);
        is_accepted = fuzz_is_ok(kl_config_load(path, NULL, 0, &config, &error), &error);
    }
    if (config) {
        check_node(config, input->arena);
    }
    if (input->count > 1 && parse(input->items[1], input->arena, &properties) &&
        is_worth_loading(properties)) {
        is_accepted &= apply_overrides(config ? config : defaults, properties, input->arena);
        read_elsewhere(input, properties);
    }
    kl_config_release(config);
    return is_accepted;
}

static void seed(struct kl_rng *rng, struct kl_arena *arena)
{
    (void)rng;
    for (enum kl_setting id = KL_SET_NONE + 1; id < KL_SET_COUNT; id++) {
        const struct kl_setting_row *row = kl_setting_row(id);
        const char *value = kl_config_text(defaults, id);
        /* process.roles needs further settings, so it appears only in the longer seeds below. */
        if (value && !row->topic_only && id != KL_SET_PROCESS_ROLES) {
            fuzz_seed_text(kl_arena_format(arena, "%s=%s", row->name, value).data);
        }
        if (value && row->topic_name) {
            fuzz_seed_text(
                kl_arena_format(arena, FUZZ_SEPARATOR "%s=%s", row->topic_name, value).data);
        }
    }
    fuzz_seed_text(
        "\xef\xbb\xbf# a\r\n! b\rnode.id : 3\nbroker.rack caf\xc3\xa9\\u00e9\\ud83d\\ude00\n"
        "log.dirs=a,\\\n  b\ncordoned.log.dirs=a\nmetadata.log.dir=c\n");
    fuzz_seed_text("broker.rack=caf\xe9\n");
    fuzz_seed_text(
        "node.id=1\nprocess.roles=broker,controller\ncontroller.listener.names=C\n"
        "listeners=A://:1,B://[::1]:2,C://one.invalid:3\ninter.broker.listener.name=A\n"
        "advertised.listeners=A://one.invalid:1,B://[::1]:2\n"
        "listener.security.protocol.map=A:PLAINTEXT,B:SASL_SSL,C:SSL\n"
        "controller.quorum.voters=1@one.invalid:3,2@two.invalid:3,3@three.invalid:3\n"
        "listener.name.b.plain.sasl.jaas.config=a.B required;\n"
        "listener.name.b.ssl.key.password=secret\nklamm.http.listener=:4\n" FUZZ_SEPARATOR
        "listener.name.b.max.connections=5\nlog.retention.ms=7\n"
        "max.connections.per.ip.overrides=127.0.0.0/8:3,[::1]:4,one.invalid:5\n");
    fuzz_seed_text("node.id=4\nprocess.roles=broker\ncontroller.listener.names=CONTROLLER\n"
                   "listeners=PLAINTEXT://127.0.0.1:1\nsuper.users=User:a;User:CN=b,O=c\n"
                   "controller.quorum.bootstrap.servers=one.invalid:3\n" FUZZ_SEPARATOR
                   "consumer.session.timeout.ms=50000\n");
    fuzz_seed_text(FUZZ_SEPARATOR "leader.replication.throttled.replicas=0:1,1:2\n");
    fuzz_seed_text(FUZZ_SEPARATOR "sasl.mechanism=PLAIN\nsasl.jaas.config=a.B required;\n");

    struct kl_buf *utf16 = fuzz_seed_piece();
    kl_buf_printf(utf16, "\xff\xfe");
    for (const char *at = "node.id=2\r\n"; *at; at++) {
        kl_buf_printf(utf16, "%c%c", *at, '\0');
    }
    fuzz_seed_end();
}

const struct fuzz_target fuzz_settings = { "settings", seed, run, start };
