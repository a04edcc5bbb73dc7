/* Settings in environment variables, named as the container images of Apache Kafka, Confluent and
 * Bitnami name them. variables are "NAME=value", and then NULL.
 * Threads: any. */
#pragma once

#include "klamm/config/config.h"

/* Stands in a property's line. */
#define KL_LINE_ENVIRONMENT (-1)

struct kl_variable {
    struct kl_str name;
    struct kl_property property;
};

/* False if text, which is "NAME=value", is not meant as a setting. */
bool kl_environment_parse(const char *text, struct kl_arena *arena, struct kl_variable *variable);

struct kl_properties kl_environment_properties(char *const *variables, struct kl_arena *arena);

/* What the image that the variables were written for sets unless told otherwise. */
struct kl_properties kl_environment_defaults(char *const *variables);

/* Fails if a variable asks for security that config, which was built from them, does not give. */
KL_MUST_USE enum kl_status kl_environment_check(char *const *variables,
                                                const struct kl_config *config,
                                                struct kl_error *error);
