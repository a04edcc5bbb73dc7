/* Parses, matches and describes the configs of a client metrics subscription. */
#include "klamm/config/client_metrics.h"

#include "klamm/base/regex.h"
#include "validation/value.h"

/* Kafka's ConfigSource code for these configs, which enum kl_source lacks. */
#define SOURCE_CLIENT_METRICS ((enum kl_source)7)

#define MIN_INTERVAL_MS 100
#define MAX_INTERVAL_MS 3600000

enum key {
    KEY_METRICS,
    KEY_INTERVAL,
    KEY_MATCH,
    KEY_COUNT,
};

static const struct row {
    const char *name;
    enum kl_setting_type type;
    const char *default_value;
    const char *help;
} rows[KEY_COUNT] = {
    [KEY_METRICS] = { "metrics", KL_TYPE_LIST, "",
                      "The prefixes of the metrics that clients push, or * for all." },
    [KEY_INTERVAL] = { "interval.ms", KL_TYPE_INT, "300000", "How often clients push them." },
    [KEY_MATCH] = { "match", KL_TYPE_LIST, "",
                    "Which clients do, as property=pattern pairs that must all match." },
};

static const char *const property_names[KL_CLIENT_PROPERTY_COUNT] = {
    [KL_CLIENT_INSTANCE_ID] = "client_instance_id",
    [KL_CLIENT_ID] = "client_id",
    [KL_CLIENT_SOFTWARE_NAME] = "client_software_name",
    [KL_CLIENT_SOFTWARE_VERSION] = "client_software_version",
    [KL_CLIENT_SOURCE_ADDRESS] = "client_source_address",
    [KL_CLIENT_SOURCE_PORT] = "client_source_port",
};

static enum key find_key(struct kl_str name)
{
    enum key key = 0;
    while (key < KEY_COUNT && !kl_str_is(name, rows[key].name)) {
        key++;
    }
    return key;
}

static enum kl_status compile(struct kl_str pattern, pcre2_code **code, struct kl_error *error)
{
    return kl_regex_compile(pattern, KL_REGEX_JAVA, PCRE2_ANCHORED | PCRE2_ENDANCHORED, code,
                            error);
}

static enum kl_status parse_match(struct kl_str item, struct kl_client_metrics_config *config,
                                  struct kl_error *error)
{
    struct kl_str pattern = item;
    struct kl_str name;
    kl_str_split(&pattern, '=', &name);
    pattern = kl_str_trim(pattern);
    size_t property = 0;
    while (property < KL_CLIENT_PROPERTY_COUNT &&
           !kl_str_is(kl_str_trim(name), property_names[property])) {
        property++;
    }
    /* Kafka splits the item at every equals sign, so it could not read a pattern with one. */
    if (property == KL_CLIENT_PROPERTY_COUNT || pattern.size == 0 ||
        memchr(pattern.data, '=', pattern.size)) {
        return kl_fail(error, KL_INVALID,
                       "match: \"%.*s\" is not a property, such as client_id, with one \"=\" and a "
                       "pattern",
                       KL_STR_ARG(item));
    }
    pcre2_code *code;
    if (compile(pattern, &code, error) != KL_OK) {
        kl_error_prefix(error, "match: \"%.*s\"", KL_STR_ARG(item));
        return KL_INVALID;
    }
    pcre2_code_free(code);
    config->patterns[property] = pattern;
    return KL_OK;
}

static enum kl_status parse_interval(struct kl_str text, int32_t *interval_ms,
                                     struct kl_error *error)
{
    int64_t number = 0;
    const bool is_number = kl_str_to_i64(kl_str_trim(text), &number);
    if (number < MIN_INTERVAL_MS || number > MAX_INTERVAL_MS) {
        return kl_fail(error, is_number ? KL_LIMIT : KL_INVALID,
                       "interval.ms: \"%.*s\" is not a whole number from %d to %d",
                       KL_STR_ARG(text), MIN_INTERVAL_MS, MAX_INTERVAL_MS);
    }
    *interval_ms = (int32_t)number;
    return KL_OK;
}

enum kl_status kl_client_metrics_config_parse(struct kl_properties stored, struct kl_arena *arena,
                                              struct kl_client_metrics_config *config,
                                              struct kl_error *error)
{
    *config =
        (struct kl_client_metrics_config){ .interval_ms = KL_CLIENT_METRICS_DEFAULT_INTERVAL_MS };
    struct kl_str_list matches = { 0 };
    KL_EACH(property, stored) {
        const enum key key = find_key(property->key);
        if (key == KEY_COUNT) {
            return kl_fail(error, KL_NOT_FOUND,
                           "%.*s: a client metrics subscription has only metrics, interval.ms and "
                           "match",
                           KL_STR_ARG(property->key));
        }
        if (key != KEY_INTERVAL) {
            *(key == KEY_MATCH ? &matches : &config->metrics) =
                kl_list_split(property->value, arena);
            continue;
        }
        const enum kl_status status = parse_interval(property->value, &config->interval_ms, error);
        if (status != KL_OK) {
            return status;
        }
    }
    KL_EACH(item, matches) {
        if (parse_match(*item, config, error) != KL_OK) {
            return KL_INVALID;
        }
    }
    return KL_OK;
}

bool kl_client_metrics_config_matches(const struct kl_client_metrics_config *config,
                                      const struct kl_str client[KL_CLIENT_PROPERTY_COUNT])
{
    bool matches = true;
    for (size_t i = 0; matches && i < KL_CLIENT_PROPERTY_COUNT; i++) {
        if (config->patterns[i].data) {
            pcre2_code *code = NULL;
            matches = compile(config->patterns[i], &code, NULL) == KL_OK &&
                      kl_regex_matches(code, client[i]);
            pcre2_code_free(code);
        }
    }
    return matches;
}

struct kl_config_entries kl_client_metrics_config_describe(struct kl_properties stored,
                                                           struct kl_arena *arena)
{
    struct kl_config_entry *entries = KL_ARENA_ARRAY(arena, struct kl_config_entry, KEY_COUNT);
    for (size_t key = 0; key < KEY_COUNT; key++) {
        entries[key] = (struct kl_config_entry){
            .name = kl_str_from(rows[key].name),
            .value = kl_str_from(rows[key].default_value),
            .source = KL_SOURCE_DEFAULT,
            .type = rows[key].type,
            .help = rows[key].help,
        };
    }
    KL_EACH(property, stored) {
        const enum key key = find_key(property->key);
        if (key != KEY_COUNT) {
            struct kl_config_layer *layer = KL_ARENA_NEW(arena, struct kl_config_layer);
            *layer =
                (struct kl_config_layer){ property->key, property->value, SOURCE_CLIENT_METRICS };
            entries[key].value = layer->value;
            entries[key].source = layer->source;
            entries[key].layers.items = layer;
            entries[key].layers.count = 1;
        }
    }
    return (struct kl_config_entries){ entries, KEY_COUNT };
}
