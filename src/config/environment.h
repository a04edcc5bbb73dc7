/* Settings in environment variables, named as Kafka's container image names them.
 * Threads: any. */
#pragma once

#include "klamm/config/properties.h"

/* Stands in a property's line. */
#define KL_LINE_ENVIRONMENT (-1)

/* variables are "NAME=value", and then NULL. */
struct kl_properties kl_environment_properties(char *const *variables, struct kl_arena *arena);
