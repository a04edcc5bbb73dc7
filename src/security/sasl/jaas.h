/* JAAS configuration, in which Kafka operators keep SASL users and credentials:
 *
 *     org.apache.kafka.common.security.plain.PlainLoginModule required user_ann="secret";
 *
 * Only the options are used; the class says which mechanism they are for.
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
    struct kl_jaas_option *options; /* Last first, so that a repeated option's last value wins. */
    struct kl_jaas_module *next;
};

/* Parses the modules of sasl.jaas.config if section is NULL. Otherwise text is a file, and the
 * result is that section's modules, or NULL if it has none. An error quotes nothing from text. */
KL_MUST_USE enum kl_status kl_jaas_parse(struct kl_str text, const char *section,
                                         struct kl_arena *arena, struct kl_jaas_module **modules,
                                         struct kl_error *error);

/* The modules for a listener's mechanism, from the first of: the sasl.jaas.config that is prefixed
 * with both; the JAAS file's section "<listener>.KafkaServer" or "KafkaServer"; a less specific
 * sasl.jaas.config. NULL if there are none. A client's settings use no file. */
KL_MUST_USE enum kl_status kl_jaas_load(const struct kl_config *config, const char *listener,
                                        const char *mechanism, struct kl_arena *arena,
                                        struct kl_jaas_module **modules, struct kl_error *error);

/* NULL if it is absent. module may be NULL. */
const char *kl_jaas_option(const struct kl_jaas_module *module, const char *name);
