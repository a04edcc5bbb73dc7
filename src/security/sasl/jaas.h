/* Parses and loads JAAS configuration, in which Kafka operators keep SASL users and credentials:
 *
 *   org.apache.kafka.common.security.plain.PlainLoginModule required user_ann="secret";
 *
 * No login module is run. Its class name selects the mechanism, which then reads the options.
 * Threads: any that may block. */
#pragma once

#include "klamm/base/arena.h"
#include "klamm/base/status.h"

struct kl_config;

struct kl_jaas_option {
    const char *name;
    const char *value;
    struct kl_jaas_option *next;
};

struct kl_jaas_module {
    const char *class_name;
    /* In reverse order, so that a repeated option's last value wins. */
    struct kl_jaas_option *options;
    struct kl_jaas_module *next;
};

/* If section is NULL, parses text as the value of sasl.jaas.config. Otherwise parses text as a JAAS
 * file, and *modules gets that section's modules, or NULL if there are none. An error message never
 * quotes text, which contains secrets. */
KL_MUST_USE enum kl_status kl_jaas_parse(struct kl_str text, const char *section,
                                         struct kl_arena *arena, struct kl_jaas_module **modules,
                                         struct kl_error *error);

/* Loads the login modules for a listener's mechanism from the first of these that exists:
 * - listener.name.<listener>.<mechanism>.sasl.jaas.config
 * - the JAAS file's section "<listener>.KafkaServer", or else "KafkaServer"
 * - a sasl.jaas.config with a shorter prefix or none
 * *modules is NULL if none exists. A client's config does not use the JAAS file. */
KL_MUST_USE enum kl_status kl_jaas_load(const struct kl_config *config, const char *listener,
                                        const char *mechanism, struct kl_arena *arena,
                                        struct kl_jaas_module **modules, struct kl_error *error);

/* The value of an option, or NULL if it is absent. module may be NULL. */
const char *kl_jaas_option(const struct kl_jaas_module *module, const char *name);
