/* Encodes and decodes the records of __consumer_offsets, and dispatches each to its replay
 * function. */
#include "records.h"

#include "klamm/base/logging.h"
#include "offsets/offsets.h"

static void replay_offset(const struct kl_group_record *record)
{
    kl_offsets_replay(record->shard, record->key, record->value, record->producer_id);
}

static const struct kl_group_record_type offset_types[] = {
    /* The legacy offset record differs from the current one only in its type number. */
    [KL_LEGACY_OFFSET_COMMIT_KEY] = { KL_GROUP_RECORD_SCHEMAS(offset_commit),
                                      .replay = replay_offset },
    [KL_OFFSET_COMMIT_KEY] = { KL_GROUP_RECORD_SCHEMAS(offset_commit), .written_version = 4,
                               .replay = replay_offset },
};

/* Returns NULL for a type number that belongs neither to offsets nor to a known group type. */
static const struct kl_group_record_type *find_type(size_t number,
                                                    const struct kl_group_ops **group_ops)
{
    *group_ops = NULL;
    if (number < KL_COUNT_OF(offset_types)) {
        return &offset_types[number];
    }
    for (size_t i = 0; i < KL_GROUP_TYPE_COUNT; i++) {
        const struct kl_group_ops *ops = kl_group_types[i];
        if (number < ops->record_type_count && ops->record_types[number].replay) {
            *group_ops = ops;
            return &ops->record_types[number];
        }
    }
    return NULL;
}

static const struct kl_group_record_type *written_type(int number)
{
    const struct kl_group_ops *group_ops = NULL;
    const struct kl_group_record_type *type = find_type((size_t)number, &group_ops);
    KL_ASSERT(type);
    return type;
}

static bool write_record(struct kl_coordinator_context *context,
                         struct kl_producer_id_and_epoch producer, int type, const void *key,
                         const void *value, int16_t version)
{
    const struct kl_group_record_type *schemas = written_type(type);
    struct kl_buf buf = { 0 };
    kl_encode_i16(&buf, (int16_t)type);
    bool fits = kl_encode_buf(&buf, schemas->key, 0, key);
    const size_t key_size = buf.size;
    if (value) {
        kl_encode_i16(&buf, version);
        fits = kl_encode_buf(&buf, schemas->value, version, value) && fits;
    }
    const struct kl_bytes encoded_key = { buf.data, key_size };
    const struct kl_bytes encoded_value = { value ? buf.data + key_size : NULL,
                                            buf.size - key_size };
    fits = fits && kl_context_write_transactional(context, producer, encoded_key, encoded_value);
    if (!fits) {
        KL_LOG_LIMITED(GROUP, WARN,
                       "cannot store a %s of %zu bytes: max.message.bytes of the offsets topic "
                       "allows %zu",
                       schemas->value->name, buf.size, context->max_record_bytes);
    }
    kl_buf_fini(&buf);
    return fits;
}

bool kl_group_write(struct kl_coordinator_context *context, int type, const void *key,
                    const void *value)
{
    return write_record(context, KL_NO_PRODUCER, type, key, value,
                        written_type(type)->written_version);
}

bool kl_group_write_offset(struct kl_coordinator_context *context,
                           struct kl_producer_id_and_epoch producer,
                           const struct kl_offset_commit_key *key,
                           const struct kl_offset_commit_value *value)
{
    /* Only version 1 of the value has a field for the expiration time that old clients can
     * request. */
    const int16_t version = (int16_t)(value->expire_timestamp != -1
                                          ? 1
                                          : offset_types[KL_OFFSET_COMMIT_KEY].written_version);
    return write_record(context, producer, KL_OFFSET_COMMIT_KEY, key, value, version);
}

bool kl_group_write_tombstone(struct kl_coordinator_context *context, int type, const void *key)
{
    return kl_group_write(context, type, key, NULL);
}

static enum kl_status decode_value(const struct kl_schema *schema, struct kl_bytes bytes,
                                   struct kl_arena *arena, const void **value,
                                   struct kl_error *error)
{
    struct kl_decoder decoder = { .rest = bytes, .arena = arena };
    int16_t version = 0;
    if (!kl_decode_i16(&decoder, &version)) {
        return kl_fail(error, KL_CORRUPT, "a %s has no version", schema->name);
    }
    if (!kl_versions_have(schema->versions, version)) {
        return kl_fail(error, KL_UNSUPPORTED, "a %s has the unknown version %d", schema->name,
                       version);
    }
    void *message = kl_message_new(schema, arena);
    if (!kl_decode(&decoder, schema, version, message)) {
        return kl_fail(error, KL_CORRUPT, "%s", decoder.error);
    }
    *value = message;
    return KL_OK;
}

static enum kl_status replay_in(struct kl_arena *arena, struct kl_group_shard *shard,
                                const struct kl_coordinator_record *record, struct kl_error *error)
{
    struct kl_decoder decoder = { .rest = record->key, .arena = arena };
    int16_t number = 0;
    if (!kl_decode_i16(&decoder, &number)) {
        return kl_fail(error, KL_CORRUPT, "a record's key has no type");
    }
    const struct kl_group_ops *group_ops = NULL;
    const struct kl_group_record_type *type =
        number >= 0 ? find_type((size_t)number, &group_ops) : NULL;
    if (!type) {
        return KL_OK; /* Skip a type of record that a newer Kafka has added. */
    }
    void *key = kl_message_new(type->key, arena);
    if (!kl_decode(&decoder, type->key, 0, key)) {
        return kl_fail(error, KL_CORRUPT, "%s", decoder.error);
    }
    struct kl_group_record decoded = {
        .shard = shard,
        .group_ops = group_ops,
        .key = key,
        .producer_id = record->producer_id,
        .arena = arena,
    };
    if (record->value.data) {
        const enum kl_status status =
            decode_value(type->value, record->value, arena, &decoded.value, error);
        if (status != KL_OK) {
            return status;
        }
    }
    type->replay(&decoded);
    return KL_OK;
}

enum kl_status kl_group_replay(void *state, const struct kl_coordinator_record *record,
                               struct kl_error *error)
{
    max_align_t first_block[32];
    struct kl_arena arena;
    kl_arena_init(&arena, first_block, sizeof(first_block));
    const enum kl_status status = replay_in(&arena, state, record, error);
    kl_arena_fini(&arena);
    return status;
}
