/* Fuzzes the reader of a backup's archive. The first piece is an archive, and each further piece is
 * a metadata record, which is put into an archive first. */
#include "format/metadata.h"
#include "fuzz.h"
#include "klamm/metadata/features.h"
#include "klamm/metadata/records.h"

static const struct kl_backup_header header = { .cluster_id = { "id", 2 }, .time_ms = 1 };

/* An image that can be read must survive being saved and read again. */
static bool read_image(struct kl_bytes archive, struct kl_arena *arena)
{
    struct kl_backup_cipher cipher = { 0 };
    const struct kl_image_reading reading = { .cipher = &cipher, .skips_secrets = true };
    struct kl_backup_header found;
    struct kl_error error = { 0 };
    const struct kl_image *image = NULL;
    if (!fuzz_is_ok(kl_archive_check(archive, arena, &found, &error), &error) ||
        !fuzz_is_ok(kl_backup_read_image(archive, &reading, &image, &error), &error)) {
        return false;
    }
    struct kl_archive_writer writer;
    const struct kl_image *copy = NULL;
    kl_archive_writer_init(&writer, &header);
    FUZZ_MUST(kl_backup_write_image(&writer, image, &cipher, &error), error);
    FUZZ_MUST(kl_archive_writer_finish(&writer, &error), error);
    FUZZ_MUST(kl_backup_read_image(kl_buf_bytes(&writer.bytes), &reading, &copy, &error), error);
    KL_ASSERT(copy->topics.count == image->topics.count && copy->acls.count == image->acls.count);
    KL_ASSERT(copy->scram_credentials.count == 0 && copy->delegation_tokens.count == 0);
    kl_buf_fini(&writer.bytes);
    kl_image_release(copy);
    kl_image_release(image);
    return true;
}

static void pack(const struct kl_bytes *records, size_t count, struct kl_buf *out)
{
    struct kl_archive_writer writer;
    struct kl_error error;
    kl_archive_writer_init(&writer, &header);
    for (size_t i = 0; i < count; i++) {
        kl_archive_add(&writer, &kl_backup_metadata_schema,
                       &(struct kl_backup_metadata){ records[i] });
    }
    FUZZ_MUST(kl_archive_writer_finish(&writer, &error), error);
    kl_buf_append(out, writer.bytes.data, writer.bytes.size);
    kl_buf_fini(&writer.bytes);
}

static bool run(const struct fuzz_input *input)
{
    fuzz_fix_batch_checksums(input->items[0]);
    const bool is_read = read_image(input->items[0], input->arena);
    struct kl_buf packed = { 0 };
    pack(input->items + 1, input->count - 1, &packed);
    const bool is_replayed = read_image(kl_buf_bytes(&packed), input->arena);
    kl_buf_fini(&packed);
    return is_read && is_replayed;
}

static void seed_record(const struct kl_schema *schema, const void *record)
{
    const bool is_encoded =
        kl_metadata_record_encode(fuzz_seed_piece(), schema, KL_METADATA_DIRECTORIES, record);
    KL_ASSERT(is_encoded);
}

static void seed(struct kl_rng *rng, struct kl_arena *arena)
{
    (void)rng;
    (void)arena;
    pack(NULL, 0, fuzz_seed_piece());
    seed_record(&kl_feature_level_record_schema,
                &(struct kl_feature_level_record){ KL_FEATURE_METADATA, KL_METADATA_DIRECTORIES });
    seed_record(&kl_topic_record_schema, &(struct kl_topic_record){ KL_STR("t"), { { 7 } } });
    seed_record(&kl_config_record_schema,
                &(struct kl_config_record){ KL_IMAGE_BROKER_CONFIG, KL_STR("1"),
                                            KL_STR("ssl.key.password"), KL_STR("p") });
    seed_record(&kl_user_scram_credential_record_schema,
                &(struct kl_user_scram_credential_record){ .name = KL_STR("ann"), .mechanism = 1 });
    fuzz_seed_end();
}

const struct fuzz_target fuzz_backups = { "backups", seed, run };
