/* Fuzzes the loading of the metadata log and its snapshots. A piece is 'r' and one record, 'l' and
 * batches of the log, or 's' and a snapshot to restart from. */
#include "fuzz.h"
#include "klamm/base/vec.h"
#include "klamm/config/config.h"
#include "klamm/config/topic.h"
#include "klamm/metadata/admission.h"
#include "klamm/metadata/builder.h"
#include "klamm/metadata/loader.h"
#include "klamm/metadata/properties.h"
#include "klamm/metadata/records.h"
#include "klamm/metadata/snapshot.h"
#include "klamm/security/authorizer.h"
#include "message_generator.h"
#include "topics.h"

static struct kl_config *config;
static struct kl_authorizer *authorizer;

static void start(void)
{
    config = kl_config_from_text(
        "authorizer.class.name=org.apache.kafka.metadata.authorizer.StandardAuthorizer");
    authorizer = kl_authorizer_new(config);
}

static bool is_metadata_record(const struct kl_schema *schema)
{
    return schema->key >= 0 && kl_str_ends_with(kl_str_from(schema->name), KL_STR("Record"));
}

static bool locate(struct kl_bytes piece, struct kl_rng *rng,
                   struct fuzz_message_location *location)
{
    (void)rng;
    for (const struct kl_schema *const *schema = kl_schemas; piece.size >= 4 && *schema; schema++) {
        if (piece.data[0] == 'r' && (*schema)->key == piece.data[2] &&
            is_metadata_record(*schema)) {
            *location = (struct fuzz_message_location){ *schema, piece.data[3], 4 };
            return true;
        }
    }
    return false;
}

static enum kl_status append_record(void *out, struct kl_bytes record)
{
    kl_buf_append(out, record.data, record.size);
    return KL_OK;
}

static struct kl_buf contents_of_draft(const struct kl_image_builder *builder)
{
    struct kl_buf contents = { 0 };
    const struct kl_image *draft = kl_image_builder_draft(builder);
    const enum kl_status status = kl_image_write(draft, append_record, &contents);
    KL_ASSERT(status == KL_OK);
    kl_image_release(draft);
    return contents;
}

/* A rejected record stops a loader permanently, so each record is first tried on a separate
 * builder. A rejected record must leave the image unchanged. */
static bool would_apply(const struct kl_loader *loader, struct kl_bytes record)
{
    struct kl_image_builder *builder = kl_image_builder_new(kl_loader_image(loader));
    struct kl_error error = { 0 };
    const bool applies = fuzz_is_ok(kl_image_builder_apply(builder, record, &error), &error);
    if (!applies) {
        struct kl_buf before = { 0 };
        struct kl_buf after = contents_of_draft(builder);
        const enum kl_status status =
            kl_image_write(kl_loader_image(loader), append_record, &before);
        KL_ASSERT(status == KL_OK && kl_bytes_equal(kl_buf_bytes(&before), kl_buf_bytes(&after)));
        kl_buf_fini(&before);
        kl_buf_fini(&after);
    }
    kl_image_builder_free(builder);
    return applies;
}

static bool apply_batches(struct kl_loader *loader, struct kl_bytes batches)
{
    struct kl_error error = { 0 };
    return fuzz_is_ok(kl_loader_apply(loader, &batches, INT64_MAX, &error), &error);
}

static bool apply_record(struct kl_loader *loader, struct kl_bytes record)
{
    const struct kl_position position = kl_loader_position(loader);
    const bool is_in_transaction = kl_loader_image(loader)->offset != position.offset - 1;
    if (!is_in_transaction && !would_apply(loader, record)) {
        return true;
    }
    struct kl_buf batch = { 0 };
    kl_metadata_write_batch(&batch, position, 1000, &record, 1);
    const bool is_applied = apply_batches(loader, kl_buf_bytes(&batch));
    kl_buf_fini(&batch);
    return is_applied;
}

static bool apply_piece(struct kl_loader **loader, struct kl_bytes piece)
{
    const uint8_t kind = fuzz_take_byte(&piece);
    if (kind == 'r') {
        return apply_record(*loader, piece);
    }
    fuzz_fix_batch_checksums(piece);
    if (kind == 'l') {
        return apply_batches(*loader, piece);
    }
    struct kl_error error = { 0 };
    kl_loader_free(*loader);
    *loader = NULL;
    return fuzz_is_ok(kl_loader_from_snapshot(piece, (struct kl_position){ 9, 1 }, loader, &error),
                      &error);
}

static struct kl_buf snapshot_of(const struct kl_loader *loader)
{
    struct kl_buf snapshot = { 0 };
    struct kl_capture capture = kl_loader_capture(loader);
    kl_metadata_write_snapshot(&snapshot, &capture);
    kl_capture_fini(&capture);
    return snapshot;
}

/* A node must be able to restart from its own snapshot of any metadata that it accepted. */
static void check_snapshot(const struct kl_loader *loader)
{
    const struct kl_image *image = kl_loader_image(loader);
    struct kl_buf first = snapshot_of(loader);
    struct kl_loader *restarted = NULL;
    struct kl_error error;
    const struct kl_position id = { image->offset + 1, image->epoch };
    FUZZ_MUST(kl_loader_from_snapshot(kl_buf_bytes(&first), id, &restarted, &error), error);
    struct kl_buf second = snapshot_of(restarted);
    KL_ASSERT(kl_bytes_equal(kl_buf_bytes(&first), kl_buf_bytes(&second)));
    KL_ASSERT(memcmp(&image->partition_counts, &kl_loader_image(restarted)->partition_counts,
                     sizeof(image->partition_counts)) == 0);
    kl_buf_fini(&first);
    kl_buf_fini(&second);
    kl_loader_free(restarted);
}

/* Reads the image as a broker does. */
static void use(const struct kl_image *image, struct kl_arena *arena)
{
    size_t partition_count = 0;
    KL_TREE_EACH(struct kl_topic_image, topic, &image->topics) {
        KL_TREE_EACH(struct kl_partition_image, partition, &topic->partitions) {
            KL_ASSERT(partition == kl_topic_image_partition(topic, partition->index));
            KL_ASSERT(partition->directories.count == partition->replicas.count);
            partition_count++;
        }
    }
    KL_ASSERT(partition_count == image->partition_counts.total);
    KL_ASSERT(image->topics.count == image->topics_by_id.count);
    KL_ASSERT(image->acls.count == image->acls_by_id.count);

    KL_TREE_EACH(struct kl_config_image, stored, &image->configs) {
        const struct kl_properties properties = kl_config_image_properties(stored, arena);
        KL_ASSERT(kl_topic_config_resolve(config, properties).segment_bytes > 0);
    }
    const struct kl_acl_action access = { { KL_STR("User"), KL_STR("ann") },
                                          KL_STR("127.0.0.1"),
                                          KL_ACL_READ,
                                          KL_RESOURCE_TOPIC,
                                          KL_STR("a") };
    KL_ASSERT(kl_authorizer_authorize(authorizer, image, &access) != KL_ALLOWED ||
              image->acls.count > 0);
    struct kl_error error = { 0 };
    fuzz_is_ok(kl_admission_check(image, config, NULL, 0, &error), &error);
}

static bool run(const struct fuzz_input *input)
{
    struct kl_loader *loader = kl_loader_new();
    bool is_valid = true;
    for (size_t i = 0; is_valid && i < input->count; i++) {
        is_valid = apply_piece(&loader, input->items[i]);
    }
    const bool has_metadata = is_valid && kl_loader_image(loader)->metadata_version > 0;
    if (has_metadata) {
        check_snapshot(loader);
        use(kl_loader_image(loader), input->arena);
    }
    kl_loader_free(loader);
    return has_metadata;
}

static void seed_files(struct kl_bytes_array records)
{
    static const int32_t voters[] = { 1, 2, 3 };
    struct kl_buf *out = fuzz_seed_piece();
    kl_buf_printf(out, "l");
    kl_metadata_write_leader_change(out, (struct kl_position){ 0, 1 }, 1000, 1,
                                    (struct kl_broker_ids){ voters, KL_COUNT_OF(voters) });
    kl_metadata_write_batch(out, (struct kl_position){ 1, 1 }, 1000, records.items, records.count);
    fuzz_seed_end();

    struct kl_capture capture = { .image = fuzz_topic_image(), .image_end = { 9, 1 } };
    kl_buf_append_str(&capture.kraft_version, KL_STR("\0\0\0\1\0"));
    kl_buf_append_str(&capture.voters, KL_STR("\0\0\1\0"));
    out = fuzz_seed_piece();
    kl_buf_printf(out, "s");
    kl_metadata_write_snapshot(out, &capture);
    fuzz_seed_end();
    kl_capture_fini(&capture);
}

static void seed_record(const struct kl_schema *schema, struct fuzz_generator generator)
{
    struct kl_buf *out = fuzz_seed_piece();
    kl_buf_printf(out, "r\1%c%c", schema->key, generator.version);
    kl_encode_buf(out, schema, generator.version, fuzz_new_message(&generator, schema));
}

static void seed(struct kl_rng *rng, struct kl_arena *arena)
{
    const struct kl_bytes_array records = fuzz_topic_records(arena);
    seed_files(records);
    for (const struct kl_schema *const *each = kl_schemas; *each; each++) {
        for (int16_t v = 0; is_metadata_record(*each) && v <= (*each)->versions.max; v++) {
            for (size_t i = 0; i < 3; i++) {
                struct kl_buf *out = fuzz_seed_piece();
                kl_buf_printf(out, "r");
                kl_buf_append(out, records.items[i].data, records.items[i].size);
            }
            seed_record(&kl_register_broker_record_schema,
                        (struct fuzz_generator){ rng, arena, 3 });
            seed_record(*each, (struct fuzz_generator){ rng, arena, v });
            fuzz_seed_end();
        }
    }
}

const struct fuzz_target fuzz_metadata = { "metadata", seed, run, start, .locate = locate };
