/* Validates a change of dynamic broker configs before it is forwarded. The controller stores broker
 * configs without validating them. */
#include "configs/configs.h"
#include "klamm/config/dynamic.h"
#include "klamm/config/topic.h"
#include "klamm/metadata/extensions.h"
#include "klamm/metadata/properties.h"
#include "klamm/net/socket_server.h"

/* The limit applies separately to each broker and to the cluster-wide defaults. */
#define MAX_DYNAMIC_KEYS 1000

struct layer {
    enum kl_source source;
    struct kl_property *items;
    size_t count;
};

/* Removes key from the layer, and returns its value, or a null string if it was not set. */
static struct kl_str remove_key(struct layer *layer, struct kl_str key)
{
    for (size_t i = 0; i < layer->count; i++) {
        if (kl_str_equal(layer->items[i].key, key)) {
            const struct kl_str value = layer->items[i].value;
            layer->items[i] = layer->items[--layer->count];
            return value;
        }
    }
    return KL_STR_NULL;
}

static struct kl_api_error edit(struct layer *layer,
                                const struct kl_incremental_alter_configs_request_config *change,
                                struct kl_arena *arena)
{
    const int8_t operation = change->config_operation;
    const struct kl_str old_value = remove_key(layer, change->name);
    struct kl_property property = { .key = change->name, .value = change->value };
    struct kl_error error;

    if (operation == KL_CONFIG_DELETE) {
        return KL_SUCCESS;
    }
    if (operation == KL_CONFIG_APPEND || operation == KL_CONFIG_SUBTRACT) {
        if (kl_config_edit_list(false, change->name, old_value, change->value,
                                operation == KL_CONFIG_APPEND, arena, &property.value,
                                &error) != KL_OK) {
            return kl_config_api_error(arena, KL_WIRE_INVALID_CONFIG, "%s", error.message);
        }
    } else if (operation != KL_CONFIG_SET) {
        return kl_config_api_error(arena, KL_WIRE_INVALID_REQUEST, "Unknown operation %d",
                                   operation);
    }
    if (kl_config_check_dynamic(layer->source, property, &error) != KL_OK) {
        return kl_config_api_error(arena, KL_WIRE_INVALID_REQUEST, "%s", error.message);
    }
    layer->items[layer->count++] = property;
    return KL_SUCCESS;
}

/* Replaces *properties with the result of applying the change to them. */
static struct kl_api_error edit_all(struct kl_properties *properties, enum kl_source source,
                                    struct kl_config_change change, struct kl_arena *arena)
{
    const size_t kept_count = change.replaces_all ? 0 : properties->count;
    const size_t change_count = change.resource->configs.count;
    struct layer layer = {
        .source = source,
        .items = KL_ARENA_ARRAY(arena, struct kl_property, kept_count + change_count),
    };
    for (; layer.count < kept_count; layer.count++) {
        layer.items[layer.count] = properties->items[layer.count];
    }
    struct kl_api_error result = { 0 };
    for (size_t i = 0; i < change_count && result.error == KL_WIRE_NONE; i++) {
        result = edit(&layer, &change.resource->configs.items[i], arena);
        if (layer.count > KL_MAX(kept_count, MAX_DYNAMIC_KEYS)) {
            result =
                kl_config_api_error(arena, KL_WIRE_POLICY_VIOLATION,
                                    "At most %d dynamic settings can be stored", MAX_DYNAMIC_KEYS);
        }
    }
    *properties = (struct kl_properties){ layer.items, layer.count };
    return result;
}

static enum kl_status validate_layers(const struct kl_services *services,
                                      const struct kl_config *config, const struct kl_image *image,
                                      struct kl_properties cluster, struct kl_properties own,
                                      bool is_reload, struct kl_error *error)
{
    struct kl_config *candidate = NULL;
    enum kl_status status = kl_config_try_dynamic(config, cluster, own, &candidate, error);
    status = status == KL_OK ? kl_image_check_extensions(image, candidate, error) : status;
    struct kl_socket_server *const socket_servers[] = { services->broker_socket_server,
                                                        services->controller_socket_server };
    for (size_t i = 0; i < KL_COUNT_OF(socket_servers) && status == KL_OK; i++) {
        status = socket_servers[i]
                     ? kl_socket_server_check(socket_servers[i], candidate, is_reload, error)
                     : KL_OK;
    }
    kl_config_release(candidate);
    return status;
}

struct kl_api_error kl_validate_broker_config_change(const struct kl_services *services,
                                                     const struct kl_config *config,
                                                     const struct kl_image *image,
                                                     struct kl_config_change change,
                                                     struct kl_arena *arena)
{
    struct kl_properties cluster =
        kl_config_image_properties(kl_image_broker_config(image, -1), arena);
    struct kl_properties own =
        kl_config_image_properties(kl_image_broker_config(image, services->node_id), arena);

    const struct kl_api_error result = change.resource->resource_name.size > 0
                                           ? edit_all(&own, KL_SOURCE_BROKER, change, arena)
                                           : edit_all(&cluster, KL_SOURCE_CLUSTER, change, arena);
    bool is_reload = false;
    KL_EACH(edited, change.resource->configs) {
        is_reload = is_reload || kl_socket_server_is_security_key(edited->name);
    }
    struct kl_error error;
    if (result.error == KL_WIRE_NONE &&
        validate_layers(services, config, image, cluster, own, is_reload, &error) != KL_OK) {
        return kl_config_api_error(arena, KL_WIRE_INVALID_REQUEST, "%s", error.message);
    }
    return result;
}
