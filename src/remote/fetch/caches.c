/* Creates the three caches from the settings, and runs their expiry. */
#include "fetch/caches_internal.h"
#include "klamm/base/clock.h"

#define EXPIRY_INTERVAL_MS 1000

/* Each block is a mapping, and this is half of those that Linux allows a process by default. */
#define MAX_BLOCKS 32768

#define DISK_CACHE_CLASS "io.aiven.kafka.tieredstorage.fetch.cache.DiskChunkCache"

static const struct {
    enum kl_setting size;
    enum kl_setting retention;
    enum kl_setting timeout;
    size_t max_prefetches;
} kinds[KL_CACHE_KIND_COUNT] = {
    [KL_CACHE_MANIFESTS] = { KL_SET_RSM_MANIFEST_CACHE_SIZE, KL_SET_RSM_MANIFEST_CACHE_RETENTION_MS,
                             KL_SET_RSM_MANIFEST_CACHE_TIMEOUT_MS, .max_prefetches = 16 },
    [KL_CACHE_INDEXES] = { KL_SET_RSM_INDEX_CACHE_SIZE, KL_SET_RSM_INDEX_CACHE_RETENTION_MS,
                           KL_SET_RSM_INDEX_CACHE_TIMEOUT_MS, .max_prefetches = 0 },
    [KL_CACHE_BLOCKS] = { KL_SET_RSM_CHUNK_CACHE_SIZE, KL_SET_RSM_CHUNK_CACHE_RETENTION_MS,
                          KL_SET_RSM_CHUNK_CACHE_TIMEOUT_MS, .max_prefetches = 48 },
};

/* -1 means no limit. The result leaves room to add weights without overflow. */
static int64_t limit_of(const struct kl_config *config, enum kl_setting id)
{
    const int64_t limit = kl_config_long(config, id);
    return limit < 0 ? INT64_MAX / 2 : KL_MIN(limit, INT64_MAX / 2);
}

static void on_expiry_due(struct kl_timer *timer)
{
    struct kl_remote_caches *caches = KL_CONTAINER_OF(timer, struct kl_remote_caches, expiry_timer);
    for (size_t kind = 0; kind < KL_CACHE_KIND_COUNT; kind++) {
        kl_cache_expire(caches->of[kind], kl_monotonic_ms());
    }
    kl_block_memory_shrink(caches->block_memory);
    kl_timer_start(timer, EXPIRY_INTERVAL_MS);
}

static void start_expiry(void *timer)
{
    kl_timer_start(timer, EXPIRY_INTERVAL_MS);
}

static void stop_expiry(void *timer)
{
    kl_timer_stop(timer);
}

static enum kl_status find_cache_directory(const struct kl_config *config, const char **directory,
                                           struct kl_error *error)
{
    const bool is_on_disk = kl_str_is(
        kl_str_from(kl_config_text(config, KL_SET_RSM_CHUNK_CACHE_CLASS)), DISK_CACHE_CLASS);
    *directory = is_on_disk ? kl_config_text(config, KL_SET_RSM_CHUNK_CACHE_PATH) : NULL;
    if (is_on_disk && kl_str_from(*directory).size == 0) {
        return kl_fail(error, KL_INVALID,
                       "rsm.config.fetch.chunk.cache.path must be set for DiskChunkCache");
    }
    return KL_OK;
}

enum kl_status kl_remote_caches_new(const struct kl_config *config, struct kl_objectstore *store,
                                    const struct kl_keyring *keyring,
                                    struct kl_remote_caches **caches, struct kl_error *error)
{
    const int64_t chunk_cache_bytes = limit_of(config, KL_SET_RSM_CHUNK_CACHE_SIZE);
    const int64_t spare_bytes = KL_MIN(chunk_cache_bytes / 8, (int64_t)(32 * KL_MIB));
    const char *directory;
    struct kl_block_memory *block_memory;
    KL_TRY(find_cache_directory(config, &directory, error));
    KL_TRY(kl_block_memory_new(directory, (size_t)spare_bytes, &block_memory, error));

    struct kl_remote_caches *created = KL_NEW(struct kl_remote_caches);
    created->store = store;
    created->keyring = keyring;
    created->block_memory = block_memory;
    created->prefetcher = kl_executor_new("read-ahead", kinds[KL_CACHE_MANIFESTS].max_prefetches +
                                                            kinds[KL_CACHE_BLOCKS].max_prefetches);
    for (enum kl_cache_kind kind = 0; kind < KL_CACHE_KIND_COUNT; kind++) {
        const struct kl_cache_limits limits = {
            .capacity =
                limit_of(config, kinds[kind].size) - (kind == KL_CACHE_BLOCKS ? spare_bytes : 0),
            .max_entries = kind == KL_CACHE_BLOCKS ? MAX_BLOCKS : SIZE_MAX,
            .retention_ms = limit_of(config, kinds[kind].retention),
            .max_prefetches = kinds[kind].max_prefetches,
        };
        created->of[kind] = kl_cache_new(kind, limits, created->prefetcher);
        created->timeouts_ms[kind] = kl_config_long(config, kinds[kind].timeout);
    }
    created->expiry_loop = kl_loop_new("remote-cache");
    kl_timer_init(&created->expiry_timer, created->expiry_loop, on_expiry_due);
    kl_loop_call(created->expiry_loop, start_expiry, &created->expiry_timer);
    kl_loop_start(created->expiry_loop);
    *caches = created;
    return KL_OK;
}

void kl_remote_caches_free(struct kl_remote_caches *caches)
{
    if (!caches) {
        return;
    }
    kl_loop_call(caches->expiry_loop, stop_expiry, &caches->expiry_timer);
    kl_loop_stop(caches->expiry_loop);
    kl_loop_free(caches->expiry_loop);
    kl_executor_free(caches->prefetcher);
    for (size_t kind = 0; kind < KL_CACHE_KIND_COUNT; kind++) {
        kl_cache_free(caches->of[kind]);
    }
    kl_block_memory_free(caches->block_memory);
    free(caches);
}

void kl_remote_caches_forget(struct kl_remote_caches *caches, struct kl_uuid segment_id)
{
    for (size_t kind = 0; kind < KL_CACHE_KIND_COUNT; kind++) {
        kl_cache_forget(caches->of[kind], segment_id);
    }
}
