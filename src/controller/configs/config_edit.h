/* Changes the dynamic configs of one topic, broker or group. Of a broker's values, only those that
 * the controller acts on are checked here; the broker that took the request has checked the rest.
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

/* Authorises and checks the whole edit, and only then emits its records. With replaces_all, keys
 * that it does not name are deleted. */
struct kl_api_error kl_edit_config(struct kl_operation *op,
                                   const struct kl_incremental_alter_configs_request_resource *edit,
                                   bool replaces_all);
