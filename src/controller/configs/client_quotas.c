/* Handles AlterClientQuotas (KIP-546). */
#include <arpa/inet.h>
#include <math.h>

#include "klamm/base/map.h"
#include "klamm/controller/decisions.h"
#include "klamm/protocol/messages/alter_client_quotas.h"
#include "klamm/protocol/messages/metadata_records.h"

static const struct quota_key {
    const char *name;
    bool is_ip_quota;
    /* The largest value of an integer quota; 0 if the quota may be fractional. */
    double max_integer;
} quota_keys[] = {
    { "producer_byte_rate", .max_integer = (double)INT64_MAX },
    { "consumer_byte_rate", .max_integer = (double)INT64_MAX },
    { "request_percentage" },
    { "controller_mutation_rate" },
    { "connection_creation_rate", .is_ip_quota = true, .max_integer = INT32_MAX },
};

static struct kl_api_error parse_entity(struct kl_operation *op,
                                        struct kl_alter_client_quotas_request_entity_array parts,
                                        struct kl_quota_entity *entity)
{
    KL_EACH(part, parts) {
        enum kl_quota_dimension dimension;
        if (!kl_quota_dimension_parse(part->entity_type, &dimension)) {
            return KL_API_ERRORF(op, INVALID_REQUEST,
                                 "The entity type must be user, client-id or ip, not %.*s.",
                                 KL_STR_ARG(part->entity_type));
        }
        if (entity->parts[dimension].present) {
            return KL_API_ERRORF(op, INVALID_REQUEST, "The entity names a %s twice.",
                                 kl_quota_dimension_name(dimension));
        }
        if (part->entity_name.data && part->entity_name.size == 0) {
            return KL_API_ERRORF(op, INVALID_REQUEST, "The name of a %s cannot be empty.",
                                 kl_quota_dimension_name(dimension));
        }
        entity->parts[dimension].present = true;
        entity->parts[dimension].name = part->entity_name;
    }
    if (parts.count == 0 || (entity->parts[KL_QUOTA_IP].present && parts.count > 1)) {
        return KL_API_ERRORF(op, INVALID_REQUEST,
                             "An entity is a user, a client-id, both of them, or an ip.");
    }
    return KL_SUCCESS;
}

static const struct quota_key *find_key(struct kl_str name, bool is_ip_quota)
{
    for (size_t i = 0; i < KL_COUNT_OF(quota_keys); i++) {
        if (kl_str_is(name, quota_keys[i].name) && quota_keys[i].is_ip_quota == is_ip_quota) {
            return &quota_keys[i];
        }
    }
    return NULL;
}

/* Kafka also accepts a host name, but a decision must not block on a DNS lookup. */
static bool is_ip_address(struct kl_str text, struct kl_arena *arena)
{
    const char *terminated = kl_arena_str(arena, text).data;
    struct in6_addr parsed;
    return inet_pton(strchr(terminated, ':') ? AF_INET6 : AF_INET, terminated, &parsed) == 1;
}

static struct kl_api_error check_value(struct kl_operation *op,
                                       const struct kl_quota_entity *entity,
                                       const struct kl_alter_client_quotas_request_op *change)
{
    const bool is_address = entity->parts[KL_QUOTA_IP].present;
    const struct kl_str address = entity->parts[KL_QUOTA_IP].name;
    if (address.data && !is_ip_address(address, op->arena)) {
        return KL_API_ERRORF(op, INVALID_REQUEST, "%.*s is not an IP address.",
                             KL_STR_ARG(address));
    }
    const struct quota_key *key = find_key(change->key, is_address);
    if (!key) {
        return KL_API_ERRORF(op, INVALID_REQUEST, "There is no quota %.*s for %s.",
                             KL_STR_ARG(change->key), is_address ? "an ip" : "a user or client-id");
    }
    if (!isfinite(change->value) || change->value <= 0) {
        return KL_API_ERRORF(op, INVALID_REQUEST, "%s must be above 0.", key->name);
    }
    /* Doubles from 2^53 up are all integers, and may be too large to convert to int64_t. */
    const bool is_integer =
        change->value >= 0x1p53 || change->value == (double)(int64_t)change->value;
    if (key->max_integer > 0 && (!is_integer || change->value > key->max_integer)) {
        return KL_API_ERRORF(op, INVALID_REQUEST, "%s must be a whole number up to %.0f.",
                             key->name, key->max_integer);
    }
    return KL_SUCCESS;
}

/* Removals are not validated, so that any stored quota can be removed, even one that Klamm would
 * reject. */
static struct kl_api_error check_changes(struct kl_operation *op,
                                         const struct kl_quota_entity *entity,
                                         struct kl_alter_client_quotas_request_op_array changes)
{
    struct kl_map seen = { 0 };
    struct kl_api_error outcome = KL_SUCCESS;
    for (size_t i = 0; i < changes.count && outcome.error == KL_WIRE_NONE; i++) {
        struct kl_alter_client_quotas_request_op *change = &changes.items[i];
        if (kl_map_put(&seen, kl_str_bytes(change->key), change)) {
            outcome =
                KL_API_ERRORF(op, INVALID_REQUEST, "%.*s is given twice.", KL_STR_ARG(change->key));
        } else if (!change->remove) {
            outcome = check_value(op, entity, change);
        }
    }
    kl_map_fini(&seen);
    return outcome;
}

static void emit_changes(struct kl_operation *op, const struct kl_quota_entity *entity,
                         const struct kl_alter_client_quotas_request_entry *entry)
{
    struct kl_client_quota_record record = { 0 };
    KL_EACH(part, entry->entity) {
        *kl_client_quota_record_entity_push(op->arena, &record.entity) =
            (struct kl_client_quota_record_entity){ part->entity_type, part->entity_name };
    }
    const struct kl_quota_image *stored = kl_image_quota(op->image, entity);
    KL_EACH(change, entry->ops) {
        double old_value;
        const bool is_set = kl_quota_image_get(stored, change->key, &old_value);
        if (change->remove ? is_set : !is_set || old_value != change->value) {
            record.key = change->key;
            record.value = change->remove ? 0 : change->value;
            record.remove = change->remove;
            kl_operation_emit(op, &kl_client_quota_record_schema, &record);
        }
    }
}

static struct kl_bytes key_of(const struct kl_quota_entity *entity, struct kl_arena *arena)
{
    struct kl_buf key = { 0 };
    for (size_t i = 0; i < KL_QUOTA_DIMENSION_COUNT; i++) {
        kl_buf_printf(&key, "%d%zu:", entity->parts[i].present, entity->parts[i].name.size);
        kl_buf_append_str(&key, entity->parts[i].name);
    }
    const struct kl_bytes kept = kl_arena_bytes(arena, kl_buf_bytes(&key));
    kl_buf_fini(&key);
    return kept;
}

static struct kl_api_error alter_one(struct kl_operation *op,
                                     const struct kl_alter_client_quotas_request_entry *entry,
                                     struct kl_map *seen)
{
    struct kl_quota_entity entity = { 0 };
    struct kl_api_error outcome = parse_entity(op, entry->entity, &entity);
    if (outcome.error != KL_WIRE_NONE) {
        return outcome;
    }
    if (kl_map_put(seen, key_of(&entity, op->arena), op)) {
        return KL_API_ERRORF(op, INVALID_REQUEST, "The entity is given twice.");
    }
    outcome = check_changes(op, &entity, entry->ops);
    if (outcome.error == KL_WIRE_NONE) {
        emit_changes(op, &entity, entry);
    }
    return outcome;
}

static void refuse(const void *body, struct kl_api_error outcome, struct kl_arena *arena,
                   void *response_arg)
{
    const struct kl_alter_client_quotas_request *request = body;
    struct kl_alter_client_quotas_response *response = response_arg;
    KL_EACH(entry, request->entries) {
        struct kl_alter_client_quotas_response_entry *result =
            kl_alter_client_quotas_response_entry_push(arena, &response->entries);
        KL_FILL_ERROR(result, outcome);
        KL_EACH(part, entry->entity) {
            *kl_alter_client_quotas_response_entity_push(arena, &result->entity) =
                (struct kl_alter_client_quotas_response_entity){ part->entity_type,
                                                                 part->entity_name };
        }
    }
}

static struct kl_api_error alter(struct kl_operation *op, const void *body, void *response_arg)
{
    const struct kl_alter_client_quotas_request *request = body;
    struct kl_alter_client_quotas_response *response = response_arg;
    op->is_dry_run = request->validate_only;
    refuse(request, KL_SUCCESS, op->arena, response); /* Creates a result for each entry. */

    struct kl_map seen = { 0 };
    for (size_t i = 0; i < request->entries.count; i++) {
        KL_FILL_ERROR(&response->entries.items[i],
                      alter_one(op, &request->entries.items[i], &seen));
    }
    kl_map_fini(&seen);
    return KL_SUCCESS;
}

const struct kl_decision kl_decide_alter_client_quotas = {
    .api = &kl_alter_client_quotas_schema,
    .cluster_operation = KL_ACL_ALTER_CONFIGS,
    .decide = alter,
    .refuse = refuse,
};
