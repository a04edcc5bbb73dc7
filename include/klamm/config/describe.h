/* Describes settings in the form in which DescribeConfigs and CreateTopics report them.
 * Threads: any. Results live in the arena, and borrow from the arguments. */
#pragma once

#include "klamm/config/config.h"

/* One source of a value for the setting, such as the topic, the file or the default. */
struct kl_config_layer {
    struct kl_str name;
    struct kl_str value; /* Null when sensitive. */
    enum kl_source source;
};

struct kl_config_entry {
    struct kl_str name;
    struct kl_str value; /* Null when sensitive. */
    enum kl_source source;
    enum kl_setting_type type; /* Zero for a key that is not in the table. */
    bool is_read_only;
    bool is_sensitive;
    const char *help; /* May be NULL. */
    /* The sources in order of precedence. DescribeConfigs calls them synonyms. */
    struct {
        const struct kl_config_layer *items;
        size_t count;
    } layers;
};

struct kl_config_entries {
    const struct kl_config_entry *items;
    size_t count;
};

/* Every config of a topic that overrides none of the broker's settings. */
struct kl_config_entries kl_config_describe_topic_defaults(const struct kl_config *config,
                                                           struct kl_arena *arena);

/* Every topic config, with overrides laid over those defaults. The result points into them. */
struct kl_config_entries kl_config_describe_topic(const struct kl_config *config,
                                                  struct kl_config_entries defaults,
                                                  struct kl_properties overrides,
                                                  struct kl_arena *arena);

/* Every setting of this broker, and every other key that it was given. */
struct kl_config_entries kl_config_describe_broker(const struct kl_config *config,
                                                   struct kl_arena *arena);

/* Only the cluster's dynamic defaults. */
struct kl_config_entries kl_config_describe_cluster(const struct kl_config *config,
                                                    struct kl_arena *arena);

/* Appends the reference page of all settings, in Markdown. */
void kl_settings_document(struct kl_buf *out);
