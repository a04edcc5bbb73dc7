/* Handles DescribeConfigs. */
#include "configs.h"
#include "klamm/base/map.h"
#include "klamm/config/client_metrics.h"
#include "klamm/config/group.h"
#include "klamm/metadata/properties.h"
#include "klamm/protocol/messages/describe_configs.h"
#include "klamm/protocol/topic_name.h"
#include "request_memory.h"

/* How often one request may name the same resource. Each repeat takes a few bytes in the request
 * but adds kilobytes to the response. */
#define MAX_REPEATS 8

struct describer {
    struct kl_request *request;
    const struct kl_config *config;
    const struct kl_image *image;
    struct kl_map repeats;
    struct kl_config_entries topic_defaults; /* Empty until the first topic. */
    struct kl_arena scratch;                 /* Emptied after each resource. */
};

static struct kl_api_error check_name(const struct describer *describer, int8_t type,
                                      struct kl_str name)
{
    struct kl_arena *arena = describer->request->arena;
    if (type == KL_CONFIGS_OF_TOPIC && kl_topic_name_fault(name)) {
        return kl_config_api_error(arena, KL_WIRE_INVALID_TOPIC_EXCEPTION, "%s",
                                   kl_topic_name_fault(name));
    }
    if (type == KL_CONFIGS_OF_TOPIC && !kl_image_topic(describer->image, name)) {
        return (struct kl_api_error){ KL_WIRE_UNKNOWN_TOPIC_OR_PARTITION,
                                      KL_STR("There is no such topic") };
    }
    if (type != KL_CONFIGS_OF_BROKER && name.size == 0) {
        return (struct kl_api_error){ KL_WIRE_INVALID_REQUEST,
                                      KL_STR("The resource's name must not be empty") };
    }
    return KL_SUCCESS;
}

static struct kl_api_error count_repeat(struct describer *describer, int8_t type,
                                        struct kl_str name)
{
    struct kl_arena *arena = describer->request->arena;
    const struct kl_bytes key = kl_config_resource_key(arena, type, name);
    size_t *count = kl_map_get(&describer->repeats, key);
    if (!count) {
        count = KL_ARENA_NEW(arena, size_t);
        kl_map_put(&describer->repeats, key, count);
    }
    if (++*count > MAX_REPEATS) {
        return (struct kl_api_error){ KL_WIRE_INVALID_REQUEST,
                                      KL_STR("The request names this resource too often") };
    }
    return KL_SUCCESS;
}

static struct kl_config_entries find_entries(struct describer *describer, int8_t type,
                                             struct kl_str name)
{
    struct kl_arena *arena = &describer->scratch;
    if (type == KL_CONFIGS_OF_LOGGERS) {
        return kl_loggers_describe(arena);
    }
    if (type == KL_CONFIGS_OF_BROKER) {
        return name.size > 0 ? kl_config_describe_broker(describer->config, arena)
                             : kl_config_describe_cluster(describer->config, arena);
    }
    const struct kl_properties stored =
        kl_config_image_properties(kl_image_config(describer->image, type, name), arena);
    if (type == KL_CONFIGS_OF_TOPIC) {
        if (describer->topic_defaults.count == 0) {
            describer->topic_defaults =
                kl_config_describe_topic_defaults(describer->config, describer->request->arena);
        }
        return kl_config_describe_topic(describer->config, describer->topic_defaults, stored,
                                        arena);
    }
    if (type == KL_CONFIGS_OF_GROUP) {
        return kl_group_config_describe(describer->config, stored, arena);
    }
    return kl_client_metrics_config_describe(stored, arena);
}

static bool is_wanted(struct kl_str_array keys, struct kl_str name)
{
    KL_EACH(key, keys) {
        if (kl_str_equal(*key, name)) {
            return true;
        }
    }
    return keys.count == 0;
}

/* Copies entry into the response. Only its values can be in the scratch arena, so names and
 * documentation are not duplicated. */
static void copy_entry(const struct kl_request *request, const struct kl_config_entry *entry,
                       struct kl_describe_configs_response_config *config)
{
    const struct kl_describe_configs_request *body = request->body;
    config->name = entry->name;
    config->value = kl_arena_str(request->arena, entry->value);
    config->read_only = entry->is_read_only;
    config->config_source = (int8_t)entry->source;
    config->is_sensitive = entry->is_sensitive;
    config->config_type = (int8_t)entry->type;
    config->documentation = kl_str_from(body->include_documentation ? entry->help : NULL);
    if (!body->include_synonyms) {
        return;
    }
    config->synonyms =
        kl_describe_configs_response_synonym_array(request->arena, entry->layers.count);
    for (size_t i = 0; i < entry->layers.count; i++) {
        const struct kl_config_layer *layer = &entry->layers.items[i];
        config->synonyms.items[i] = (struct kl_describe_configs_response_synonym){
            .name = layer->name,
            .value = kl_arena_str(request->arena, layer->value),
            .source = (int8_t)layer->source,
        };
    }
}

static void describe(struct describer *describer,
                     const struct kl_describe_configs_request_resource *resource,
                     struct kl_describe_configs_response_result *result)
{
    struct kl_request *request = describer->request;
    const int8_t type = resource->resource_type;
    const struct kl_str name = resource->resource_name;

    struct kl_api_error outcome =
        kl_config_resource_check(request, KL_ACL_DESCRIBE_CONFIGS, type, name);
    if (outcome.error == KL_WIRE_NONE) {
        outcome = check_name(describer, type, name);
    }
    if (outcome.error == KL_WIRE_NONE) {
        outcome = count_repeat(describer, type, name);
    }
    if (outcome.error == KL_WIRE_NONE && kl_request_response_is_full(request)) {
        outcome = (struct kl_api_error){
            KL_WIRE_INVALID_REQUEST,
            KL_STR("The reply would outgrow queued.max.request.bytes; ask for fewer resources")
        };
    }
    result->resource_type = type;
    result->resource_name = name;
    result->error_code = outcome.error;
    result->error_message = outcome.message;
    if (outcome.error != KL_WIRE_NONE) {
        return;
    }

    const struct kl_config_entries entries = find_entries(describer, type, name);
    const size_t key_count = resource->configuration_keys.count;
    result->configs = kl_describe_configs_response_config_array(
        request->arena, key_count > 0 ? KL_MIN(key_count, entries.count) : entries.count);
    result->configs.count = 0;
    KL_EACH(entry, entries) {
        if (is_wanted(resource->configuration_keys, entry->name)) {
            copy_entry(request, entry, &result->configs.items[result->configs.count++]);
        }
    }
    kl_arena_fini(&describer->scratch);
}

void kl_api_describe_configs(struct kl_request *request)
{
    const struct kl_describe_configs_request *body = request->body;
    struct describer describer = {
        .request = request,
        .config = kl_request_config(request),
        .image = kl_request_image(request),
    };
    struct kl_describe_configs_response response = kl_describe_configs_response_defaults;
    response.results =
        kl_describe_configs_response_result_array(request->arena, body->resources.count);
    for (size_t i = 0; i < body->resources.count; i++) {
        describe(&describer, &body->resources.items[i], &response.results.items[i]);
    }
    kl_map_fini(&describer.repeats);
    kl_request_finish(request, &response);
}
