/* Handles CreateTopics. */
#include "klamm/protocol/messages/create_topics.h"

#include "configs/effective_config.h"
#include "configs/tiered_topics.h"
#include "core/metadata_limits.h"
#include "klamm/base/logging.h"
#include "klamm/base/name_counts.h"
#include "klamm/config/budget.h"
#include "klamm/config/describe.h"
#include "klamm/config/topic.h"
#include "klamm/controller/decisions.h"
#include "klamm/metadata/loader.h"
#include "klamm/metadata/names.h"
#include "klamm/protocol/topic_name.h"
#include "topics/replica_placement.h"

/* Estimated memory for one topic's configs in a response, including the copies made while the
 * response is sent. It limits how many topics in one response list their configs. */
#define DESCRIPTION_BYTES (16 * KL_KIB)
#define MIN_DESCRIPTIONS 1000

struct creation {
    struct kl_operation *op;
    bool may_create_any;
    size_t descriptions_left;
    struct kl_config_entries topic_defaults; /* Empty until a topic is described. */
    /* The described configs, shared by all topics that override none. */
    struct kl_create_topics_response_config_array default_configs;
};

static size_t partition_count_of(const struct kl_operation *op,
                                 const struct kl_create_topics_request_topic *topic)
{
    if (topic->assignments.count > 0) {
        return topic->assignments.count;
    }
    return (size_t)(topic->num_partitions == -1 ? kl_config_int(op->config, KL_SET_NUM_PARTITIONS)
                                                : KL_MAX(topic->num_partitions, 0));
}

static struct kl_api_error check_name(const struct creation *creation, struct kl_str name)
{
    struct kl_operation *op = creation->op;
    if (kl_str_equal(name, KL_METADATA_TOPIC)) {
        return KL_API_ERRORF(op, INVALID_REQUEST, "That name is reserved for the metadata log.");
    }
    if (!creation->may_create_any &&
        !kl_operation_authorize(op, KL_ACL_CREATE, KL_RESOURCE_TOPIC, name)) {
        return kl_api_error_of(KL_WIRE_TOPIC_AUTHORIZATION_FAILED);
    }
    /* Keep this message as it is: tools and frameworks match on its text. */
    if (kl_image_topic(op->image, name)) {
        return KL_API_ERRORF(op, TOPIC_ALREADY_EXISTS, "Topic '%.*s' already exists.",
                             KL_STR_ARG(name));
    }
    const char *fault = kl_topic_name_fault(name);
    if (fault) {
        return (struct kl_api_error){ KL_WIRE_INVALID_TOPIC_EXCEPTION, kl_str_from(fault) };
    }
    const struct kl_topic_image *colliding = kl_image_colliding_topic(op->image, name);
    if (colliding) {
        return KL_API_ERRORF(
            op, INVALID_TOPIC_EXCEPTION,
            "The name collides with that of topic %s, as '.' and '_' count as the same.",
            colliding->name.data);
    }
    return KL_SUCCESS;
}

/* Reads and validates the topic's configs. If a key is given twice, its last value is used. */
static struct kl_api_error read_configs(struct kl_operation *op,
                                        const struct kl_create_topics_request_topic *topic,
                                        struct kl_properties *configs)
{
    *configs = (struct kl_properties){ 0 };
    if (topic->configs.count == 0) {
        return KL_SUCCESS;
    }
    struct kl_property *items = KL_ARENA_ARRAY(op->arena, struct kl_property, topic->configs.count);
    struct kl_name_counts *keys = kl_name_counts_new(op->arena);
    KL_EACH(config, topic->configs) {
        if (!config->value.data) {
            return KL_API_ERRORF(op, INVALID_CONFIG, "The value of %.*s is null.",
                                 KL_STR_ARG(config->name));
        }
        kl_name_counts_add(keys, config->name);
    }
    configs->items = items;
    for (size_t i = topic->configs.count; i-- > 0;) {
        const struct kl_create_topics_request_config *config = &topic->configs.items[i];
        if (kl_name_counts_take(keys, config->name) > 0) {
            items[configs->count++] =
                (struct kl_property){ .key = config->name, .value = config->value };
        }
    }
    struct kl_error error;
    if (kl_topic_config_validate(kl_effective_config(op), *configs, &error) != KL_OK) {
        return KL_API_ERRORF(op, INVALID_CONFIG, "%s", error.message);
    }
    return kl_check_tiering_change(op, topic->name, *configs);
}

static struct kl_api_error read_assignments(struct kl_operation *op,
                                            const struct kl_create_topics_request_topic *topic,
                                            struct kl_assignments *assignments)
{
    if (topic->num_partitions != -1 || topic->replication_factor != -1) {
        return KL_API_ERRORF(op, INVALID_REQUEST,
                             "With an explicit assignment, the partition count and the replication "
                             "factor must be -1.");
    }
    const size_t count = topic->assignments.count;
    bool *is_given = KL_ARENA_ARRAY(op->arena, bool, count);
    *assignments =
        (struct kl_assignments){ KL_ARENA_ARRAY(op->arena, struct kl_broker_ids, count), count };
    KL_EACH(assignment, topic->assignments) {
        const int32_t index = assignment->partition_index;
        if (index < 0 || (size_t)index >= count || is_given[index]) {
            return KL_API_ERRORF(op, INVALID_REPLICA_ASSIGNMENT,
                                 "The assignment must name each partition from 0 to %zu once.",
                                 count - 1);
        }
        is_given[index] = true;
        assignments->items[index] = kl_broker_ids_of(assignment->broker_ids);
    }
    return kl_check_assignments(op, *assignments, assignments->items[0].count);
}

static struct kl_api_error assign(struct kl_operation *op,
                                  const struct kl_create_topics_request_topic *topic,
                                  struct kl_assignments *assignments)
{
    if (topic->assignments.count > 0) {
        return read_assignments(op, topic, assignments);
    }
    if (topic->replication_factor < -1 || topic->replication_factor == 0) {
        return KL_API_ERRORF(op, INVALID_REPLICATION_FACTOR,
                             "The replication factor must be positive, or -1 for the default.");
    }
    if (topic->num_partitions < -1 || topic->num_partitions == 0) {
        return KL_API_ERRORF(op, INVALID_PARTITIONS,
                             "The number of partitions must be positive, or -1 for the default.");
    }
    const int32_t factor =
        topic->replication_factor == -1
            ? kl_config_int(kl_effective_config(op), KL_SET_DEFAULT_REPLICATION_FACTOR)
            : topic->replication_factor;
    return kl_place_partitions(op, NULL, partition_count_of(op, topic), factor, assignments);
}

static struct kl_create_topics_response_config_array describe(struct creation *creation,
                                                              struct kl_properties configs)
{
    if (configs.count == 0 && creation->default_configs.count > 0) {
        return creation->default_configs;
    }
    struct kl_operation *op = creation->op;
    const struct kl_config *config = kl_effective_config(op);
    if (creation->topic_defaults.count == 0) {
        creation->topic_defaults = kl_config_describe_topic_defaults(config, op->arena);
    }
    struct kl_arena scratch = { 0 };
    const struct kl_config_entries entries =
        kl_config_describe_topic(config, creation->topic_defaults, configs, &scratch);
    const struct kl_create_topics_response_config_array described =
        kl_create_topics_response_config_array(op->arena, entries.count);
    for (size_t i = 0; i < entries.count; i++) {
        described.items[i] = (struct kl_create_topics_response_config){
            .name = kl_arena_str(op->arena, entries.items[i].name),
            .value = kl_arena_str(op->arena, entries.items[i].value),
            .read_only = entries.items[i].is_read_only,
            .config_source = (int8_t)entries.items[i].source,
            .is_sensitive = entries.items[i].is_sensitive,
        };
    }
    kl_arena_fini(&scratch);
    if (configs.count == 0) {
        creation->default_configs = described;
    }
    return described;
}

static void emit_topic(struct kl_operation *op, const struct kl_topic_record *record,
                       struct kl_properties configs, struct kl_assignments assignments)
{
    kl_operation_emit(op, &kl_topic_record_schema, record);
    KL_EACH(config, configs) {
        const struct kl_config_record setting = { KL_IMAGE_TOPIC_CONFIG, record->name, config->key,
                                                  config->value };
        kl_operation_emit(op, &kl_config_record_schema, &setting);
    }
    kl_operation_refresh(op);
    kl_emit_partitions(op, &(struct kl_topic_image){ .name = record->name, .id = record->topic_id },
                       assignments);
    kl_operation_refresh(op);
}

static struct kl_api_error create(struct creation *creation,
                                  const struct kl_create_topics_request_topic *topic,
                                  struct kl_create_topics_response_topic *result)
{
    struct kl_operation *op = creation->op;
    struct kl_properties configs = { 0 };
    struct kl_assignments assignments = { 0 };
    struct kl_api_error outcome = check_name(creation, topic->name);
    outcome = outcome.error ? outcome : read_configs(op, topic, &configs);
    outcome = outcome.error ? outcome : assign(op, topic, &assignments);
    outcome =
        outcome.error ? outcome : kl_check_partition_limit(op, topic->name, assignments.count);
    outcome = outcome.error ? outcome : kl_operation_charge_partitions(op, assignments.count);
    if (outcome.error || assignments.count == 0) {
        return outcome;
    }

    result->topic_id = kl_uuid_random();
    emit_topic(op, &(struct kl_topic_record){ topic->name, result->topic_id }, configs,
               assignments);
    if (!kl_operation_authorize_unlogged(op, KL_ACL_DESCRIBE_CONFIGS, KL_RESOURCE_TOPIC,
                                         topic->name)) {
        result->topic_config_error_code = KL_WIRE_TOPIC_AUTHORIZATION_FAILED;
    } else if (creation->descriptions_left == 0) {
        result->topic_config_error_code = KL_WIRE_POLICY_VIOLATION;
    } else {
        creation->descriptions_left--;
        result->num_partitions = (int32_t)assignments.count;
        result->replication_factor = (int16_t)assignments.items[0].count;
        result->configs = describe(creation, configs);
    }
    if (kl_operation_takes_effect(op)) {
        KL_INFO(CONTROLLER, "created topic %.*s (id %s, partitions %zu, replicas %zu)",
                KL_STR_ARG(topic->name), kl_uuid_format(result->topic_id).text, assignments.count,
                assignments.items[0].count);
    }
    return KL_SUCCESS;
}

static struct kl_api_error decide(struct kl_operation *op, const void *message, void *response)
{
    const struct kl_create_topics_request *request = message;
    struct kl_create_topics_response *reply = response;
    op->is_dry_run = request->validate_only;

    struct kl_name_counts *names = kl_name_counts_new(op->arena);
    size_t partition_count = 0;
    KL_EACH(topic, request->topics) {
        kl_name_counts_add(names, topic->name);
        partition_count += partition_count_of(op, topic);
    }
    if (partition_count > KL_MAX_NEW_PARTITIONS) {
        return KL_API_ERRORF(op, POLICY_VIOLATION, "One request may create at most %d partitions.",
                             KL_MAX_NEW_PARTITIONS);
    }

    struct creation creation = {
        .op = op,
        .descriptions_left =
            KL_MAX(kl_config_budget_bytes(op->config) / DESCRIPTION_BYTES, MIN_DESCRIPTIONS),
        .may_create_any = kl_operation_authorize_unlogged(op, KL_ACL_CREATE, KL_RESOURCE_CLUSTER,
                                                          KL_CLUSTER_NAME),
    };
    KL_EACH(topic, request->topics) {
        const size_t occurrences = kl_name_counts_take(names, topic->name);
        if (occurrences > 0) {
            struct kl_create_topics_response_topic *result =
                kl_create_topics_response_topic_push(op->arena, &reply->topics);
            result->name = topic->name;
            KL_FILL_ERROR(result,
                          occurrences > 1 ? KL_DUPLICATE_ENTRY : create(&creation, topic, result));
        }
    }
    return KL_SUCCESS;
}

static void refuse(const void *request, struct kl_api_error outcome, struct kl_arena *arena,
                   void *response)
{
    struct kl_create_topics_response *reply = response;
    KL_EACH(topic, ((const struct kl_create_topics_request *)request)->topics) {
        struct kl_create_topics_response_topic *result =
            kl_create_topics_response_topic_push(arena, &reply->topics);
        result->name = topic->name;
        KL_FILL_ERROR(result, outcome);
    }
}

const struct kl_decision kl_decide_create_topics = {
    .api = &kl_create_topics_schema,
    .decide = decide,
    .refuse = refuse,
};
