/* The handlers of the config APIs, and the helpers that they share.
 * Threads: the connection's loop, unless a function says otherwise. */
#pragma once

#include "klamm/api/request.h"
#include "klamm/config/describe.h"
#include "klamm/controller/operation.h"
#include "klamm/protocol/messages/incremental_alter_configs.h"

/* Config resource types, with the codes that they have in Kafka's protocol. */
enum kl_config_resource {
    KL_CONFIGS_OF_TOPIC = 2,
    KL_CONFIGS_OF_BROKER = 4, /* An empty name means the cluster-wide defaults. */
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

/* Checks that this node can serve a request for the resource. Returns an error if the type is
 * unknown, if the client may not perform operation on the resource, or if the resource is another
 * node's configs or loggers. */
struct kl_api_error kl_config_resource_check(const struct kl_request *request,
                                             enum kl_acl_operation operation, int8_t type,
                                             struct kl_str name);

/* Returns a map key that identifies the resource, allocated in arena. */
struct kl_bytes kl_config_resource_key(struct kl_arena *arena, int8_t type, struct kl_str name);

/* A change to one resource. An AlterConfigs request is converted to the incremental form first. */
struct kl_config_change {
    const struct kl_incremental_alter_configs_request_resource *resource;
    bool replaces_all; /* True for AlterConfigs, which deletes the keys that it omits. */
};

/* Checks that this broker could run with the change applied on top of config and of the dynamic
 * configs in image.
 * Threads: any that may block. */
struct kl_api_error kl_validate_broker_config_change(const struct kl_services *services,
                                                     const struct kl_config *config,
                                                     const struct kl_image *image,
                                                     struct kl_config_change change,
                                                     struct kl_arena *arena);

struct kl_config_entries kl_loggers_describe(struct kl_arena *arena);

/* Changes log levels. If any change is invalid, none is made. */
struct kl_api_error
kl_loggers_alter(struct kl_incremental_alter_configs_request_config_array changes,
                 bool validate_only, struct kl_arena *arena);

void kl_api_describe_configs(struct kl_request *request);
void kl_api_list_config_resources(struct kl_request *request);
void kl_api_alter_configs(struct kl_request *request);
void kl_api_incremental_alter_configs(struct kl_request *request);

/* Completes an IncrementalAlterConfigs sent directly to a controller listener, after the controller
 * has processed the stored configs: applies the request's log level changes to this node, and puts
 * their results in response. */
void kl_api_alter_controller_loggers(struct kl_request *request, void *response);
