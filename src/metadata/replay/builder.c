/* Decodes metadata records and dispatches each to the function that applies its type. Records in a
 * metadata transaction are not published until the transaction ends (KIP-868). */
#include "klamm/metadata/builder.h"

#include "image/entries.h"
#include "image/voters.h"
#include "replay/internal.h"

struct kl_image_builder {
    struct kl_image *working;
    const struct kl_image *published;
    /* The image to roll back to. NULL unless a transaction is open. */
    struct kl_image *before_transaction;
};

static enum kl_status apply_nothing(const struct kl_replay_context *context, const void *message)
{
    (void)context;
    (void)message;
    return KL_OK;
}

static enum kl_status begin_transaction(struct kl_image_builder *builder, struct kl_error *error)
{
    if (builder->before_transaction) {
        return kl_fail(error, KL_INVALID, "a transaction is already open");
    }
    builder->before_transaction = kl_image_clone(builder->working);
    return KL_OK;
}

static enum kl_status end_transaction(struct kl_image_builder *builder, struct kl_error *error)
{
    if (!builder->before_transaction) {
        return kl_fail(error, KL_INVALID, "no transaction is open");
    }
    kl_image_release(builder->before_transaction);
    builder->before_transaction = NULL;
    return KL_OK;
}

static enum kl_status abort_transaction(struct kl_image_builder *builder, struct kl_error *error)
{
    if (builder->before_transaction) {
        struct kl_image *discarded = builder->working;
        builder->working = builder->before_transaction;
        builder->before_transaction = discarded;
    }
    return end_transaction(builder, error);
}

/* Each record type sets exactly one of the two functions. */
static const struct record_type {
    const struct kl_schema *schema;
    kl_apply_fn *apply;
    enum kl_status (*apply_transaction_marker)(struct kl_image_builder *builder,
                                               struct kl_error *error);
} record_types[] = {
    { &kl_partition_change_record_schema, .apply = kl_apply_partition_change },
    { &kl_partition_record_schema, .apply = kl_apply_partition },
    { &kl_noop_record_schema, .apply = apply_nothing },
    { &kl_topic_record_schema, .apply = kl_apply_topic },
    { &kl_remove_topic_record_schema, .apply = kl_apply_remove_topic },
    { &kl_clear_elr_record_schema, .apply = kl_apply_clear_elr },
    { &kl_config_record_schema, .apply = kl_apply_config },
    { &kl_client_quota_record_schema, .apply = kl_apply_client_quota },
    { &kl_register_broker_record_schema, .apply = kl_apply_register_broker },
    { &kl_unregister_broker_record_schema, .apply = kl_apply_unregister_broker },
    { &kl_broker_registration_change_record_schema, .apply = kl_apply_broker_change },
    { &kl_fence_broker_record_schema, .apply = kl_apply_fence_broker },
    { &kl_unfence_broker_record_schema, .apply = kl_apply_unfence_broker },
    { &kl_register_controller_record_schema, .apply = kl_apply_register_controller },
    { &kl_unregister_controller_record_schema, .apply = kl_apply_unregister_controller },
    { &kl_feature_level_record_schema, .apply = kl_apply_feature_level },
    { &kl_producer_ids_record_schema, .apply = kl_apply_producer_ids },
    { &kl_access_control_entry_record_schema, .apply = kl_apply_acl },
    { &kl_remove_access_control_entry_record_schema, .apply = kl_apply_remove_acl },
    { &kl_user_scram_credential_record_schema, .apply = kl_apply_scram },
    { &kl_remove_user_scram_credential_record_schema, .apply = kl_apply_remove_scram },
    { &kl_delegation_token_record_schema, .apply = kl_apply_token },
    { &kl_remove_delegation_token_record_schema, .apply = kl_apply_remove_token },
    /* Kafka 4 also ignores this record. */
    { &kl_zk_migration_state_record_schema, .apply = apply_nothing },
    { &kl_begin_transaction_record_schema, .apply_transaction_marker = begin_transaction },
    { &kl_end_transaction_record_schema, .apply_transaction_marker = end_transaction },
    { &kl_abort_transaction_record_schema, .apply_transaction_marker = abort_transaction },
};

static const struct record_type *find_type(uint32_t key, uint32_t version)
{
    for (size_t i = 0; i < KL_COUNT_OF(record_types); i++) {
        const struct kl_schema *schema = record_types[i].schema;
        if ((uint32_t)schema->key == key && version <= (uint32_t)schema->versions.max) {
            return &record_types[i];
        }
    }
    return NULL;
}

static enum kl_status decode_and_apply(struct kl_image_builder *builder,
                                       const struct kl_replay_context *context)
{
    struct kl_decoder decoder = { .rest = context->encoded, .arena = context->scratch };
    uint32_t frame_version;
    uint32_t key;
    uint32_t version;
    if (!kl_decode_uvarint(&decoder, &frame_version) || !kl_decode_uvarint(&decoder, &key) ||
        !kl_decode_uvarint(&decoder, &version)) {
        return kl_fail(context->error, KL_CORRUPT, "a metadata record ends inside its frame");
    }
    if (frame_version != KL_METADATA_FRAME_VERSION) {
        return kl_fail(context->error, KL_UNSUPPORTED, "metadata frame version %u is unknown",
                       frame_version);
    }
    const struct record_type *type = find_type(key, version);
    if (!type) {
        return kl_fail(context->error, KL_UNSUPPORTED,
                       "metadata record type %u, version %u, is unknown", key, version);
    }
    void *message = kl_arena_alloc(context->scratch, type->schema->size);
    if (!kl_decode(&decoder, type->schema, (int32_t)version, message)) {
        return kl_fail(context->error, KL_CORRUPT, "%s", decoder.error);
    }
    if (decoder.rest.size > 0) {
        return kl_fail(context->error, KL_CORRUPT, "%s: %zu bytes follow its end",
                       type->schema->name, decoder.rest.size);
    }
    const enum kl_status status = type->apply
                                      ? type->apply(context, message)
                                      : type->apply_transaction_marker(builder, context->error);
    if (status != KL_OK) {
        kl_error_prefix(context->error, "%s", type->schema->name);
    }
    return status;
}

enum kl_status kl_image_builder_apply(struct kl_image_builder *builder, struct kl_bytes record,
                                      struct kl_error *error)
{
    max_align_t first_block[64];
    struct kl_arena scratch;
    kl_arena_init(&scratch, first_block, sizeof(first_block));
    const struct kl_replay_context context = {
        .image = builder->working, .encoded = record, .scratch = &scratch, .error = error
    };
    const enum kl_status status = decode_and_apply(builder, &context);
    kl_arena_fini(&scratch);
    return status;
}

struct kl_image_builder *kl_image_builder_new(const struct kl_image *base)
{
    struct kl_image_builder *builder = KL_NEW(struct kl_image_builder);
    builder->published = base ? kl_image_retain(base) : kl_image_new_empty();
    builder->working = kl_image_clone(builder->published);
    return builder;
}

void kl_image_builder_free(struct kl_image_builder *builder)
{
    if (builder) {
        kl_image_release(builder->working);
        kl_image_release(builder->published);
        kl_image_release(builder->before_transaction);
        free(builder);
    }
}

void kl_image_builder_set_voters(struct kl_image_builder *builder,
                                 const struct kl_voters_record *record)
{
    kl_voters_image_release(builder->working->voters);
    builder->working->voters = kl_voters_image_new(record);
    if (builder->before_transaction) {
        kl_voters_image_release(builder->before_transaction->voters);
        builder->before_transaction->voters = kl_voters_image_retain(builder->working->voters);
    }
}

void kl_image_builder_end_batch(struct kl_image_builder *builder, int64_t last_offset,
                                int32_t epoch, int64_t timestamp_ms)
{
    if (builder->before_transaction) {
        return;
    }
    builder->working->offset = last_offset;
    builder->working->epoch = epoch;
    builder->working->timestamp_ms = timestamp_ms;
    kl_image_release(builder->published);
    builder->published = kl_image_clone(builder->working);
}

const struct kl_image *kl_image_builder_image(const struct kl_image_builder *builder)
{
    return builder->published;
}

const struct kl_image *kl_image_builder_draft(const struct kl_image_builder *builder)
{
    return kl_image_clone(builder->working);
}

size_t kl_image_builder_stored_bytes(const struct kl_image_builder *builder)
{
    return builder->working->stored_bytes;
}

bool kl_image_builder_in_transaction(const struct kl_image_builder *builder)
{
    return builder->before_transaction != NULL;
}
