/* Authorises and checks the resource that a config request names. */
#include <stdio.h>

#include "configs.h"

struct kl_api_error kl_config_api_error(struct kl_arena *arena, enum kl_wire_error error,
                                        const char *format, ...)
{
    struct kl_error cause;
    va_list args;
    va_start(args, format);
    (void)vsnprintf(cause.message, sizeof(cause.message), format, args);
    va_end(args);
    return (struct kl_api_error){ error, kl_arena_str(arena, kl_str_from(cause.message)) };
}

static enum kl_wire_error authorize(const struct kl_request *request,
                                    enum kl_acl_operation operation, int8_t type,
                                    struct kl_str name)
{
    switch (type) {
    case KL_CONFIGS_OF_TOPIC:
        return kl_request_authorize(request, operation, KL_RESOURCE_TOPIC, name)
                   ? KL_WIRE_NONE
                   : KL_WIRE_TOPIC_AUTHORIZATION_FAILED;
    case KL_CONFIGS_OF_GROUP:
        return kl_request_authorize(request, operation, KL_RESOURCE_GROUP, name)
                   ? KL_WIRE_NONE
                   : KL_WIRE_GROUP_AUTHORIZATION_FAILED;
    case KL_CONFIGS_OF_BROKER:
    case KL_CONFIGS_OF_LOGGERS:
    case KL_CONFIGS_OF_CLIENT_METRICS:
        return kl_request_authorize_cluster(request, operation)
                   ? KL_WIRE_NONE
                   : KL_WIRE_CLUSTER_AUTHORIZATION_FAILED;
    default:
        return KL_WIRE_INVALID_REQUEST;
    }
}

/* Compares as text, because configs are stored under the resource name as given: values stored
 * under "01" would never apply to node 1. */
static bool names_this_node(const struct kl_request *request, struct kl_str name)
{
    char id[16];
    (void)snprintf(id, sizeof(id), "%d", request->services->node_id);
    return kl_str_is(name, id);
}

struct kl_api_error kl_config_resource_check(const struct kl_request *request,
                                             enum kl_acl_operation operation, int8_t type,
                                             struct kl_str name)
{
    const enum kl_wire_error error = authorize(request, operation, type, name);
    if (error == KL_WIRE_INVALID_REQUEST) {
        return kl_config_api_error(request->arena, error, "Unknown resource type %d", type);
    }
    if (error != KL_WIRE_NONE) {
        return (struct kl_api_error){ error, kl_str_from(kl_wire_error_message(error)) };
    }
    const bool is_of_one_node =
        type == KL_CONFIGS_OF_LOGGERS || (type == KL_CONFIGS_OF_BROKER && name.size > 0);
    if (is_of_one_node && !names_this_node(request, name)) {
        return kl_config_api_error(request->arena, KL_WIRE_INVALID_REQUEST,
                                   "This is node %d; the request must go to node \"%.*s\" itself",
                                   request->services->node_id, KL_STR_ARG(name));
    }
    return KL_SUCCESS;
}

struct kl_bytes kl_config_resource_key(struct kl_arena *arena, int8_t type, struct kl_str name)
{
    uint8_t *key = kl_arena_alloc(arena, 1 + name.size);
    key[0] = (uint8_t)type;
    if (name.size > 0) {
        memcpy(key + 1, name.data, name.size);
    }
    return (struct kl_bytes){ key, 1 + name.size };
}
