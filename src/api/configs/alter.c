/* A broker's half of AlterConfigs and IncrementalAlterConfigs. It refuses what is malformed,
 * changes log levels, tries broker settings on a worker, and asks the controller for the rest. */
#include "configs.h"
#include "klamm/base/map.h"
#include "klamm/base/workers.h"
#include "klamm/metadata/image.h"
#include "klamm/protocol/messages/alter_configs.h"

struct item {
    const struct kl_incremental_alter_configs_request_resource *resource;
    bool is_settled;
    struct kl_config_verdict verdict;
};

struct alteration {
    struct kl_request *request;
    bool is_legacy;
    bool validate_only;
    struct item *items;
    size_t count;
    struct kl_map by_resource;

    /* While broker settings are tried. */
    struct kl_job job;
    struct kl_config *config;
    const struct kl_image *image;
};

static void settle(struct item *item, struct kl_config_verdict verdict)
{
    item->is_settled = true;
    item->verdict = verdict;
}

static void settle_if_refused(struct item *item, struct kl_config_verdict verdict)
{
    if (verdict.error != KL_WIRE_NONE) {
        settle(item, verdict);
    }
}

/* The two APIs have responses of the same shape under different types. */
#define FINISH_AS(api, alteration)                                                               \
    do {                                                                                         \
        struct kl_##api##_response response = kl_##api##_response_defaults;                      \
        response.responses =                                                                     \
            kl_##api##_response_result_array((alteration)->request->arena, (alteration)->count); \
        for (size_t i = 0; i < (alteration)->count; i++) {                                       \
            const struct item *item = &(alteration)->items[i];                                   \
            response.responses.items[i] = (struct kl_##api##_response_result){                   \
                .error_code = item->verdict.error,                                               \
                .error_message = item->verdict.message,                                          \
                .resource_type = item->resource->resource_type,                                  \
                .resource_name = item->resource->resource_name,                                  \
            };                                                                                   \
        }                                                                                        \
        kl_request_finish((alteration)->request, &response);                                     \
    } while (0)

static void finish(struct alteration *alteration)
{
    kl_map_fini(&alteration->by_resource);
    if (alteration->is_legacy) {
        FINISH_AS(alter_configs, alteration);
    } else {
        FINISH_AS(incremental_alter_configs, alteration);
    }
}

static void take_answer(struct alteration *alteration, int8_t type, struct kl_str name,
                        struct kl_config_verdict verdict)
{
    struct item *item = kl_map_get(&alteration->by_resource,
                                   kl_config_resource_key(alteration->request->arena, type, name));
    if (item && !item->is_settled) {
        settle(item, verdict);
    }
}

static void on_answered(struct kl_request *request, void *arg, void *response,
                        enum kl_wire_error error)
{
    (void)request;
    struct alteration *alteration = arg;
    if (response && alteration->is_legacy) {
        KL_EACH(result, ((struct kl_alter_configs_response *)response)->responses) {
            take_answer(alteration, result->resource_type, result->resource_name,
                        (struct kl_config_verdict){ result->error_code, result->error_message });
        }
    } else if (response) {
        KL_EACH(result, ((struct kl_incremental_alter_configs_response *)response)->responses) {
            take_answer(alteration, result->resource_type, result->resource_name,
                        (struct kl_config_verdict){ result->error_code, result->error_message });
        }
    }
    const struct kl_config_verdict unanswered = {
        .error = response ? KL_WIRE_UNKNOWN_SERVER_ERROR : error,
        .message = KL_STR("The controller gave no answer; the change may still take effect"),
    };
    KL_EACH(item, *alteration) {
        if (!item->is_settled) {
            settle(item, unanswered);
        }
    }
    finish(alteration);
}

static void ask_controller(struct alteration *alteration)
{
    struct kl_request *request = alteration->request;
    struct kl_alter_configs_request legacy = { .validate_only = alteration->validate_only };
    struct kl_incremental_alter_configs_request incremental = {
        .validate_only = alteration->validate_only,
    };
    for (size_t i = 0; i < alteration->count; i++) {
        if (alteration->items[i].is_settled) {
            continue;
        }
        if (alteration->is_legacy) {
            const struct kl_alter_configs_request *body = request->body;
            *kl_alter_configs_request_resource_push(request->arena, &legacy.resources) =
                body->resources.items[i];
        } else {
            *kl_incremental_alter_configs_request_resource_push(
                request->arena, &incremental.resources) = *alteration->items[i].resource;
        }
    }
    if (legacy.resources.count > 0) {
        kl_request_ask_controller(request, &legacy, on_answered, alteration);
    } else if (incremental.resources.count > 0) {
        kl_request_ask_controller(request, &incremental, on_answered, alteration);
    } else {
        finish(alteration);
    }
}

static bool needs_trial(const struct item *item)
{
    return !item->is_settled && item->resource->resource_type == KL_CONFIGS_OF_BROKER;
}

static void try_broker_settings(struct kl_job *job)
{
    struct alteration *alteration = KL_CONTAINER_OF(job, struct alteration, job);
    const struct kl_request *request = alteration->request;
    KL_EACH(item, *alteration) {
        if (needs_trial(item)) {
            const struct kl_config_change change = { item->resource, alteration->is_legacy };
            settle_if_refused(item,
                              kl_broker_change_check(request->services, alteration->config,
                                                     alteration->image, change, request->arena));
        }
    }
}

static void on_tried(struct kl_job *job)
{
    struct alteration *alteration = KL_CONTAINER_OF(job, struct alteration, job);
    kl_config_release(alteration->config);
    kl_image_release(alteration->image);
    ask_controller(alteration);
}

static struct kl_config_verdict
check_keys(const struct kl_incremental_alter_configs_request_resource *resource,
           struct kl_arena *arena)
{
    struct kl_config_verdict verdict = { 0 };
    struct kl_map seen = { 0 };
    for (size_t i = 0; i < resource->configs.count && verdict.error == KL_WIRE_NONE; i++) {
        struct kl_incremental_alter_configs_request_config *config = &resource->configs.items[i];
        if (kl_map_put(&seen, kl_str_bytes(config->name), config)) {
            verdict = kl_config_refusal(arena, KL_WIRE_INVALID_REQUEST, "%.*s is given twice",
                                        KL_STR_ARG(config->name));
        } else if (!config->value.data && config->config_operation != KL_CONFIG_DELETE) {
            verdict = kl_config_refusal(arena, KL_WIRE_INVALID_REQUEST, "%.*s must not be null",
                                        KL_STR_ARG(config->name));
        }
    }
    kl_map_fini(&seen);
    return verdict;
}

static void index_items(struct alteration *alteration)
{
    const struct kl_config_verdict repeated = { KL_WIRE_INVALID_REQUEST,
                                                KL_STR("A resource may appear only once") };
    KL_EACH(item, *alteration) {
        const struct kl_bytes key =
            kl_config_resource_key(alteration->request->arena, item->resource->resource_type,
                                   item->resource->resource_name);
        struct item *earlier = kl_map_put(&alteration->by_resource, key, item);
        if (earlier) {
            settle(earlier, repeated);
            settle(item, repeated);
        }
    }
}

static void screen(const struct alteration *alteration, struct item *item)
{
    struct kl_request *request = alteration->request;
    const struct kl_incremental_alter_configs_request_resource *resource = item->resource;
    settle_if_refused(item, check_keys(resource, request->arena));
    if (!item->is_settled) {
        settle_if_refused(item, kl_config_resource_admit(request, KL_ACL_ALTER_CONFIGS,
                                                         resource->resource_type,
                                                         resource->resource_name));
    }
    if (item->is_settled || resource->resource_type != KL_CONFIGS_OF_LOGGERS) {
        return;
    }
    settle(item,
           alteration->is_legacy
               ? kl_config_refusal(request->arena, KL_WIRE_INVALID_REQUEST,
                                   "Log levels change only through IncrementalAlterConfigs")
               : kl_loggers_alter(resource->configs, alteration->validate_only, request->arena));
}

static void start(struct kl_request *request,
                  const struct kl_incremental_alter_configs_request *body, bool is_legacy)
{
    struct alteration *alteration = KL_ARENA_NEW(request->arena, struct alteration);
    *alteration = (struct alteration){
        .request = request,
        .is_legacy = is_legacy,
        .validate_only = body->validate_only,
        .items = KL_ARENA_ARRAY(request->arena, struct item, body->resources.count),
        .count = body->resources.count,
        .job = { .work = try_broker_settings, .done = on_tried },
    };
    for (size_t i = 0; i < alteration->count; i++) {
        alteration->items[i].resource = &body->resources.items[i];
    }
    index_items(alteration);

    bool has_trial = false;
    KL_EACH(item, *alteration) {
        if (!item->is_settled) {
            screen(alteration, item);
        }
        has_trial |= needs_trial(item);
    }
    if (!has_trial) {
        ask_controller(alteration);
        return;
    }
    alteration->config = kl_rcu_acquire(request->services->config);
    alteration->image = kl_image_retain(kl_request_image(request));
    kl_workers_submit(request->services->workers, &alteration->job, request->loop);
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
    const struct alteration alteration = { .request = request,
                                           .validate_only = body->validate_only };
    if (request->is_forwarded || answer->responses.count != body->resources.count) {
        return;
    }
    for (size_t i = 0; i < body->resources.count; i++) {
        struct item item = { .resource = &body->resources.items[i] };
        if (item.resource->resource_type == KL_CONFIGS_OF_LOGGERS) {
            screen(&alteration, &item);
            answer->responses.items[i].error_code = item.verdict.error;
            answer->responses.items[i].error_message = item.verdict.message;
        }
    }
}
