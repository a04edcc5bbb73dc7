/* Sorts the records of an image into the plain and the secret ones, and replays both. */
#include "format/metadata.h"

#include "klamm/config/dynamic.h"
#include "klamm/metadata/builder.h"
#include "klamm/metadata/records.h"

void *kl_metadata_record_as(struct kl_bytes record, const struct kl_schema *schema,
                            struct kl_arena *arena)
{
    struct kl_decoder decoder = { .rest = record, .arena = arena };
    uint32_t frame_version;
    uint32_t type;
    uint32_t version;
    if (!kl_decode_uvarint(&decoder, &frame_version) || !kl_decode_uvarint(&decoder, &type) ||
        !kl_decode_uvarint(&decoder, &version) || type != (uint32_t)schema->key) {
        return NULL;
    }
    void *message = kl_message_new(schema, arena);
    return kl_decode(&decoder, schema, (int32_t)version, message) ? message : NULL;
}

struct image_writer {
    struct kl_archive_writer *archive;
    const struct kl_image *image;
    struct kl_backup_cipher *cipher;
};

/* If one of a broker's own settings is secret, all of them count as secret, because a key store
 * that is restored without its password would keep the broker from starting. */
static bool is_secret_setting(const struct kl_image *image, const struct kl_config_record *setting)
{
    if (setting->resource_type != KL_IMAGE_BROKER_CONFIG) {
        return false;
    }
    if (setting->resource_name.size == 0) {
        return kl_config_key_is_sensitive(setting->name);
    }
    const struct kl_config_image *config =
        kl_image_config(image, KL_IMAGE_BROKER_CONFIG, setting->resource_name);
    KL_TREE_EACH(struct kl_config_entry_image, entry, &config->entries) {
        if (kl_config_key_is_sensitive(entry->name)) {
            return true;
        }
    }
    return false;
}

/* Null unless the record is a secret. */
static struct kl_str describe_secret(const struct kl_image *image, struct kl_bytes record,
                                     struct kl_arena *arena)
{
    const struct kl_user_scram_credential_record *user =
        kl_metadata_record_as(record, &kl_user_scram_credential_record_schema, arena);
    const struct kl_delegation_token_record *token =
        kl_metadata_record_as(record, &kl_delegation_token_record_schema, arena);
    const struct kl_config_record *setting =
        kl_metadata_record_as(record, &kl_config_record_schema, arena);
    if (user) {
        return kl_arena_format(arena, "the SCRAM-SHA-%s password of the user %.*s",
                               user->mechanism == 1 ? "256" : "512", KL_STR_ARG(user->name));
    }
    if (token) {
        return kl_arena_format(arena, "a delegation token of %.*s", KL_STR_ARG(token->owner));
    }
    if (setting && is_secret_setting(image, setting)) {
        return kl_arena_format(arena, "the setting %.*s of %s%.*s", KL_STR_ARG(setting->name),
                               setting->resource_name.size > 0 ? "broker " : "the cluster",
                               KL_STR_ARG(setting->resource_name));
    }
    return KL_STR_NULL;
}

static enum kl_status write_record(void *arg, struct kl_bytes record)
{
    const struct image_writer *writer = arg;
    struct kl_arena scratch = { 0 };
    struct kl_backup_secret secret = {
        .description = describe_secret(writer->image, record, &scratch),
    };
    if (secret.description.data) {
        kl_backup_encrypt(writer->cipher, record, &scratch, &secret);
        kl_archive_add(writer->archive, &kl_backup_secret_schema, &secret);
    } else if (!kl_metadata_record_as(record, &kl_register_broker_record_schema, &scratch) &&
               !kl_metadata_record_as(record, &kl_register_controller_record_schema, &scratch)) {
        kl_archive_add(writer->archive, &kl_backup_metadata_schema,
                       &(struct kl_backup_metadata){ record });
    }
    kl_arena_fini(&scratch);
    return KL_OK;
}

enum kl_status kl_backup_write_image(struct kl_archive_writer *writer, const struct kl_image *image,
                                     struct kl_backup_cipher *cipher, struct kl_error *error)
{
    const enum kl_status status =
        kl_image_write(image, write_record, &(struct image_writer){ writer, image, cipher });
    return status == KL_OK ? KL_OK : kl_fail(error, status, "cannot encode the metadata");
}

bool kl_backup_images_match(const struct kl_image *a, const struct kl_image *b)
{
    return a->next_producer_id == b->next_producer_id && kl_tree_same(&a->features, &b->features) &&
           kl_tree_same(&a->topics, &b->topics) && kl_tree_same(&a->configs, &b->configs) &&
           kl_tree_same(&a->quotas, &b->quotas) && kl_tree_same(&a->acls, &b->acls) &&
           kl_tree_same(&a->scram_credentials, &b->scram_credentials) &&
           kl_tree_same(&a->delegation_tokens, &b->delegation_tokens);
}

struct image_reader {
    const struct kl_image_reading *options;
    struct kl_image_builder *builder;
};

static enum kl_status read_secret(const struct image_reader *reader,
                                  const struct kl_backup_secret *secret, struct kl_error *error)
{
    const struct kl_image_reading *options = reader->options;
    if (secret->ciphertext.size == 0 || options->skips_secrets) {
        if (options->on_missing_secret) {
            options->on_missing_secret(options->arg, secret->description);
        }
        return KL_OK;
    }
    if (!options->cipher->passphrase) {
        return kl_fail(error, KL_DENIED,
                       "it has encrypted secrets, and klamm.backup.key is not set");
    }
    struct kl_arena scratch = { 0 };
    struct kl_bytes record;
    enum kl_status status = kl_backup_decrypt(options->cipher, secret, &scratch, &record, error);
    if (status == KL_OK) {
        status = kl_image_builder_apply(reader->builder, record, error);
    }
    kl_arena_fini(&scratch);
    return status;
}

static enum kl_status read_message(void *arg, const struct kl_schema *schema, const void *message,
                                   struct kl_error *error)
{
    const struct image_reader *reader = arg;
    if (schema == &kl_backup_metadata_schema) {
        return kl_image_builder_apply(reader->builder,
                                      ((const struct kl_backup_metadata *)message)->record, error);
    }
    return schema == &kl_backup_secret_schema ? read_secret(reader, message, error) : KL_OK;
}

enum kl_status kl_backup_read_image(struct kl_bytes archive, const struct kl_image_reading *reading,
                                    const struct kl_image **image, struct kl_error *error)
{
    struct image_reader reader = { reading, kl_image_builder_new(NULL) };
    const enum kl_status status = kl_archive_read(archive, read_message, &reader, error);
    if (status == KL_OK) {
        *image = kl_image_builder_draft(reader.builder);
    }
    kl_image_builder_free(reader.builder);
    return status;
}
