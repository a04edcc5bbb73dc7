/* The table of settings. Its rows are in src/config/settings, one file for each section:
 *
 *     KL_SETTING(LOG_SEGMENT_BYTES, "log.segment.bytes", KL_TYPE_INT, .initial = "1073741824",
 *                KL_AT_LEAST(1048576), .change = KL_CLUSTER_WIDE, .topic_name = "segment.bytes",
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

/* What a default grows to once there are brokers enough: it keeps accepting writes with one replica
 * down, and loses none of them with that replica. */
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
    KL_TYPE_CLASS,    /* The name of a Java class whose behaviour is built in; give choices. */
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

/* Another row that supplies the value, times scale, when this one has none. */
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

    /* The default is the first of these that applies; with none, the value is null. */
    const char *default_without_file; /* When the node was started with no file. */
    int64_t (*machine_default)(void); /* From the machine; see src/config/defaults/machine.h. */
    const char *default_value;
    /* Adjusts that default to the other settings; see src/config/defaults/derived.h. */
    int64_t (*derived_default)(const struct kl_config *config);

    /* Numbers: use KL_AT_LEAST or KL_BETWEEN. */
    bool has_range;
    int64_t min, max;
    /* Text and the items of a list: the values allowed, with commas between. Case is ignored. */
    const char *choices;
    /* Any further rule, from src/config/validation/value_checks.h. Its message says what is
     * allowed. */
    enum kl_status (*check)(struct kl_str text, struct kl_error *error);
    /* If not NULL, only the default is accepted, and this says why. */
    const char *only_default;

    struct kl_synonym synonyms[2];

    const char *topic_name; /* The topic config that overrides this setting. */
    bool topic_only;        /* A topic config with no broker setting; name is its name. */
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

/* Each item is terminated. */
struct kl_str_list {
    const struct kl_str *items;
    size_t count;
};

/* A parsed value. A null one has no text, and zero in the other forms. */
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

/* By the broker's name, with no prefix, or by the topic's. KL_SET_NONE if there is none. */
enum kl_setting kl_setting_find(struct kl_str name);
enum kl_setting kl_setting_find_topic(struct kl_str name);

/* Checks text against the row and parses it into arena, leaving the source alone. A failure's
 * message says what is allowed, and leaves naming the key to the caller. */
KL_MUST_USE enum kl_status kl_setting_parse(enum kl_setting id, struct kl_str text,
                                            struct kl_arena *arena, struct kl_value *value,
                                            struct kl_error *error);
