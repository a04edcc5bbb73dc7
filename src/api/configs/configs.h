/* What the handlers of the config APIs share.
 * Threads: the connection's loop, unless a function says otherwise. */
#pragma once

#include "klamm/api/request.h"
#include "klamm/config/describe.h"
#include "klamm/controller/operation.h"
#include "klamm/protocol/messages/incremental_alter_configs.h"

/* The values are Kafka's. */
enum kl_config_resource {
    KL_CONFIGS_OF_TOPIC = 2,
    KL_CONFIGS_OF_BROKER = 4, /* An empty name stands for the cluster's defaults. */
    KL_CONFIGS_OF_LOGGERS = 8,
    KL_CONFIGS_OF_CLIENT_METRICS = 16,
    KL_CONFIGS_OF_GROUP = 32,
};

enum kl_config_operation {
    KL_CONFIG_SET,
    KL_CONFIG_DELETE,
    KL_CONFIG_APPEND,
    KL_CONFIG_SUBTRACT,
};

struct kl_api_error kl_config_api_error(struct kl_arena *arena, enum kl_wire_error error,
                                        const char *format, ...) KL_PRINTF(3, 4);

/* Refuses a resource of an unknown type, one on which the client may not perform operation, and
 * the settings or loggers of another node. */
struct kl_api_error kl_config_resource_check(const struct kl_request *request,
                                             enum kl_acl_operation operation, int8_t type,
                                             struct kl_str name);

/* A key for a map of resources, in arena. */
struct kl_bytes kl_config_resource_key(struct kl_arena *arena, int8_t type, struct kl_str name);

/* Both kinds of alteration are handled in the incremental form. */
struct kl_config_change {
    const struct kl_incremental_alter_configs_request_resource *resource;
    bool replaces_all; /* From AlterConfigs. */
};

/* Whether this broker could run with the change on top of config and image.
 * Threads: any that may block. */
struct kl_api_error kl_validate_broker_config_change(const struct kl_services *services,
                                                     const struct kl_config *config,
                                                     const struct kl_image *image,
                                                     struct kl_config_change change,
                                                     struct kl_arena *arena);

struct kl_config_entries kl_loggers_describe(struct kl_arena *arena);

/* Makes all the changes or none. */
struct kl_api_error
kl_loggers_alter(struct kl_incremental_alter_configs_request_config_array changes,
                 bool validate_only, struct kl_arena *arena);

void kl_api_describe_configs(struct kl_request *request);
void kl_api_list_config_resources(struct kl_request *request);
void kl_api_alter_configs(struct kl_request *request);
void kl_api_incremental_alter_configs(struct kl_request *request);

/* For IncrementalAlterConfigs on a controller listener, once the controller has answered for the
 * stored configs: changes this node's log levels, and puts the outcome in response. */
void kl_api_alter_controller_loggers(struct kl_request *request, void *response);
