/* Reads Java system properties: the -Dname=value options in KAFKA_OPTS and in the other
 * variables that would reach Kafka's JVM. A service definition that was written for Kafka still
 * sets them.
 * Threads: any. */
#pragma once

#include "klamm/base/arena.h"
#include "klamm/config/findings.h"

/* The value of the last -D option for name. Without one, the value that a JVM predefines for
 * user and path properties, or else NULL. */
const char *kl_system_property(const char *name, struct kl_arena *arena);

/* Checks an allow-list: true if the property is not set, or is a comma-separated list that
 * contains item. */
bool kl_system_property_allows(const char *name, const char *item);

/* Whether the property is set, to a comma-separated list that contains item. */
bool kl_system_property_lists(const char *name, const char *item);

/* Adds a blocker for each option that would change how Kafka does TLS or SASL, and that Klamm
 * cannot honour. */
void kl_system_properties_check(struct kl_findings *findings);
