/* Builds new snapshots of the settings from the dynamic values that the metadata log stores.
 * Threads: any, except where a function says otherwise. */
#pragma once

#include "klamm/config/config.h"

/* A snapshot with base's static settings and these dynamic ones. A stored value was checked only
 * by the broker that received it, so one that is invalid on this node is logged and left out. If
 * the remaining values still contradict each other, the result is another reference to base. A
 * value that refers to a config provider is left out until kl_config_read_providers has seen it. */
struct kl_config *kl_config_with_dynamic(const struct kl_config *base, struct kl_properties cluster,
                                         struct kl_properties broker);

/* Checks that a client may set this value in layer, which is KL_SOURCE_BROKER or
 * KL_SOURCE_CLUSTER. As in Kafka, an unknown key may be stored. A value that refers to a
 * config provider is checked later, by kl_config_try_dynamic. The error message can be sent to
 * the client. */
KL_MUST_USE enum kl_status
kl_config_check_dynamic(enum kl_source layer, struct kl_property property, struct kl_error *error);

/* Whether a value refers to a config provider. */
bool kl_config_refers_to_providers(struct kl_properties layer);

/* Reads the values that these layers refer to, for the snapshots that are built from now on from
 * base or from its relatives. Threads: any that may block. */
void kl_config_read_providers(const struct kl_config *base, struct kl_properties cluster,
                              struct kl_properties broker);

/* Adds a blocker for each of a layer's stored values that is too dangerous to leave out: it cannot
 * be resolved, or asks for security that Klamm cannot give. The message starts with the key.
 * Threads: any that may block. */
void kl_config_check_stored(const struct kl_config *base, struct kl_properties stored,
                            struct kl_findings *findings);

/* Like kl_config_with_dynamic, but logs nothing, reads the config providers itself, and fails if
 * one fails or the values contradict each other. Threads: any that may block. */
KL_MUST_USE enum kl_status kl_config_try_dynamic(const struct kl_config *base,
                                                 struct kl_properties cluster,
                                                 struct kl_properties broker,
                                                 struct kl_config **candidate,
                                                 struct kl_error *error);

/* Whether a broker key's value must be kept secret. The value of an unknown key always must. */
bool kl_config_key_is_sensitive(struct kl_str key);

/* Checks a broker key that a tool is about to store: KL_NOT_FOUND if neither Klamm nor Kafka
 * knows it, and KL_UNSUPPORTED if it has an effect only in Kafka. */
KL_MUST_USE enum kl_status kl_config_check_key(struct kl_str key, struct kl_error *error);
