/* Java's system properties: the -Dname=value options in KAFKA_OPTS and the other variables that
 * would reach Kafka's JVM. A service definition that was written for Kafka still sets them.
 * Threads: any. */
#pragma once

#include "klamm/base/arena.h"
#include "klamm/base/status.h"

/* The last option for name, or else what the JVM itself defines for the user and for paths. NULL
 * if there is neither. */
const char *kl_system_property(const char *name, struct kl_arena *arena);

/* False if the property is set, and is a list with commas between that lacks item. */
bool kl_system_property_allows(const char *name, const char *item);

/* Whether the property is such a list, and has item. */
bool kl_system_property_lists(const char *name, const char *item);

/* Fails if an option would change how Kafka does TLS or SASL, and Klamm cannot honour it. */
KL_MUST_USE enum kl_status kl_system_properties_check(struct kl_error *error);
