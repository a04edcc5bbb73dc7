/* Changes the dynamic configs of one topic, broker or group. Broker configs are validated here only
 * if the controller itself uses them; the broker that forwarded the request has validated the
 * others.
 * Threads: the control loop. */
#pragma once

#include "klamm/controller/operation.h"
#include "klamm/protocol/messages/incremental_alter_configs.h"

enum kl_config_edit_operation {
    KL_CONFIG_SET,
    KL_CONFIG_DELETE,
    KL_CONFIG_APPEND,
    KL_CONFIG_SUBTRACT,
};

/* Authorizes and validates the whole edit, and emits its records only if all of it is valid. With
 * replaces_all, existing keys that the edit does not name are deleted. */
struct kl_api_error kl_edit_config(struct kl_operation *op,
                                   const struct kl_incremental_alter_configs_request_resource *edit,
                                   bool replaces_all);
