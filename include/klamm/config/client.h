/* Converts a Kafka client's properties into a node's settings, so that the command line can
 * connect with the code that brokers use to reach each other.
 * Threads: any. */
#pragma once

#include "klamm/config/config.h"

/* Uses security.protocol and the ssl.* and sasl.* keys. Other keys tune producers and consumers,
 * and are ignored. path appears in error messages, and may be NULL if there are no properties. */
KL_MUST_USE enum kl_status kl_config_for_client(const char *path, struct kl_properties properties,
                                                struct kl_config **config, struct kl_error *error);

/* Whether config came from kl_config_for_client. */
bool kl_config_is_client(const struct kl_config *config);

/* Parses one entry of bootstrap.servers. */
bool kl_client_address_parse(struct kl_str text, struct kl_arena *arena,
                             struct kl_host_port *address);
