/* Reads Java system properties: the -Dname=value options in KAFKA_OPTS and in the other
 * variables that would reach Kafka's JVM. A service definition that was written for Kafka still
 * sets them.
 * Threads: any. */
#pragma once

#include "klamm/base/arena.h"
#include "klamm/base/status.h"

/* The value of the last -D option for name. Without one, the value that a JVM predefines for
 * user and path properties, or else NULL. */
const char *kl_system_property(const char *name, struct kl_arena *arena);

/* Checks an allow-list: true if the property is not set, or is a comma-separated list that
 * contains item. */
bool kl_system_property_allows(const char *name, const char *item);

/* Whether the property is set, to a comma-separated list that contains item. */
bool kl_system_property_lists(const char *name, const char *item);

/* Fails if an option would change how Kafka does TLS or SASL, and Klamm cannot honour it. */
KL_MUST_USE enum kl_status kl_system_properties_check(struct kl_error *error);
