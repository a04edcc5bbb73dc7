/* Authorizes and validates a change to one resource's dynamic configs, and emits its
 * ConfigRecords. */
#include "configs/config_edit.h"

#include <inttypes.h>

#include "configs/effective_config.h"
#include "configs/tiered_topics.h"
#include "klamm/base/logging.h"
#include "klamm/base/map.h"
#include "klamm/config/client_metrics.h"
#include "klamm/config/config.h"
#include "klamm/config/group.h"
#include "klamm/config/topic.h"
#include "klamm/metadata/features.h"
#include "klamm/metadata/properties.h"
#include "klamm/protocol/topic_name.h"
#include "partitions/election_policy.h"

/* The most dynamic configs that one broker may have. Unknown keys are stored, as in Kafka, so there
 * is no other bound. */
#define MAX_KEYS 1000

struct editor {
    struct kl_operation *op;
    int8_t type;
    struct kl_str name;
    const struct kl_config_image *old; /* May be NULL. */

    KL_VEC(struct kl_property) changes; /* A null value deletes the key. */
    KL_VEC(struct kl_property) result;
};

static struct kl_api_error check_broker(struct kl_operation *op, struct kl_str name)
{
    if (!kl_operation_authorize(op, KL_ACL_ALTER_CONFIGS, KL_RESOURCE_CLUSTER, KL_CLUSTER_NAME)) {
        return kl_api_error_of(KL_WIRE_CLUSTER_AUTHORIZATION_FAILED);
    }
    int64_t id;
    if (name.size == 0) {
        return KL_SUCCESS;
    }
    if (!kl_str_to_i64(name, &id) || id < 0 || id > INT32_MAX ||
        !kl_str_equal(name, kl_arena_format(op->arena, "%" PRId64, id))) {
        return KL_API_ERRORF(
            op, INVALID_REQUEST,
            "A broker is named by its id, and the cluster's default by an empty name.");
    }
    const bool exists = kl_image_broker(op->image, (int32_t)id) ||
                        kl_image_controller(op->image, (int32_t)id) ||
                        kl_broker_ids_contain(kl_operation_voter_ids(op), (int32_t)id);
    return exists
               ? KL_SUCCESS
               : KL_API_ERRORF(op, BROKER_ID_NOT_REGISTERED, "There is no node %" PRId64 ".", id);
}

static struct kl_api_error check_group(struct kl_operation *op, struct kl_str name)
{
    if (!kl_operation_authorize(op, KL_ACL_ALTER_CONFIGS, KL_RESOURCE_GROUP, name)) {
        return kl_api_error_of(KL_WIRE_GROUP_AUTHORIZATION_FAILED);
    }
    return name.size > 0
               ? KL_SUCCESS
               : KL_API_ERRORF(
                     op, INVALID_REQUEST,
                     "The group's id is empty. Defaults for all groups are broker settings.");
}

static struct kl_api_error check_subscription(struct kl_operation *op, struct kl_str name)
{
    if (!kl_operation_authorize(op, KL_ACL_ALTER_CONFIGS, KL_RESOURCE_CLUSTER, KL_CLUSTER_NAME)) {
        return kl_api_error_of(KL_WIRE_CLUSTER_AUTHORIZATION_FAILED);
    }
    return name.size > 0 ? KL_SUCCESS
                         : KL_API_ERRORF(op, INVALID_REQUEST, "The subscription's name is empty.");
}

static struct kl_api_error check_topic(struct kl_operation *op, struct kl_str name)
{
    if (!kl_operation_authorize(op, KL_ACL_ALTER_CONFIGS, KL_RESOURCE_TOPIC, name)) {
        return kl_api_error_of(KL_WIRE_TOPIC_AUTHORIZATION_FAILED);
    }
    if (name.size == 0) {
        return KL_API_ERRORF(
            op, INVALID_REQUEST,
            "The topic's name is empty. Defaults for all topics are broker settings.");
    }
    const char *fault = kl_topic_name_fault(name);
    if (fault) {
        return (struct kl_api_error){ KL_WIRE_INVALID_TOPIC_EXCEPTION, kl_str_from(fault) };
    }
    return kl_image_topic(op->image, name) ? KL_SUCCESS
                                           : kl_api_error_of(KL_WIRE_UNKNOWN_TOPIC_OR_PARTITION);
}

static struct kl_api_error check_resource(struct kl_operation *op, int8_t type, struct kl_str name)
{
    switch (type) {
    case KL_IMAGE_TOPIC_CONFIG:
        return check_topic(op, name);
    case KL_IMAGE_BROKER_CONFIG:
        return check_broker(op, name);
    case KL_GROUP_CONFIG:
        return check_group(op, name);
    case KL_CLIENT_METRICS_CONFIG:
        return check_subscription(op, name);
    default:
        return KL_API_ERRORF(op, INVALID_REQUEST, "Resources of type %d have no stored configs.",
                             type);
    }
}

static struct kl_api_error
new_value(const struct editor *editor,
          const struct kl_incremental_alter_configs_request_config *change, struct kl_str *value)
{
    struct kl_operation *op = editor->op;
    if (change->config_operation < KL_CONFIG_SET || change->config_operation > KL_CONFIG_SUBTRACT) {
        return KL_API_ERRORF(op, INVALID_REQUEST, "The operation %d is unknown.",
                             change->config_operation);
    }
    *value = change->config_operation == KL_CONFIG_DELETE ? KL_STR_NULL : change->value;
    if (change->config_operation != KL_CONFIG_DELETE && !value->data) {
        return KL_API_ERRORF(op, INVALID_REQUEST, "The value of %.*s is null.",
                             KL_STR_ARG(change->name));
    }
    struct kl_error error;
    if (change->config_operation >= KL_CONFIG_APPEND &&
        kl_config_edit_list(editor->type == KL_IMAGE_TOPIC_CONFIG, change->name,
                            kl_config_image_get(editor->old, change->name), change->value,
                            change->config_operation == KL_CONFIG_APPEND, op->arena, value,
                            &error) != KL_OK) {
        return KL_API_ERRORF(op, INVALID_CONFIG, "%s", error.message);
    }
    if (value->size > KL_STRING_MAX) {
        return KL_API_ERRORF(op, INVALID_CONFIG,
                             "The value of %.*s would be longer than %zu bytes.",
                             KL_STR_ARG(change->name), KL_STRING_MAX);
    }
    return KL_SUCCESS;
}

/* Fills in editor->changes, and editor->result, which is the resource's full set of configs after
 * those changes. */
static struct kl_api_error plan(struct editor *editor,
                                const struct kl_incremental_alter_configs_request_resource *edit,
                                bool replaces_all)
{
    struct kl_map named = { 0 };
    struct kl_api_error outcome = KL_SUCCESS;
    for (size_t i = 0; i < edit->configs.count && !outcome.error; i++) {
        struct kl_incremental_alter_configs_request_config *change = &edit->configs.items[i];
        struct kl_property property = { .key = change->name };
        if (kl_map_put(&named, kl_str_bytes(change->name), change)) {
            outcome = KL_API_ERRORF(editor->op, INVALID_REQUEST, "%.*s is named twice.",
                                    KL_STR_ARG(change->name));
        } else {
            outcome = new_value(editor, change, &property.value);
        }
        KL_VEC_PUSH(&editor->changes, property);
        if (property.value.data) {
            KL_VEC_PUSH(&editor->result, property);
        }
    }
    const struct kl_properties old = kl_config_image_properties(editor->old, editor->op->arena);
    KL_EACH(property, old) {
        if (kl_map_get(&named, kl_str_bytes(property->key))) {
            continue;
        }
        if (replaces_all) {
            KL_VEC_PUSH(&editor->changes, (struct kl_property){ .key = property->key });
        } else {
            KL_VEC_PUSH(&editor->result, *property);
        }
    }
    kl_map_fini(&named);
    return outcome;
}

static struct kl_api_error check_broker_change(const struct editor *editor,
                                               struct kl_property change)
{
    struct kl_operation *op = editor->op;
    if (kl_setting_find(change.key) == KL_SET_CORDONED_LOG_DIRS && change.value.size > 0 &&
        op->image->metadata_version < KL_METADATA_CORDONS) {
        return KL_API_ERRORF(op, INVALID_CONFIG, "cordoned.log.dirs needs metadata.version %d.",
                             KL_METADATA_CORDONS);
    }
    const enum kl_setting id = kl_election_policy_setting(change.key);
    if (id == KL_SET_NONE) {
        return KL_SUCCESS;
    }
    struct kl_value value;
    struct kl_error error;
    if (change.value.data &&
        kl_setting_parse(id, change.value, op->arena, &value, &error) != KL_OK) {
        return KL_API_ERRORF(op, INVALID_CONFIG, "%.*s: %s", KL_STR_ARG(change.key), error.message);
    }
    const bool is_for_one_broker = editor->name.size > 0;
    if (id == KL_SET_KLAMM_PREFERRED_LEADER_RACK && is_for_one_broker && change.value.data) {
        return KL_API_ERRORF(op, INVALID_CONFIG,
                             "Set %.*s on a topic or as the cluster's default, not on one broker.",
                             KL_STR_ARG(change.key));
    }
    const bool is_minimum = id == KL_SET_MIN_INSYNC_REPLICAS || id == KL_SET_KLAMM_MIN_INSYNC_RACKS;
    if (!is_minimum || kl_image_feature_level(op->image, KL_FEATURE_ELR) == 0) {
        return KL_SUCCESS;
    }
    if (is_for_one_broker) {
        return KL_API_ERRORF(
            op, INVALID_CONFIG,
            "While eligible leader replicas are on, %.*s cannot be changed for one broker.",
            KL_STR_ARG(change.key));
    }
    if (!change.value.data && kl_min_isr_needs_cluster_default(op, id)) {
        return KL_API_ERRORF(op, INVALID_CONFIG,
                             "While eligible leader replicas are on, the cluster's %.*s can be "
                             "changed but not deleted.",
                             KL_STR_ARG(change.key));
    }
    return KL_SUCCESS;
}

static struct kl_api_error check_subscription_values(const struct editor *editor)
{
    struct kl_operation *op = editor->op;
    const struct kl_properties result = { editor->result.items, editor->result.count };
    struct kl_client_metrics_config config;
    struct kl_error error;
    const enum kl_status status =
        kl_client_metrics_config_parse(result, op->arena, &config, &error);
    if (status == KL_INVALID) {
        return KL_API_ERRORF(op, INVALID_CONFIG, "%s", error.message);
    }
    return status == KL_OK ? KL_SUCCESS : KL_API_ERRORF(op, INVALID_REQUEST, "%s", error.message);
}

static struct kl_api_error check_values(const struct editor *editor)
{
    struct kl_operation *op = editor->op;
    if (editor->type == KL_CLIENT_METRICS_CONFIG) {
        return check_subscription_values(editor);
    }
    if (editor->type != KL_IMAGE_BROKER_CONFIG) {
        struct kl_error error;
        const struct kl_properties result = { editor->result.items, editor->result.count };
        const enum kl_status status =
            editor->type == KL_GROUP_CONFIG
                ? kl_group_config_validate(kl_effective_config(op), result, &error)
                : kl_topic_config_validate(kl_effective_config(op), result, &error);
        if (status != KL_OK) {
            return KL_API_ERRORF(op, INVALID_CONFIG, "%s", error.message);
        }
        return editor->type == KL_GROUP_CONFIG ? KL_SUCCESS
                                               : kl_check_tiering_change(op, editor->name, result);
    }
    if (editor->result.count > MAX_KEYS) {
        return KL_API_ERRORF(op, POLICY_VIOLATION, "A broker may have at most %d dynamic settings.",
                             MAX_KEYS);
    }
    KL_EACH(change, editor->changes) {
        const struct kl_api_error outcome = check_broker_change(editor, *change);
        if (outcome.error) {
            return outcome;
        }
    }
    return KL_SUCCESS;
}

static const char *kind_of(int8_t type)
{
    switch (type) {
    case KL_IMAGE_BROKER_CONFIG:
        return "broker";
    case KL_GROUP_CONFIG:
        return "group";
    case KL_CLIENT_METRICS_CONFIG:
        return "client metrics subscription";
    default:
        return "topic";
    }
}

static void emit_changes(const struct editor *editor)
{
    const bool is_broker = editor->type == KL_IMAGE_BROKER_CONFIG;
    KL_EACH(change, editor->changes) {
        /* A broker config is written even if its value is unchanged, because that makes the broker
         * reload a key store. */
        const struct kl_str old = kl_config_image_get(editor->old, change->key);
        const bool is_needless = change->value.data
                                     ? !is_broker && old.data && kl_str_equal(old, change->value)
                                     : !old.data;
        if (is_needless) {
            continue;
        }
        kl_operation_emit(
            editor->op, &kl_config_record_schema,
            &(struct kl_config_record){ editor->type, editor->name, change->key, change->value });
        if (kl_operation_takes_effect(editor->op)) {
            KL_INFO(CONTROLLER, "%s %.*s for %s %.*s", change->value.data ? "set" : "deleted",
                    KL_STR_ARG(change->key), kind_of(editor->type),
                    KL_STR_ARG(editor->name.size > 0 ? editor->name : KL_STR("<default>")));
        }
    }
}

struct kl_api_error kl_edit_config(struct kl_operation *op,
                                   const struct kl_incremental_alter_configs_request_resource *edit,
                                   bool replaces_all)
{
    struct editor editor = {
        .op = op,
        .type = edit->resource_type,
        .name = edit->resource_name,
        .old = kl_image_config(op->image, edit->resource_type, edit->resource_name),
    };
    struct kl_api_error outcome = check_resource(op, editor.type, editor.name);
    outcome = outcome.error ? outcome : plan(&editor, edit, replaces_all);
    outcome = outcome.error ? outcome : check_values(&editor);
    if (!outcome.error) {
        emit_changes(&editor);
    }
    KL_VEC_FINI(&editor.changes);
    KL_VEC_FINI(&editor.result);
    return outcome;
}
