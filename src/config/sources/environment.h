/* Reads settings from environment variables, under the names that the container images of Apache
 * Kafka, Confluent and Bitnami use. A variables argument is a NULL-terminated array of
 * "NAME=value".
 * Threads: any. */
#pragma once

#include "klamm/config/config.h"

/* The value of a property's line field when the property came from the environment. */
#define KL_LINE_ENVIRONMENT (-1)

struct kl_variable {
    struct kl_str name;
    struct kl_property property;
};

/* False if text, which is "NAME=value", is not meant as a setting. */
bool kl_environment_parse(const char *text, struct kl_arena *arena, struct kl_variable *variable);

struct kl_properties kl_environment_properties(char *const *variables, struct kl_arena *arena);

/* The defaults of the container image that these variables were written for, where they differ
 * from Kafka's. */
struct kl_properties kl_environment_defaults(char *const *variables);

/* Fails if a variable asks for security that config, which was built from them, does not give. */
KL_MUST_USE enum kl_status kl_environment_check(char *const *variables,
                                                const struct kl_config *config,
                                                struct kl_error *error);
