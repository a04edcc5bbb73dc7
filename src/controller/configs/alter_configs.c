/* Handles IncrementalAlterConfigs (KIP-339), and the legacy AlterConfigs, which replaces all of a
 * resource's configs. */
#include "klamm/protocol/messages/alter_configs.h"

#include "configs/config_edit.h"
#include "klamm/base/name_counts.h"
#include "klamm/controller/decisions.h"
#include "partitions/bulk_update.h"

static struct kl_bytes key_of(struct kl_arena *arena,
                              const struct kl_incremental_alter_configs_request_resource *edit)
{
    return kl_str_bytes(
        kl_arena_format(arena, "%d %.*s", edit->resource_type, KL_STR_ARG(edit->resource_name)));
}

static void add_result(struct kl_incremental_alter_configs_response *reply, struct kl_arena *arena,
                       const struct kl_incremental_alter_configs_request_resource *edit,
                       struct kl_api_error outcome)
{
    struct kl_incremental_alter_configs_response_result *result =
        kl_incremental_alter_configs_response_result_push(arena, &reply->responses);
    result->resource_type = edit->resource_type;
    result->resource_name = edit->resource_name;
    KL_FILL_ERROR(result, outcome);
}

static void edit_all(struct kl_operation *op,
                     const struct kl_incremental_alter_configs_request *request, bool replaces_all,
                     struct kl_incremental_alter_configs_response *reply)
{
    op->is_dry_run = request->validate_only;
    struct kl_name_counts *resources = kl_name_counts_new(op->arena);
    KL_EACH(edit, request->resources) {
        kl_name_counts_add(resources, kl_bytes_str(key_of(op->arena, edit)));
    }
    KL_EACH(edit, request->resources) {
        const size_t occurrences =
            kl_name_counts_take(resources, kl_bytes_str(key_of(op->arena, edit)));
        if (occurrences > 0) {
            add_result(reply, op->arena, edit,
                       occurrences > 1 ? KL_DUPLICATE_ENTRY
                                       : kl_edit_config(op, edit, replaces_all));
        }
    }
    const struct kl_image *before = kl_image_retain(op->image);
    kl_update_partitions_for_config_change(op, before);
    kl_image_release(before);
}

static struct kl_api_error decide_incremental(struct kl_operation *op, const void *request,
                                              void *response)
{
    edit_all(op, request, false, response);
    return KL_SUCCESS;
}

static void refuse_incremental(const void *request, struct kl_api_error outcome,
                               struct kl_arena *arena, void *response)
{
    KL_EACH(edit, ((const struct kl_incremental_alter_configs_request *)request)->resources) {
        add_result(response, arena, edit, outcome);
    }
}

const struct kl_decision kl_decide_incremental_alter_configs = {
    .api = &kl_incremental_alter_configs_schema,
    .decide = decide_incremental,
    .refuse = refuse_incremental,
};

static struct kl_incremental_alter_configs_request
from_legacy(const struct kl_alter_configs_request *legacy, struct kl_arena *arena)
{
    struct kl_incremental_alter_configs_request request = { .validate_only =
                                                                legacy->validate_only };
    KL_EACH(resource, legacy->resources) {
        struct kl_incremental_alter_configs_request_resource *edit =
            kl_incremental_alter_configs_request_resource_push(arena, &request.resources);
        edit->resource_type = resource->resource_type;
        edit->resource_name = resource->resource_name;
        KL_EACH(config, resource->configs) {
            *kl_incremental_alter_configs_request_config_push(arena, &edit->configs) =
                (struct kl_incremental_alter_configs_request_config){ config->name, KL_CONFIG_SET,
                                                                      config->value };
        }
    }
    return request;
}

static void to_legacy(const struct kl_incremental_alter_configs_response *reply,
                      struct kl_arena *arena, struct kl_alter_configs_response *legacy)
{
    KL_EACH(result, reply->responses) {
        *kl_alter_configs_response_result_push(arena, &legacy->responses) =
            (struct kl_alter_configs_response_result){
                .error_code = result->error_code,
                .error_message = result->error_message,
                .resource_type = result->resource_type,
                .resource_name = result->resource_name,
            };
    }
}

static struct kl_api_error decide_legacy(struct kl_operation *op, const void *legacy,
                                         void *response)
{
    const struct kl_incremental_alter_configs_request request = from_legacy(legacy, op->arena);
    struct kl_incremental_alter_configs_response reply = { 0 };
    edit_all(op, &request, true, &reply);
    to_legacy(&reply, op->arena, response);
    return KL_SUCCESS;
}

static void refuse_legacy(const void *legacy, struct kl_api_error outcome, struct kl_arena *arena,
                          void *response)
{
    const struct kl_incremental_alter_configs_request request = from_legacy(legacy, arena);
    struct kl_incremental_alter_configs_response reply = { 0 };
    refuse_incremental(&request, outcome, arena, &reply);
    to_legacy(&reply, arena, response);
}

const struct kl_decision kl_decide_alter_configs = {
    .api = &kl_alter_configs_schema,
    .decide = decide_legacy,
    .refuse = refuse_legacy,
};
