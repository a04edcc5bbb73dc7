/* The settings that are being built from the environment, and the helpers with which each image's
 * own variables add to them.
 * Threads: owner only. */
#pragma once

#include "environment.h"

struct kl_variable {
    struct kl_str name;
    struct kl_property property; /* Its value is not unescaped yet. */
};

/* False if text, which is "NAME=value", does not name one setting. */
bool kl_environment_parse(const char *text, struct kl_arena *arena, struct kl_variable *variable);

struct kl_environment {
    struct kl_arena *arena;
    struct kl_findings *findings;
    const struct kl_properties *file; /* NULL if the node has none. */
    struct kl_properties overrides;
    KL_VEC(struct kl_property) settings; /* The last entry for a key applies. */
};

/* The variable's value, or NULL if it is unset or empty. */
const char *kl_environment_variable(const char *name);

/* A copy of text in lower case. */
const char *kl_environment_lower(struct kl_str text, struct kl_arena *arena);

/* The value that key has so far, or NULL. */
const char *kl_environment_get(const struct kl_environment *environment, const char *key);

/* Both retain key and value, and do nothing if value is NULL. The second also does nothing if key
 * has a value. */
void kl_environment_set(struct kl_environment *environment, const char *key, const char *value);
void kl_environment_default(struct kl_environment *environment, const char *key, const char *value);

struct kl_environment_listener {
    const char *name; /* In lower case, as in a key. */
    bool has_tls;
    bool has_sasl;
    bool is_controller;
};

struct kl_environment_listeners {
    const struct kl_environment_listener *items;
    size_t count;
    bool has_tls; /* At least one of them does. */
};

/* The listeners that the settings so far make the node serve or connect to. Malformed entries are
 * skipped here, and refused when the snapshot is built. */
struct kl_environment_listeners kl_environment_listeners(const struct kl_environment *environment);

/* Each image has variables that its start-up script turns into settings. The first function of a
 * pair says whether a variable, without its KAFKA_ prefix, is one of them. */
bool kl_kafka_image_reads(struct kl_str name);
void kl_kafka_image_apply(struct kl_environment *environment);
bool kl_bitnami_image_reads(struct kl_str name);
void kl_bitnami_image_apply(struct kl_environment *environment);

/* Whether variable is a _FILENAME or _CREDENTIALS variable with a listener's prefix. */
bool kl_kafka_image_names_listener_secret(struct kl_str variable);

/* Like kl_environment_variable, but NAME_FILE, if it is set, names a file that holds the value. */
const char *kl_bitnami_variable(struct kl_environment *environment, const char *name);

/* Sets a key as Bitnami's script does: it overrides a variable, but not a properties file. */
void kl_bitnami_set(struct kl_environment *environment, const char *key, const char *value);

/* Turns Bitnami's users and passwords into login modules and initial SCRAM credentials. */
void kl_bitnami_apply_users(struct kl_environment *environment,
                            struct kl_environment_listeners listeners, bool has_jaas_file);
