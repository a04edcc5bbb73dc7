/* Validates, resolves and describes a group's configs. */
#include "klamm/config/group.h"

#include "klamm/base/vec.h"

/* Kafka's number for the config source DYNAMIC_GROUP_CONFIG. */
#define SOURCE_GROUP ((enum kl_source)8)

/* A Kafka Streams application can have this many client tags. */
#define MAX_RACK_AWARE_TAGS 5

struct row {
    const char *name;
    /* The broker setting that supplies the default, the type and the help text. */
    enum kl_setting fallback;
    /* The broker settings that bound a number. Without them, it may be from 0 to INT32_MAX. */
    enum kl_setting min;
    enum kl_setting max;
    /* These three are for a config that has no fallback. */
    enum kl_setting_type type;
    const char *default_value;
    const char *help;
    /* Validates a config that is not a number. The message follows the config's name. */
    enum kl_status (*check)(const struct kl_config *config, struct kl_str text,
                            struct kl_error *error);
};

static enum kl_status check_boolean(const struct kl_config *config, struct kl_str text,
                                    struct kl_error *error)
{
    (void)config;
    return kl_str_is_nocase(text, "true") || kl_str_is_nocase(text, "false")
               ? KL_OK
               : kl_fail(error, KL_INVALID, "must be true or false.");
}

static enum kl_status check_isolation_level(const struct kl_config *config, struct kl_str text,
                                            struct kl_error *error)
{
    (void)config;
    return kl_str_is(text, "read_committed") || kl_str_is(text, "read_uncommitted")
               ? KL_OK
               : kl_fail(error, KL_INVALID, "must be read_committed or read_uncommitted.");
}

static enum kl_status check_offset_reset(const struct kl_config *config, struct kl_str text,
                                         struct kl_error *error)
{
    (void)config;
    struct kl_offset_reset reset;
    return kl_offset_reset_parse(text, &reset)
               ? KL_OK
               : kl_fail(error, KL_INVALID,
                         "must be latest, earliest, or by_duration: followed by an ISO 8601 "
                         "duration, as in by_duration:PT12H.");
}

static enum kl_status check_dead_letter_topic(const struct kl_config *config, struct kl_str text,
                                              struct kl_error *error)
{
    (void)config;
    return kl_str_starts_with(text, KL_STR("__"))
               ? kl_fail(error, KL_INVALID, "must not start with __, as internal topics do.")
               : KL_OK;
}

static enum kl_status check_tags(const struct kl_config *config, struct kl_str text,
                                 struct kl_error *error)
{
    (void)config;
    size_t count = 0;
    for (struct kl_str tag; kl_str_split(&text, ',', &tag);) {
        count++;
    }
    return count <= MAX_RACK_AWARE_TAGS
               ? KL_OK
               : kl_fail(error, KL_INVALID, "may list at most %d tags.", MAX_RACK_AWARE_TAGS);
}

static enum kl_status check_task_assignor(const struct kl_config *config, struct kl_str text,
                                          struct kl_error *error)
{
    (void)config;
    return kl_str_is(text, "sticky") ? KL_OK : kl_fail(error, KL_INVALID, "must be sticky.");
}

static const struct row rows[KL_GROUP_SETTING_COUNT] = {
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
    [KL_GROUP_SHARE_ASSIGNMENT_INTERVAL_MS] = {
        .name = "share.assignment.interval.ms",
        .fallback = KL_SET_GROUP_SHARE_ASSIGNMENT_INTERVAL_MS,
        .min = KL_SET_GROUP_SHARE_MIN_ASSIGNMENT_INTERVAL_MS,
        .max = KL_SET_GROUP_SHARE_MAX_ASSIGNMENT_INTERVAL_MS,
    },
    [KL_GROUP_SHARE_HEARTBEAT_INTERVAL_MS] = {
        .name = "share.heartbeat.interval.ms",
        .fallback = KL_SET_GROUP_SHARE_HEARTBEAT_INTERVAL_MS,
        .min = KL_SET_GROUP_SHARE_MIN_HEARTBEAT_INTERVAL_MS,
        .max = KL_SET_GROUP_SHARE_MAX_HEARTBEAT_INTERVAL_MS,
    },
    [KL_GROUP_SHARE_SESSION_TIMEOUT_MS] = {
        .name = "share.session.timeout.ms",
        .fallback = KL_SET_GROUP_SHARE_SESSION_TIMEOUT_MS,
        .min = KL_SET_GROUP_SHARE_MIN_SESSION_TIMEOUT_MS,
        .max = KL_SET_GROUP_SHARE_MAX_SESSION_TIMEOUT_MS,
    },
    [KL_GROUP_SHARE_RECORD_LOCK_DURATION_MS] = {
        .name = "share.record.lock.duration.ms",
        .fallback = KL_SET_GROUP_SHARE_RECORD_LOCK_DURATION_MS,
        .min = KL_SET_GROUP_SHARE_MIN_RECORD_LOCK_DURATION_MS,
        .max = KL_SET_GROUP_SHARE_MAX_RECORD_LOCK_DURATION_MS,
    },
    [KL_GROUP_SHARE_DELIVERY_COUNT_LIMIT] = {
        .name = "share.delivery.count.limit",
        .fallback = KL_SET_GROUP_SHARE_DELIVERY_COUNT_LIMIT,
        .min = KL_SET_GROUP_SHARE_MIN_DELIVERY_COUNT_LIMIT,
        .max = KL_SET_GROUP_SHARE_MAX_DELIVERY_COUNT_LIMIT,
    },
    [KL_GROUP_SHARE_PARTITION_MAX_RECORD_LOCKS] = {
        .name = "share.partition.max.record.locks",
        .fallback = KL_SET_GROUP_SHARE_PARTITION_MAX_RECORD_LOCKS,
        .min = KL_SET_GROUP_SHARE_MIN_PARTITION_MAX_RECORD_LOCKS,
        .max = KL_SET_GROUP_SHARE_MAX_PARTITION_MAX_RECORD_LOCKS,
    },
    [KL_GROUP_SHARE_AUTO_OFFSET_RESET] = {
        .name = "share.auto.offset.reset",
        .type = KL_TYPE_STRING,
        .default_value = "latest",
        .help = "Where a share group starts in a partition that it has not read before.",
        .check = check_offset_reset,
    },
    [KL_GROUP_SHARE_ISOLATION_LEVEL] = {
        .name = "share.isolation.level",
        .type = KL_TYPE_STRING,
        .default_value = "read_uncommitted",
        .help = "Whether a share group gets the records of open and aborted transactions.",
        .check = check_isolation_level,
    },
    [KL_GROUP_SHARE_RENEW_ACKNOWLEDGE_ENABLE] = {
        .name = "share.renew.acknowledge.enable",
        .type = KL_TYPE_BOOLEAN,
        .default_value = "true",
        .help = "Whether a member may extend its lock on a record.",
        .check = check_boolean,
    },
    [KL_GROUP_DEAD_LETTER_TOPIC] = {
        .name = "errors.deadletterqueue.topic.name",
        .type = KL_TYPE_STRING,
        .default_value = "",
        .help = "The topic that gets the records that a share group gives up on.",
        .check = check_dead_letter_topic,
    },
    [KL_GROUP_DEAD_LETTER_COPY_RECORD_ENABLE] = {
        .name = "errors.deadletterqueue.copy.record.enable",
        .type = KL_TYPE_BOOLEAN,
        .default_value = "false",
        .help = "Whether a dead letter has the original record's key and value.",
        .check = check_boolean,
    },
    [KL_GROUP_STREAMS_ASSIGNMENT_INTERVAL_MS] = {
        .name = "streams.assignment.interval.ms",
        .fallback = KL_SET_GROUP_STREAMS_ASSIGNMENT_INTERVAL_MS,
        .min = KL_SET_GROUP_STREAMS_MIN_ASSIGNMENT_INTERVAL_MS,
        .max = KL_SET_GROUP_STREAMS_MAX_ASSIGNMENT_INTERVAL_MS,
    },
    [KL_GROUP_STREAMS_HEARTBEAT_INTERVAL_MS] = {
        .name = "streams.heartbeat.interval.ms",
        .fallback = KL_SET_GROUP_STREAMS_HEARTBEAT_INTERVAL_MS,
        .min = KL_SET_GROUP_STREAMS_MIN_HEARTBEAT_INTERVAL_MS,
        .max = KL_SET_GROUP_STREAMS_MAX_HEARTBEAT_INTERVAL_MS,
    },
    [KL_GROUP_STREAMS_SESSION_TIMEOUT_MS] = {
        .name = "streams.session.timeout.ms",
        .fallback = KL_SET_GROUP_STREAMS_SESSION_TIMEOUT_MS,
        .min = KL_SET_GROUP_STREAMS_MIN_SESSION_TIMEOUT_MS,
        .max = KL_SET_GROUP_STREAMS_MAX_SESSION_TIMEOUT_MS,
    },
    [KL_GROUP_STREAMS_INITIAL_REBALANCE_DELAY_MS] = {
        .name = "streams.initial.rebalance.delay.ms",
        .fallback = KL_SET_GROUP_STREAMS_INITIAL_REBALANCE_DELAY_MS,
    },
    [KL_GROUP_STREAMS_NUM_STANDBY_REPLICAS] = {
        .name = "streams.num.standby.replicas",
        .fallback = KL_SET_GROUP_STREAMS_NUM_STANDBY_REPLICAS,
        .max = KL_SET_GROUP_STREAMS_MAX_STANDBY_REPLICAS,
    },
    [KL_GROUP_STREAMS_RACK_AWARE_ASSIGNMENT_TAGS] = {
        .name = "streams.rack.aware.assignment.tags",
        .fallback = KL_SET_GROUP_STREAMS_RACK_AWARE_ASSIGNMENT_TAGS,
        .check = check_tags,
    },
    [KL_GROUP_STREAMS_ASSIGNOR_NAME] = {
        .name = "streams.assignor.name",
        .type = KL_TYPE_STRING,
        .default_value = "sticky",
        .help = "The task assignor of a Streams group.",
        .check = check_task_assignor,
    },
};

/* For each type of group, the session timeout, which must be above the heartbeat interval. */
static const struct {
    enum kl_group_setting session;
    enum kl_group_setting heartbeat;
} timeouts[] = {
    { KL_GROUP_SESSION_TIMEOUT_MS, KL_GROUP_HEARTBEAT_INTERVAL_MS },
    { KL_GROUP_SHARE_SESSION_TIMEOUT_MS, KL_GROUP_SHARE_HEARTBEAT_INTERVAL_MS },
    { KL_GROUP_STREAMS_SESSION_TIMEOUT_MS, KL_GROUP_STREAMS_HEARTBEAT_INTERVAL_MS },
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

static int64_t bound(const struct kl_config *config, enum kl_setting setting, int64_t otherwise)
{
    return setting == KL_SET_NONE ? otherwise : kl_config_long(config, setting);
}

int32_t kl_group_config_value(const struct kl_config *config, enum kl_group_setting setting,
                              struct kl_str own)
{
    int64_t value = 0;
    if (!own.data || !kl_str_to_i64(kl_str_trim(own), &value)) {
        return kl_config_int(config, rows[setting].fallback);
    }
    const int64_t min = bound(config, rows[setting].min, 0);
    const int64_t max = bound(config, rows[setting].max, INT32_MAX);
    return (int32_t)KL_MAX(min, KL_MIN(value, max));
}

struct kl_str kl_group_config_text(const struct kl_config *config, enum kl_group_setting setting,
                                   struct kl_str own)
{
    const struct row *row = &rows[setting];
    if (own.data) {
        return kl_str_trim(own);
    }
    return kl_str_from(row->fallback == KL_SET_NONE ? row->default_value
                                                    : kl_config_text(config, row->fallback));
}

static struct kl_str own_value(struct kl_properties overrides, enum kl_group_setting setting)
{
    const struct kl_property *own = kl_properties_find(overrides, kl_str_from(rows[setting].name));
    return own ? own->value : KL_STR_NULL;
}

static void append_bound(struct kl_buf *out, const struct kl_config *config,
                         enum kl_setting setting, int64_t otherwise)
{
    kl_buf_printf(out, "%lld", (long long)bound(config, setting, otherwise));
    if (setting != KL_SET_NONE) {
        kl_buf_printf(out, " (%s)", kl_setting_row(setting)->name);
    }
}

static enum kl_status check_number(const struct kl_config *config, enum kl_group_setting setting,
                                   struct kl_str text, struct kl_error *error)
{
    int64_t value = 0;
    if (kl_str_to_i64(text, &value) && value == kl_group_config_value(config, setting, text)) {
        return KL_OK;
    }
    struct kl_buf range = { 0 };
    append_bound(&range, config, rows[setting].min, 0);
    kl_buf_printf(&range, " to ");
    append_bound(&range, config, rows[setting].max, INT32_MAX);
    const enum kl_status status =
        kl_fail(error, KL_INVALID, "must be a whole number from %s.", kl_buf_str(&range).data);
    kl_buf_fini(&range);
    return status;
}

static enum kl_status check(const struct kl_config *config, const struct kl_property *property,
                            struct kl_error *error)
{
    const enum kl_group_setting setting = find(property->key);
    if (setting == KL_GROUP_SETTING_COUNT) {
        return kl_fail(error, KL_INVALID,
                       "%.*s is no group config. Describing the group's configs lists them all.",
                       KL_STR_ARG(property->key));
    }
    const struct kl_str text = kl_str_trim(property->value);
    struct kl_error cause;
    const enum kl_status status = rows[setting].check ? rows[setting].check(config, text, &cause)
                                                      : check_number(config, setting, text, &cause);
    return status == KL_OK ? KL_OK
                           : kl_fail(error, status, "%s %s", rows[setting].name, cause.message);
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
    for (size_t i = 0; i < KL_COUNT_OF(timeouts); i++) {
        const enum kl_group_setting session = timeouts[i].session;
        const enum kl_group_setting heartbeat = timeouts[i].heartbeat;
        if (kl_group_config_value(config, session, own_value(overrides, session)) <=
            kl_group_config_value(config, heartbeat, own_value(overrides, heartbeat))) {
            return kl_fail(error, KL_INVALID, "%s must be above %s.", rows[session].name,
                           rows[heartbeat].name);
        }
    }
    return KL_OK;
}

static struct kl_config_entry entry_of(const struct kl_config *config,
                                       enum kl_group_setting setting, struct kl_str own,
                                       struct kl_arena *arena)
{
    const struct row *row = &rows[setting];
    struct kl_config_entry entry = {
        .name = kl_str_from(row->name),
        .value = row->check
                     ? kl_group_config_text(config, setting, own)
                     : kl_arena_format(arena, "%d", kl_group_config_value(config, setting, own)),
        .source = KL_SOURCE_DEFAULT,
        .type = row->type,
        .help = row->help,
    };
    struct kl_config_layer *layers = KL_ARENA_ARRAY(arena, struct kl_config_layer, 2);
    entry.layers.items = layers;
    if (own.data) {
        layers[entry.layers.count++] = (struct kl_config_layer){ entry.name, own, SOURCE_GROUP };
    }
    if (row->fallback != KL_SET_NONE) {
        const struct kl_setting_row *fallback = kl_setting_row(row->fallback);
        const struct kl_value *value = kl_config_value(config, row->fallback);
        layers[entry.layers.count++] =
            (struct kl_config_layer){ kl_str_from(fallback->name), kl_str_from(value->text),
                                      value->source };
        entry.type = fallback->type;
        entry.help = fallback->help;
    }
    if (entry.layers.count > 0) {
        entry.source = layers[0].source;
    }
    return entry;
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
