/* Fuzzes the reading of a remote segment. The pieces are its ".log", ".indexes" and ".rsm-manifest"
 * objects, its custom metadata, and a key to parse. */
#include "fuzz.h"
#include "klamm/log/stored_batch.h"
#include "klamm/objectstore/objectstore.h"
#include "remote/sample.h"

enum {
    CUSTOM_METADATA_PIECE = KL_REMOTE_OBJECT_COUNT,
    KEY_PIECE
};

static const char *const formats[] = {
    "",
    "rsm.config.compression.enabled=true\n",
    "rsm.config.encryption.enabled=true\n",
};

static struct kl_arena target_arena;
static struct kl_objectstore *store;
static struct kl_remote_storage *storages[KL_COUNT_OF(formats)];
static struct sample sample;
static const char *paths[KL_REMOTE_OBJECT_COUNT];

static void start(void)
{
    struct kl_error error;
    struct kl_buf key_settings = { 0 };
    const char *root = fuzz_path(&target_arena, "store");
    FUZZ_MUST(kl_dir_create(root, &error), error);
    sample_key_pair(root, "one", 1536, &key_settings);
    for (size_t i = 0; i < KL_COUNT_OF(formats); i++) {
        /* Nothing is cached, since each input replaces the objects of one segment. */
        const struct kl_str settings = kl_arena_format(
            &target_arena,
            "klamm.tiered.url=file://%s\n%s%.*srsm.config.encryption.key.pairs=one\n"
            "rsm.config.encryption.key.pair.id=one\nrsm.config.chunk.size=1024\n"
            "rsm.config.custom.metadata.fields.include=REMOTE_SIZE,OBJECT_KEY\n"
            "rsm.config.fetch.chunk.cache.size=0\nrsm.config.fetch.indexes.cache.size=0\n"
            "rsm.config.fetch.manifest.cache.size=0\n",
            root, formats[i], KL_STR_ARG(kl_buf_str(&key_settings)));
        struct kl_config *config = kl_config_from_text(settings.data);
        if (!store) {
            FUZZ_MUST(kl_objectstore_open(config, &store, &error), error);
        }
        FUZZ_MUST(kl_remote_storage_new(config, store, &storages[i], &error), error);
        kl_config_release(config);
    }
    kl_buf_fini(&key_settings);

    sample_init(&sample,
                (struct sample_shape){ .start_offset = 10, .batch_count = 8, .value_bytes = 100 });
    sample_add_aborted(&sample, (struct kl_aborted_txn){ 1, 11, 16, 17 });
    sample.segment.id = (struct kl_uuid){ { 1, 2, 3 } };
    for (enum kl_remote_object object = 0; object < KL_REMOTE_OBJECT_COUNT; object++) {
        struct kl_buf path = { 0 };
        kl_buf_printf(&path, "%s/", root);
        kl_remote_key_format(&sample.segment, object, &path);
        paths[object] = kl_arena_str(&target_arena, kl_buf_str(&path)).data;
        kl_buf_fini(&path);
    }
}

static void stop(void)
{
    for (size_t i = 0; i < KL_COUNT_OF(formats); i++) {
        kl_remote_storage_free(storages[i]);
    }
    kl_objectstore_close(store);
    sample_fini(&sample);
    kl_arena_fini(&target_arena);
}

/* Whatever is returned must be whole batches, with good CRCs and ascending offsets. */
static bool read_batches(const struct kl_remote_segment *segment, int64_t offset)
{
    struct kl_error error = { 0 };
    const struct kl_remote_read_request read = {
        .offset = offset, .until_offset = INT64_MAX, .max_bytes = KL_MIB, .at_least_one = true
    };
    struct kl_read_result result;
    const bool is_read =
        fuzz_is_ok(kl_remote_read(storages[0], segment, &read, &result, &error), &error);
    for (struct kl_bytes rest = kl_buf_bytes(&result.copy); rest.size > 0;) {
        struct kl_stored_batch parsed;
        const enum kl_status status = kl_stored_batch_parse(rest, &parsed);
        const size_t size = parsed.header.size_bytes;
        KL_ASSERT(status == KL_OK && size <= rest.size);
        KL_ASSERT(kl_stored_batch_checksum_matches(&parsed, rest.data));
        KL_ASSERT(kl_stored_batch_last_offset(&parsed) >= offset);
        offset = kl_stored_batch_last_offset(&parsed) + 1;
        rest = (struct kl_bytes){ rest.data + size, rest.size - size };
    }
    KL_ASSERT(result.next_offset == offset);
    kl_read_result_fini(&result);
    return is_read && !result.has_more;
}

static bool search(const struct kl_remote_segment *segment)
{
    struct kl_error error = { 0 };
    struct kl_timed_offset found;
    const int64_t timestamp = sample_timestamp(20);
    const bool is_searched = fuzz_is_ok(
        kl_remote_find_time(storages[0], segment, timestamp, 12, &found, &error), &error);
    KL_ASSERT(!is_searched || found.offset < 0 ||
              (found.offset >= 12 && found.timestamp >= timestamp));

    error = (struct kl_error){ 0 };
    struct kl_read_result result = { 0 };
    bool is_complete;
    const bool is_listed = fuzz_is_ok(
        kl_remote_collect_aborted(storages[0], segment, 12, 20, &result, &is_complete, &error),
        &error);
    KL_EACH(aborted, result.aborted) {
        KL_ASSERT(aborted->first_offset < 20 && aborted->last_offset >= 12);
    }
    kl_read_result_fini(&result);
    return is_searched && is_listed;
}

static bool run(const struct fuzz_input *input)
{
    fuzz_fix_batch_checksums(input->items[KL_REMOTE_LOG]);
    for (enum kl_remote_object object = 0; object < KL_REMOTE_OBJECT_COUNT; object++) {
        fuzz_write_file(paths[object], fuzz_piece(input, object));
    }
    struct kl_remote_segment segment;
    enum kl_remote_object object;
    bool is_accepted =
        kl_remote_key_parse(kl_bytes_str(fuzz_piece(input, KEY_PIECE)), &segment, &object);

    /* Without its size, the segment is not compared with the manifest, which may then vary more. */
    segment = sample.segment;
    segment.size_bytes = 0;
    segment.custom_metadata = fuzz_piece(input, CUSTOM_METADATA_PIECE);
    is_accepted &= read_batches(&segment, 19);
    is_accepted &= read_batches(&segment, 10);
    is_accepted &= search(&segment);
    struct kl_error error = { 0 };
    return fuzz_is_ok(kl_remote_describe_segment(storages[0], &segment, input->arena, &error),
                      &error) &&
           is_accepted;
}

static void seed(struct kl_rng *rng, struct kl_arena *arena)
{
    (void)rng;
    for (size_t i = 0; i < KL_COUNT_OF(formats); i++) {
        struct kl_error error;
        struct kl_buf custom = { 0 };
        FUZZ_MUST(
            sample_copy(&sample, storages[i], fuzz_path(arena, "local.log"), NULL, &custom, &error),
            error);
        for (enum kl_remote_object object = 0; object < KL_REMOTE_OBJECT_COUNT; object++) {
            FUZZ_MUST(kl_path_read(paths[object], KL_MIB, fuzz_seed_piece(), &error), error);
        }
        kl_buf_append(fuzz_seed_piece(), custom.data, custom.size);
        kl_remote_key_format(&sample.segment, KL_REMOTE_LOG, fuzz_seed_piece());
        fuzz_seed_end();
        kl_buf_fini(&custom);
    }
}

const struct fuzz_target fuzz_remote = { "remote", seed, run, start, stop };
