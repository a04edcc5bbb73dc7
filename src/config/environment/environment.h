/* Reads settings from the process's environment variables, as the container images of Apache
 * Kafka, Confluent and Bitnami do.
 * Threads: any that may block. */
#pragma once

#include "klamm/config/config.h"
#include "klamm/config/findings.h"

/* The value of a property's line field when the property came from the environment. */
#define KL_LINE_ENVIRONMENT (-1)

/* Returns the file's properties followed by the environment's, so that the last entry for a key is
 * the one that applies. file is NULL if the node has none. The overrides are only consulted, to
 * learn which listeners the node has. */
struct kl_properties kl_environment_apply(const struct kl_properties *file,
                                          struct kl_properties overrides, struct kl_arena *arena,
                                          struct kl_findings *findings);

/* Adds a blocker for each variable that asks for security that config does not give. */
void kl_environment_check(const struct kl_config *config, struct kl_findings *findings);
