/* Validates, resolves and describes a consumer group's configs. */
#include "klamm/config/group.h"

#include "klamm/base/vec.h"

/* Kafka's number for the config source DYNAMIC_GROUP_CONFIG. */
#define SOURCE_GROUP ((enum kl_source)8)

static const struct {
    const char *name;
    enum kl_setting fallback;
    enum kl_setting min;
    enum kl_setting max;
} rows[KL_GROUP_SETTING_COUNT] = {
    [KL_GROUP_ASSIGNMENT_INTERVAL_MS] = {
        .name = "consumer.assignment.interval.ms",
        .fallback = KL_SET_GROUP_CONSUMER_ASSIGNMENT_INTERVAL_MS,
        .min = KL_SET_GROUP_CONSUMER_MIN_ASSIGNMENT_INTERVAL_MS,
        .max = KL_SET_GROUP_CONSUMER_MAX_ASSIGNMENT_INTERVAL_MS,
    },
    [KL_GROUP_HEARTBEAT_INTERVAL_MS] = {
        .name = "consumer.heartbeat.interval.ms",
        .fallback = KL_SET_GROUP_CONSUMER_HEARTBEAT_INTERVAL_MS,
        .min = KL_SET_GROUP_CONSUMER_MIN_HEARTBEAT_INTERVAL_MS,
        .max = KL_SET_GROUP_CONSUMER_MAX_HEARTBEAT_INTERVAL_MS,
    },
    [KL_GROUP_SESSION_TIMEOUT_MS] = {
        .name = "consumer.session.timeout.ms",
        .fallback = KL_SET_GROUP_CONSUMER_SESSION_TIMEOUT_MS,
        .min = KL_SET_GROUP_CONSUMER_MIN_SESSION_TIMEOUT_MS,
        .max = KL_SET_GROUP_CONSUMER_MAX_SESSION_TIMEOUT_MS,
    },
};

const char *kl_group_setting_name(enum kl_group_setting setting)
{
    return rows[setting].name;
}

/* KL_GROUP_SETTING_COUNT if there is none. */
static enum kl_group_setting find(struct kl_str name)
{
    enum kl_group_setting setting = 0;
    while (setting < KL_GROUP_SETTING_COUNT && !kl_str_is(name, rows[setting].name)) {
        setting++;
    }
    return setting;
}

int32_t kl_group_config_value(const struct kl_config *config, enum kl_group_setting setting,
                              struct kl_str own)
{
    int64_t value = 0;
    if (!own.data || !kl_str_to_i64(kl_str_trim(own), &value)) {
        return kl_config_int(config, rows[setting].fallback);
    }
    const int64_t min = kl_config_long(config, rows[setting].min);
    const int64_t max = kl_config_long(config, rows[setting].max);
    return (int32_t)KL_MAX(min, KL_MIN(value, max));
}

static struct kl_str own_value(struct kl_properties overrides, enum kl_group_setting setting)
{
    const struct kl_property *own = kl_properties_find(overrides, kl_str_from(rows[setting].name));
    return own ? own->value : KL_STR_NULL;
}

static enum kl_status check(const struct kl_config *config, const struct kl_property *property,
                            struct kl_error *error)
{
    const enum kl_group_setting setting = find(property->key);
    if (setting == KL_GROUP_SETTING_COUNT) {
        return kl_fail(error, KL_INVALID, "%.*s is no group config; there are %s, %s and %s.",
                       KL_STR_ARG(property->key), rows[0].name, rows[1].name, rows[2].name);
    }
    int64_t value = 0;
    if (!kl_str_to_i64(kl_str_trim(property->value), &value) ||
        value != kl_group_config_value(config, setting, property->value)) {
        return kl_fail(error, KL_INVALID, "%s must be a whole number from %s (%s) to %s (%s).",
                       rows[setting].name, kl_config_text(config, rows[setting].min),
                       kl_setting_row(rows[setting].min)->name,
                       kl_config_text(config, rows[setting].max),
                       kl_setting_row(rows[setting].max)->name);
    }
    return KL_OK;
}

enum kl_status kl_group_config_validate(const struct kl_config *config,
                                        struct kl_properties overrides, struct kl_error *error)
{
    KL_EACH(property, overrides) {
        const enum kl_status status = check(config, property, error);
        if (status != KL_OK) {
            return status;
        }
    }
    const enum kl_group_setting session = KL_GROUP_SESSION_TIMEOUT_MS;
    const enum kl_group_setting heartbeat = KL_GROUP_HEARTBEAT_INTERVAL_MS;
    if (kl_group_config_value(config, session, own_value(overrides, session)) <=
        kl_group_config_value(config, heartbeat, own_value(overrides, heartbeat))) {
        return kl_fail(error, KL_INVALID, "%s must be above %s.", rows[session].name,
                       rows[heartbeat].name);
    }
    return KL_OK;
}

static struct kl_config_entry entry_of(const struct kl_config *config,
                                       enum kl_group_setting setting, struct kl_str own,
                                       struct kl_arena *arena)
{
    const struct kl_setting_row *row = kl_setting_row(rows[setting].fallback);
    const struct kl_value *fallback = kl_config_value(config, rows[setting].fallback);
    const struct kl_str name = kl_str_from(rows[setting].name);
    struct kl_config_layer *layers = KL_ARENA_ARRAY(arena, struct kl_config_layer, 2);
    size_t count = 0;
    if (own.data) {
        layers[count++] = (struct kl_config_layer){ name, own, SOURCE_GROUP };
    }
    layers[count++] = (struct kl_config_layer){ kl_str_from(row->name), kl_str_from(fallback->text),
                                                fallback->source };
    return (struct kl_config_entry){
        .name = name,
        .value = kl_arena_format(arena, "%d", kl_group_config_value(config, setting, own)),
        .source = layers[0].source,
        .type = row->type,
        .help = row->help,
        .layers = { layers, count },
    };
}

struct kl_config_entries kl_group_config_describe(const struct kl_config *config,
                                                  struct kl_properties overrides,
                                                  struct kl_arena *arena)
{
    struct kl_config_entry *entries =
        KL_ARENA_ARRAY(arena, struct kl_config_entry, KL_GROUP_SETTING_COUNT + overrides.count);
    size_t count = 0;
    for (enum kl_group_setting setting = 0; setting < KL_GROUP_SETTING_COUNT; setting++) {
        entries[count++] = entry_of(config, setting, own_value(overrides, setting), arena);
    }
    KL_EACH(property, overrides) {
        if (find(property->key) == KL_GROUP_SETTING_COUNT) {
            entries[count++] = (struct kl_config_entry){
                .name = property->key,
                .value = property->value,
                .source = SOURCE_GROUP,
            };
        }
    }
    return (struct kl_config_entries){ entries, count };
}
