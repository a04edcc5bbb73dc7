/* The table of settings. Its rows are in src/config/settings, one file for each section:
 *
 *     KL_SETTING(LOG_SEGMENT_BYTES, "log.segment.bytes", KL_TYPE_INT,
 *                .default_value = "1073741824", KL_AT_LEAST(1048576),
 *                .change = KL_CLUSTER_WIDE, .topic_name = "segment.bytes",
 *                .help = "The size at which a partition starts a new segment.")
 *
 * That row declares KL_SET_LOG_SEGMENT_BYTES. Parsing, validation, DescribeConfigs and the
 * reference page all follow from it. A setting has a row only if it takes effect.
 * Threads: immutable. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

#include "klamm/base/arena.h"
#include "klamm/base/status.h"

enum kl_setting {
    KL_SET_NONE,
#define KL_SETTING(id, ...) KL_SET_##id,
#include "../../../src/config/settings/all.def"
#undef KL_SETTING
    KL_SET_COUNT,
};

/* The defaults for a cluster of three brokers or more. With them, a partition keeps accepting
 * acks=all writes while one replica is down, and loses none of those writes if a replica is
 * lost. */
#define KL_SAFE_REPLICATION_FACTOR 3
#define KL_SAFE_MIN_INSYNC_REPLICAS 2

/* Numbered as in DescribeConfigs. */
enum kl_setting_type {
    KL_TYPE_BOOLEAN = 1,
    KL_TYPE_STRING,
    KL_TYPE_INT,
    KL_TYPE_SHORT,
    KL_TYPE_LONG,
    KL_TYPE_DOUBLE,
    KL_TYPE_LIST,
    KL_TYPE_CLASS,    /* A Java class whose behaviour is built in. choices lists the names. */
    KL_TYPE_PASSWORD, /* Sensitive: never logged, quoted in an error or described. */
};

/* How a setting can change while the node runs. */
enum kl_setting_change {
    KL_STATIC,
    KL_PER_BROKER,
    KL_CLUSTER_WIDE, /* Per broker, or as the cluster's default. */
};

/* What may come between "listener.name.<listener>." and the name. */
enum kl_setting_prefix {
    KL_NO_PREFIX,
    KL_BY_LISTENER,
    KL_BY_MECHANISM, /* Like KL_BY_LISTENER, and "<SASL mechanism>." may follow. */
};

/* Another setting that supplies the value, multiplied by scale, when this one is not set:
 * log.retention.hours for log.retention.ms, for example. */
struct kl_synonym {
    enum kl_setting id;
    int64_t scale;
};

struct kl_config;

struct kl_setting_row {
    const char *name;
    const char *section;
    const char *help;
    enum kl_setting_type type;
    enum kl_setting_change change;
    enum kl_setting_prefix prefix;

    /* The default is the first of these that applies. With none, the value is null, unless the
     * setting has a share of the memory in src/config/defaults/memory_shares.c. */
    const char *default_without_file; /* When the node was started with no file. */
    int64_t (*machine_default)(void); /* Measured; see src/config/defaults/machine.h. */
    const char *default_value;
    /* Adjusts that default to the other settings; see src/config/defaults/derived.h. */
    int64_t (*derived_default)(const struct kl_config *config);

    /* Numbers: use KL_AT_LEAST or KL_BETWEEN. */
    bool has_range;
    int64_t min, max;
    /* Text and the items of a list: the values allowed, with commas between. Case is ignored. */
    const char *choices;
    /* A further rule for the value, from src/config/validation/value_checks.h. Its message says
     * what is allowed. */
    enum kl_status (*check)(struct kl_str text, struct kl_error *error);
    /* If not NULL, only the default value is accepted, and this text gives the reason. */
    const char *only_default;

    struct kl_synonym synonyms[2];

    const char *topic_name; /* The topic config that overrides this setting. */
    bool topic_only;        /* It is a topic config only, with no broker setting. */
    bool internal;          /* Meant for tests: described only when set, and not documented. */
};

#define KL_BETWEEN(low, high) .has_range = true, .min = (low), .max = (high)
#define KL_AT_LEAST(low) KL_BETWEEN(low, INT64_MAX)

/* Where a value came from, numbered as in DescribeConfigs. A lower number takes precedence. */
enum kl_source {
    KL_SOURCE_TOPIC = 1,
    KL_SOURCE_BROKER,
    KL_SOURCE_CLUSTER,
    KL_SOURCE_STATIC, /* The file or an --override. */
    KL_SOURCE_DEFAULT,
};

/* A list whose items are NUL-terminated. */
struct kl_str_list {
    const struct kl_str *items;
    size_t count;
};

/* A parsed value. If the value is null, text is NULL and the other forms are zero. */
struct kl_value {
    const char *text;
    /* A whole number; 0 or 1 for a boolean; the position of a choice; or, for a list with
     * choices, a bit for each position. */
    int64_t number;
    double real;
    struct kl_str_list list;
    enum kl_source source;
    bool is_prefixed; /* It was given for one listener. */
};

const struct kl_setting_row *kl_setting_row(enum kl_setting id);

/* Finds a setting by its broker-level name, without a listener prefix, or by its topic-level
 * name. KL_SET_NONE if there is none. */
enum kl_setting kl_setting_find(struct kl_str name);
enum kl_setting kl_setting_find_topic(struct kl_str name);

/* Checks text against the setting's row, and parses it into arena. It does not set
 * value->source. A failure's message says what is allowed; the caller adds the key's name. */
KL_MUST_USE enum kl_status kl_setting_parse(enum kl_setting id, struct kl_str text,
                                            struct kl_arena *arena, struct kl_value *value,
                                            struct kl_error *error);
