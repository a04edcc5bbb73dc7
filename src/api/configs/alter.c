/* Handles AlterConfigs and IncrementalAlterConfigs on a broker. The broker rejects malformed or
 * unauthorised resources, changes log levels itself, and validates broker configs on a worker
 * thread. It then forwards the remaining resources to the controller and merges the results. */
#include "configs.h"
#include "klamm/base/executors.h"
#include "klamm/base/map.h"
#include "klamm/metadata/image.h"
#include "klamm/protocol/messages/alter_configs.h"

struct item {
    const struct kl_incremental_alter_configs_request_resource *resource;
    bool has_result;
    struct kl_api_error result;
};

struct alter {
    struct kl_request *request;
    bool is_legacy;
    bool validate_only;
    struct item *items;
    size_t count;
    struct kl_map by_resource;

    /* Used while a worker thread validates broker configs. */
    struct kl_job job;
    struct kl_config *config;
    const struct kl_image *image;
};

static void set_result(struct item *item, struct kl_api_error result)
{
    item->has_result = true;
    item->result = result;
}

static void set_result_if_error(struct item *item, struct kl_api_error result)
{
    if (result.error != KL_WIRE_NONE) {
        set_result(item, result);
    }
}

/* A macro, because the two APIs' responses have the same fields but different types. */
#define FINISH_AS(api, alter)                                                          \
    do {                                                                               \
        struct kl_##api##_response response = kl_##api##_response_defaults;            \
        response.responses =                                                           \
            kl_##api##_response_result_array((alter)->request->arena, (alter)->count); \
        for (size_t i = 0; i < (alter)->count; i++) {                                  \
            const struct item *item = &(alter)->items[i];                              \
            response.responses.items[i] = (struct kl_##api##_response_result){         \
                .error_code = item->result.error,                                      \
                .error_message = item->result.message,                                 \
                .resource_type = item->resource->resource_type,                        \
                .resource_name = item->resource->resource_name,                        \
            };                                                                         \
        }                                                                              \
        kl_request_finish((alter)->request, &response);                                \
    } while (0)

static void finish(struct alter *alter)
{
    kl_map_fini(&alter->by_resource);
    if (alter->is_legacy) {
        FINISH_AS(alter_configs, alter);
    } else {
        FINISH_AS(incremental_alter_configs, alter);
    }
}

static void set_controller_result(struct alter *alter, int8_t type, struct kl_str name,
                                  struct kl_api_error result)
{
    struct item *item =
        kl_map_get(&alter->by_resource, kl_config_resource_key(alter->request->arena, type, name));
    if (item && !item->has_result) {
        set_result(item, result);
    }
}

static void on_controller_response(struct kl_request *request, void *arg, void *response,
                                   enum kl_wire_error error)
{
    (void)request;
    struct alter *alter = arg;
    if (response && alter->is_legacy) {
        KL_EACH(entry, ((struct kl_alter_configs_response *)response)->responses) {
            set_controller_result(alter, entry->resource_type, entry->resource_name,
                                  (struct kl_api_error){ entry->error_code, entry->error_message });
        }
    } else if (response) {
        KL_EACH(entry, ((struct kl_incremental_alter_configs_response *)response)->responses) {
            set_controller_result(alter, entry->resource_type, entry->resource_name,
                                  (struct kl_api_error){ entry->error_code, entry->error_message });
        }
    }
    const struct kl_api_error unanswered = {
        .error = response ? KL_WIRE_UNKNOWN_SERVER_ERROR : error,
        .message = KL_STR("The controller gave no answer; the change may still take effect"),
    };
    KL_EACH(item, *alter) {
        if (!item->has_result) {
            set_result(item, unanswered);
        }
    }
    finish(alter);
}

static void forward_to_controller(struct alter *alter)
{
    struct kl_request *request = alter->request;
    struct kl_alter_configs_request legacy = { .validate_only = alter->validate_only };
    struct kl_incremental_alter_configs_request incremental = {
        .validate_only = alter->validate_only,
    };
    for (size_t i = 0; i < alter->count; i++) {
        if (alter->items[i].has_result) {
            continue;
        }
        if (alter->is_legacy) {
            const struct kl_alter_configs_request *body = request->body;
            *kl_alter_configs_request_resource_push(request->arena, &legacy.resources) =
                body->resources.items[i];
        } else {
            *kl_incremental_alter_configs_request_resource_push(
                request->arena, &incremental.resources) = *alter->items[i].resource;
        }
    }
    if (legacy.resources.count > 0) {
        kl_request_forward_body(request, &legacy, on_controller_response, alter);
    } else if (incremental.resources.count > 0) {
        kl_request_forward_body(request, &incremental, on_controller_response, alter);
    } else {
        finish(alter);
    }
}

static bool needs_validation(const struct item *item)
{
    return !item->has_result && item->resource->resource_type == KL_CONFIGS_OF_BROKER;
}

static void validate_broker_configs(struct kl_job *job)
{
    struct alter *alter = KL_CONTAINER_OF(job, struct alter, job);
    const struct kl_request *request = alter->request;
    KL_EACH(item, *alter) {
        if (needs_validation(item)) {
            const struct kl_config_change change = { item->resource, alter->is_legacy };
            set_result_if_error(item, kl_validate_broker_config_change(request->services,
                                                                       alter->config, alter->image,
                                                                       change, request->arena));
        }
    }
}

static void on_validated(struct kl_job *job)
{
    struct alter *alter = KL_CONTAINER_OF(job, struct alter, job);
    kl_config_release(alter->config);
    kl_image_release(alter->image);
    forward_to_controller(alter);
}

static struct kl_api_error
check_keys(const struct kl_incremental_alter_configs_request_resource *resource,
           struct kl_arena *arena)
{
    struct kl_api_error result = { 0 };
    struct kl_map seen = { 0 };
    for (size_t i = 0; i < resource->configs.count && result.error == KL_WIRE_NONE; i++) {
        struct kl_incremental_alter_configs_request_config *config = &resource->configs.items[i];
        if (kl_map_put(&seen, kl_str_bytes(config->name), config)) {
            result = kl_config_api_error(arena, KL_WIRE_INVALID_REQUEST, "%.*s is given twice",
                                         KL_STR_ARG(config->name));
        } else if (!config->value.data && config->config_operation != KL_CONFIG_DELETE) {
            result = kl_config_api_error(arena, KL_WIRE_INVALID_REQUEST, "%.*s must not be null",
                                         KL_STR_ARG(config->name));
        }
    }
    kl_map_fini(&seen);
    return result;
}

static void index_items(struct alter *alter)
{
    const struct kl_api_error repeated = { KL_WIRE_INVALID_REQUEST,
                                           KL_STR("A resource may appear only once") };
    KL_EACH(item, *alter) {
        const struct kl_bytes key = kl_config_resource_key(
            alter->request->arena, item->resource->resource_type, item->resource->resource_name);
        struct item *earlier = kl_map_put(&alter->by_resource, key, item);
        if (earlier) {
            set_result(earlier, repeated);
            set_result(item, repeated);
        }
    }
}

static void preprocess(const struct alter *alter, struct item *item)
{
    struct kl_request *request = alter->request;
    const struct kl_incremental_alter_configs_request_resource *resource = item->resource;
    set_result_if_error(item, check_keys(resource, request->arena));
    if (!item->has_result) {
        set_result_if_error(item, kl_config_resource_check(request, KL_ACL_ALTER_CONFIGS,
                                                           resource->resource_type,
                                                           resource->resource_name));
    }
    if (item->has_result || resource->resource_type != KL_CONFIGS_OF_LOGGERS) {
        return;
    }
    set_result(item,
               alter->is_legacy
                   ? kl_config_api_error(request->arena, KL_WIRE_INVALID_REQUEST,
                                         "Log levels change only through IncrementalAlterConfigs")
                   : kl_loggers_alter(resource->configs, alter->validate_only, request->arena));
}

static void start(struct kl_request *request,
                  const struct kl_incremental_alter_configs_request *body, bool is_legacy)
{
    struct alter *alter = KL_ARENA_NEW(request->arena, struct alter);
    *alter = (struct alter){
        .request = request,
        .is_legacy = is_legacy,
        .validate_only = body->validate_only,
        .items = KL_ARENA_ARRAY(request->arena, struct item, body->resources.count),
        .count = body->resources.count,
        .job = { .work = validate_broker_configs, .done = on_validated },
    };
    for (size_t i = 0; i < alter->count; i++) {
        alter->items[i].resource = &body->resources.items[i];
    }
    index_items(alter);

    bool has_broker_configs = false;
    KL_EACH(item, *alter) {
        if (!item->has_result) {
            preprocess(alter, item);
        }
        has_broker_configs |= needs_validation(item);
    }
    if (!has_broker_configs) {
        forward_to_controller(alter);
        return;
    }
    alter->config = kl_rcu_acquire(request->services->config);
    alter->image = kl_image_retain(kl_request_image(request));
    kl_executors_submit(request->services->executors, KL_WORK_SETTINGS, &alter->job, request->loop);
}

void kl_api_incremental_alter_configs(struct kl_request *request)
{
    start(request, request->body, false);
}

void kl_api_alter_configs(struct kl_request *request)
{
    const struct kl_alter_configs_request *legacy = request->body;
    struct kl_incremental_alter_configs_request body = { .validate_only = legacy->validate_only };
    KL_EACH(given, legacy->resources) {
        struct kl_incremental_alter_configs_request_resource *resource =
            kl_incremental_alter_configs_request_resource_push(request->arena, &body.resources);
        resource->resource_type = given->resource_type;
        resource->resource_name = given->resource_name;
        KL_EACH(config, given->configs) {
            *kl_incremental_alter_configs_request_config_push(request->arena, &resource->configs) =
                (struct kl_incremental_alter_configs_request_config){
                    .name = config->name,
                    .config_operation = KL_CONFIG_SET,
                    .value = config->value,
                };
        }
    }
    start(request, &body, true);
}

void kl_api_alter_controller_loggers(struct kl_request *request, void *response)
{
    const struct kl_incremental_alter_configs_request *body = request->body;
    const struct kl_incremental_alter_configs_response *answer = response;
    const struct alter alter = { .request = request, .validate_only = body->validate_only };
    if (request->is_forwarded || answer->responses.count != body->resources.count) {
        return;
    }
    for (size_t i = 0; i < body->resources.count; i++) {
        struct item item = { .resource = &body->resources.items[i] };
        if (item.resource->resource_type == KL_CONFIGS_OF_LOGGERS) {
            preprocess(&alter, &item);
            answer->responses.items[i].error_code = item.result.error;
            answer->responses.items[i].error_message = item.result.message;
        }
    }
}
