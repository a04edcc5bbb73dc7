/* The fixture of the remote area's tests. */
#include "fixture.h"

#include "klamm/metrics/metrics.h"

/* Near the smallest size that can wrap a key, since larger ones are slow to generate. */
#define KEY_BITS 1536

const char *fixture_path(struct fixture *fixture, const char *name)
{
    if (!fixture->directory) {
        fixture->directory = kl_arena_str(&fixture->arena, kl_str_from(unit_scratch_dir())).data;
    }
    return kl_arena_format(&fixture->arena, "%s/%s", fixture->directory, name).data;
}

void fixture_add_key_pair(struct fixture *fixture, const char *id, unsigned bits)
{
    sample_key_pair(fixture_path(fixture, "."), id, bits, &fixture->key_settings);
}

static void close_storage(struct fixture *fixture)
{
    kl_remote_storage_free(fixture->storage);
    kl_objectstore_close(fixture->store);
    fixture->storage = NULL;
    fixture->store = NULL;
}

enum kl_status fixture_try_open(struct fixture *fixture, const char *settings)
{
    close_storage(fixture);
    if (fixture->key_settings.size == 0 && strstr(settings, "pairs=one")) {
        fixture_add_key_pair(fixture, "one", KEY_BITS);
    }
    const char *root = fixture_path(fixture, "store");
    const char *path = fixture_path(fixture, "server.properties");
    ck_assert_ok(kl_dir_create(root, NULL));
    fixture_write_file(path,
                       kl_str_bytes(kl_arena_format(
                           &fixture->arena,
                           "node.id=1\nprocess.roles=broker\nlisteners=PLAINTEXT://127.0.0.1:9092\n"
                           "controller.listener.names=CONTROLLER\n"
                           "controller.quorum.voters=2@127.0.0.1:9093\nlog.dirs=%s\n"
                           "klamm.memory.bytes=8000000000\nremote.log.storage.system.enable=true\n"
                           "remote.log.storage.manager.class.name="
                           "io.aiven.kafka.tieredstorage.RemoteStorageManager\n"
                           "rsm.config.storage.backend.class="
                           "io.aiven.kafka.tieredstorage.storage.filesystem.FileSystemStorage\n"
                           "rsm.config.storage.root=%s\n%.*s%s",
                           fixture_path(fixture, "data"), root,
                           KL_STR_ARG(kl_buf_str(&fixture->key_settings)), settings)));
    struct kl_config *config;
    KL_TRY(kl_config_load(path, NULL, 0, &config, &fixture->error));
    ck_assert_msg(kl_objectstore_open(config, &fixture->store, &fixture->error) == KL_OK, "%s",
                  fixture->error.message);
    const enum kl_status status =
        kl_remote_storage_new(config, fixture->store, &fixture->storage, &fixture->error);
    kl_config_release(config);
    return status;
}

void fixture_open(struct fixture *fixture, const char *settings)
{
    ck_assert_msg(fixture_try_open(fixture, settings) == KL_OK, "%s", fixture->error.message);
}

void fixture_fini(struct fixture *fixture)
{
    close_storage(fixture);
    kl_buf_fini(&fixture->key_settings);
    kl_arena_fini(&fixture->arena);
}

enum kl_status fixture_try_copy(struct fixture *fixture, struct sample *sample,
                                const atomic_bool *is_cancelled)
{
    struct kl_buf custom = { 0 };
    const enum kl_status status =
        sample_copy(sample, fixture->storage, fixture_path(fixture, "local.log"), is_cancelled,
                    &custom, &fixture->error);
    sample->segment.custom_metadata = kl_arena_bytes(&fixture->arena, kl_buf_bytes(&custom));
    kl_buf_fini(&custom);
    return status;
}

void fixture_copy(struct fixture *fixture, struct sample *sample)
{
    ck_assert_msg(fixture_try_copy(fixture, sample, NULL) == KL_OK, "%s", fixture->error.message);
}

const char *fixture_object_path(struct fixture *fixture, const struct sample *sample,
                                enum kl_remote_object object)
{
    struct kl_buf name = { 0 };
    kl_buf_printf(&name, "store/%s", kl_objectstore_key_prefix(fixture->store));
    kl_remote_key_format(&sample->segment, object, &name);
    const char *path = fixture_path(fixture, (const char *)name.data);
    kl_buf_fini(&name);
    return path;
}

struct kl_bytes fixture_read_file(struct fixture *fixture, const char *path)
{
    struct kl_buf contents = { 0 };
    ck_assert_ok(kl_path_read(path, SIZE_MAX / 2, &contents, NULL));
    const struct kl_bytes kept = kl_arena_bytes(&fixture->arena, kl_buf_bytes(&contents));
    kl_buf_fini(&contents);
    return kept;
}

void fixture_write_file(const char *path, struct kl_bytes contents)
{
    struct kl_file file;
    ck_assert_ok(kl_file_open(&file, path, KL_FILE_CREATE, NULL));
    ck_assert_ok(kl_file_write(&file, 0, contents.data, contents.size, NULL));
    ck_assert_ok(kl_file_truncate(&file, (int64_t)contents.size, NULL));
    kl_file_close(&file);
}

enum kl_status fixture_read_from(struct fixture *fixture, const struct sample *sample, size_t batch,
                                 size_t max_bytes, const struct sample *next)
{
    struct kl_remote_read_request read = { .offset = sample->batches.items[batch].last_offset,
                                           .until_offset = INT64_MAX,
                                           .max_bytes = max_bytes,
                                           .at_least_one = true,
                                           .next = next ? &next->segment : NULL };
    size_t position = sample->batches.items[batch].position;
    while (position < sample->log.size) {
        struct kl_read_result result;
        KL_TRY(kl_remote_read(fixture->storage, &sample->segment, &read, &result, &fixture->error));
        const size_t size = result.copy.size;
        ck_assert(size > 0 && size <= sample->log.size - position &&
                  memcmp(result.copy.data, sample->log.data + position, size) == 0);
        position += size;
        ck_assert(result.has_more == (position < sample->log.size));
        read.offset = result.next_offset;
        kl_read_result_fini(&result);
    }
    ck_assert_int_eq(read.offset, sample->segment.end_offset + 1);
    return KL_OK;
}

int64_t fixture_metric(const char *name, const char *cache)
{
    struct kl_buf text = { 0 };
    kl_metrics_scrape(&text);
    kl_buf_append(&text, "", 1);
    char *series = kl_format("\nklamm_tiered_cache_%s{cache=\"%s\"} ", name, cache);
    const char *line = strstr((const char *)text.data, series);
    ck_assert_ptr_nonnull(line);
    const int64_t value = strtoll(line + strlen(series), NULL, 10);
    free(series);
    kl_buf_fini(&text);
    return value;
}
