/* Finds the schema of an internal topic's record, and converts the record to JSON. */
#include "dump/internal_records.h"

#include "klamm/config/dynamic.h"
#include "klamm/metadata/image.h"
#include "klamm/protocol/json.h"
#include "klamm/protocol/messages/consumer_protocol.h"
#include "klamm/protocol/messages/group_records.h"
#include "klamm/protocol/messages/metadata_records.h"

#define FRAME_VERSION 1

enum framing {
    /* The value starts with a frame version, the type and the version, as varints. The type's
     * schema is named NameRecord. */
    TYPE_IN_VALUE,
    /* The key starts with the type, and the value with its version. The schemas are named NameKey
     * and NameValue. A null value deletes the key. */
    TYPE_IN_KEY,
};

struct kl_internal_topic {
    const char *name;
    enum framing framing;
    /* The topics number their types independently, so a schema belongs to the first topic of its
     * framing that has a prefix of its name. */
    const char *schema_prefixes[3];
};

static const struct kl_internal_topic topics[] = {
    { "__remote_log_metadata", TYPE_IN_VALUE, { "Remote" } },
    { "__cluster_metadata", TYPE_IN_VALUE, { "" } },
    { "__transaction_state", TYPE_IN_KEY, { "TransactionLog" } },
    { "__share_group_state", TYPE_IN_KEY, { "ShareSnapshot", "ShareUpdate" } },
    { "__consumer_offsets", TYPE_IN_KEY, { "" } },
};

const struct kl_internal_topic *kl_internal_topic_find(struct kl_str name)
{
    for (size_t i = 0; i < KL_COUNT_OF(topics); i++) {
        if (kl_str_is(name, topics[i].name)) {
            return &topics[i];
        }
    }
    return NULL;
}

static const struct kl_internal_topic *topic_of(struct kl_str schema_name, enum framing framing)
{
    if (!kl_str_ends_with(schema_name, framing == TYPE_IN_KEY ? KL_STR("Key") : KL_STR("Record"))) {
        return NULL;
    }
    for (size_t i = 0; i < KL_COUNT_OF(topics); i++) {
        for (const char *const *prefix = topics[i].schema_prefixes; *prefix; prefix++) {
            if (topics[i].framing == framing &&
                kl_str_starts_with(schema_name, kl_str_from(*prefix))) {
                return &topics[i];
            }
        }
    }
    return NULL;
}

static const struct kl_schema *find_type(const struct kl_internal_topic *topic, int64_t type)
{
    for (const struct kl_schema *const *schema = kl_schemas; *schema; schema++) {
        if ((*schema)->key == type && type >= 0 &&
            topic_of(kl_str_from((*schema)->name), topic->framing) == topic) {
            return *schema;
        }
    }
    return NULL;
}

static const struct kl_schema *find_named(struct kl_str name)
{
    for (const struct kl_schema *const *schema = kl_schemas; *schema; schema++) {
        if (kl_str_is(name, (*schema)->name)) {
            return *schema;
        }
    }
    return NULL;
}

/* Returns NULL if schema is NULL, or the bytes do not match it. */
static void *decode(struct kl_decoder *decoder, const struct kl_schema *schema, int32_t version)
{
    void *message = schema ? kl_message_new(schema, decoder->arena) : NULL;
    return message && kl_decode(decoder, schema, version, message) ? message : NULL;
}

static void hide_secret(struct kl_config_record *record)
{
    if (record->resource_type == KL_IMAGE_BROKER_CONFIG && record->value.data &&
        kl_config_key_is_sensitive(record->name)) {
        record->value = KL_STR("(hidden)");
    }
}

static bool decode_framed(struct kl_arena *arena, const struct kl_internal_topic *topic,
                          struct kl_bytes value, json_t *line)
{
    struct kl_decoder decoder = { .rest = value, .arena = arena };
    uint32_t frame = 0;
    uint32_t type = 0;
    uint32_t version = 0;
    const bool is_framed = kl_decode_uvarint(&decoder, &frame) && frame == FRAME_VERSION &&
                           kl_decode_uvarint(&decoder, &type) &&
                           kl_decode_uvarint(&decoder, &version);
    const struct kl_schema *schema = is_framed ? find_type(topic, type) : NULL;
    void *message = decode(&decoder, schema, (int32_t)version);
    if (!schema || !message) {
        return false;
    }
    if (schema == &kl_config_record_schema) {
        hide_secret(message);
    }
    json_object_set_new(line, "type", json_string(schema->name));
    json_object_set_new(line, "data", kl_message_json(schema, (int16_t)version, message));
    return true;
}

/* Replaces a member's opaque bytes with their contents, if they are well formed. Later versions of
 * the consumer protocol only append fields. */
static void expand_consumer_bytes(struct kl_arena *arena, json_t *member, const char *name,
                                  const struct kl_schema *schema, struct kl_bytes bytes)
{
    struct kl_decoder decoder = { .rest = bytes, .arena = arena };
    int16_t version;
    if (!kl_decode_i16(&decoder, &version)) {
        return;
    }
    version = KL_MIN(version, schema->versions.max);
    const void *message = decode(&decoder, schema, version);
    if (message) {
        json_object_set_new(member, name, kl_message_json(schema, version, message));
    }
}

static void expand_classic_members(struct kl_arena *arena,
                                   const struct kl_group_metadata_value *group, json_t *data)
{
    for (size_t i = 0; kl_str_is(group->protocol_type, "consumer") && i < group->members.count;
         i++) {
        json_t *member = json_array_get(json_object_get(data, "members"), i);
        expand_consumer_bytes(arena, member, "subscription", &kl_consumer_subscription_schema,
                              group->members.items[i].subscription);
        expand_consumer_bytes(arena, member, "assignment", &kl_consumer_assignment_schema,
                              group->members.items[i].assignment);
    }
}

/* Returns NULL if the value cannot be decoded. */
static json_t *value_json(struct kl_arena *arena, struct kl_str type_name, struct kl_bytes value)
{
    const struct kl_schema *schema =
        find_named(kl_arena_format(arena, "%.*sValue", KL_STR_ARG(type_name)));
    struct kl_decoder decoder = { .rest = value, .arena = arena };
    int16_t version = 0;
    const void *message =
        kl_decode_i16(&decoder, &version) ? decode(&decoder, schema, version) : NULL;
    json_t *data = message ? kl_message_json(schema, version, message) : NULL;
    if (message && schema == &kl_group_metadata_value_schema) {
        expand_classic_members(arena, message, data);
    }
    return data;
}

static bool decode_keyed(struct kl_arena *arena, const struct kl_internal_topic *topic,
                         const struct kl_record *record, json_t *line)
{
    struct kl_decoder decoder = { .rest = record->key, .arena = arena };
    int16_t type;
    const struct kl_schema *schema = kl_decode_i16(&decoder, &type) ? find_type(topic, type) : NULL;
    const void *key = decode(&decoder, schema, 0);
    if (!schema || !key) {
        return false;
    }
    const struct kl_str type_name = { schema->name, strlen(schema->name) - strlen("Key") };
    json_t *data = record->value.data ? value_json(arena, type_name, record->value) : NULL;
    if (record->value.data && !data) {
        return false;
    }
    json_object_set_new(line, "type", kl_json_text(type_name));
    json_object_set_new(line, "key", kl_message_json(schema, 0, key));
    json_object_set_new(line, data ? "data" : "tombstone", data ? data : json_true());
    return true;
}

bool kl_internal_record_decode(const struct kl_internal_topic *topic,
                               const struct kl_record *record, json_t *line)
{
    struct kl_arena arena = { 0 };
    const bool is_decoded = topic->framing == TYPE_IN_KEY
                                ? decode_keyed(&arena, topic, record, line)
                                : decode_framed(&arena, topic, record->value, line);
    kl_arena_fini(&arena);
    return is_decoded;
}
