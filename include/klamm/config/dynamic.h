/* New versions of the settings from the values that are stored in the metadata log.
 * Threads: any. */
#pragma once

#include "klamm/config/config.h"

/* A version with base's static settings and these dynamic ones. A stored value that is invalid
 * here is logged and left out, since only the broker that received it ever checked it. If that
 * does not help, the result is another reference to base. */
struct kl_config *kl_config_with_dynamic(const struct kl_config *base, struct kl_properties cluster,
                                         struct kl_properties broker);

/* Whether a client may give this value in layer, which is KL_SOURCE_BROKER or KL_SOURCE_CLUSTER.
 * As in Kafka, a key that nobody knows may be stored. The message is fit for the client. */
KL_MUST_USE enum kl_status
kl_config_check_dynamic(enum kl_source layer, struct kl_property property, struct kl_error *error);

/* Fails if one of a layer's stored values is too dangerous to leave out: it holds a placeholder, or
 * asks for security that Klamm cannot give. The message starts with the key. */
KL_MUST_USE enum kl_status kl_config_check_stored(const struct kl_config *base,
                                                  struct kl_properties stored,
                                                  struct kl_error *error);

/* Like kl_config_with_dynamic, but silent, and fails if the values contradict each other. */
KL_MUST_USE enum kl_status kl_config_try_dynamic(const struct kl_config *base,
                                                 struct kl_properties cluster,
                                                 struct kl_properties broker,
                                                 struct kl_config **candidate,
                                                 struct kl_error *error);

/* Whether a broker key's value must be kept secret, as that of any unknown key is. */
bool kl_config_key_is_sensitive(struct kl_str key);

/* For a tool that is about to store a broker key: KL_NOT_FOUND if neither Klamm nor Kafka has it,
 * and KL_UNSUPPORTED if only Kafka heeds it. */
KL_MUST_USE enum kl_status kl_config_check_key(struct kl_str key, struct kl_error *error);
