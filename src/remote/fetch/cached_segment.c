/* Loads a segment's manifest into the cache, and unwraps the segment's key. */
#include <openssl/crypto.h>

#include "fetch/caches_internal.h"

/* The cache's size is a number of manifests. A manifest with very many chunks counts as one for
 * each this many bytes, so that the size also limits the memory. */
#define BYTES_PER_WEIGHT (8 * KL_KIB)

static struct kl_cached_segment *segment_of(struct kl_cache_entry *entry)
{
    return KL_CONTAINER_OF(entry, struct kl_cached_segment, entry);
}

static enum kl_status load_segment(struct kl_cache_entry *entry, struct kl_error *error)
{
    struct kl_cached_segment *cached = segment_of(entry);
    const struct kl_remote_caches *caches = cached->caches;
    struct kl_remote_segment *description = &cached->description;
    struct kl_manifest *manifest = &cached->manifest;
    KL_TRY(kl_segment_objects_init(&cached->objects, caches->store, description, &cached->arena,
                                   error));
    KL_TRY(kl_segment_objects_read_manifest(&cached->objects, description,
                                            caches->timeouts_ms[KL_CACHE_MANIFESTS], &cached->arena,
                                            manifest, error));
    if (manifest->is_encrypted) {
        const enum kl_status status =
            kl_keyring_unwrap(caches->keyring, manifest, &cached->key, error);
        if (status != KL_OK) {
            kl_error_prefix(error, "%s", cached->objects.stem.data);
            return status;
        }
    }
    if (manifest->has_description) {
        *description = manifest->description;
    } else if (description->size_bytes == 0) {
        /* The caller gave only the key fields. */
        description->size_bytes = (int32_t)manifest->chunks.segment_bytes;
        description->end_offset = INT64_MAX - 1;
    }
    entry->weight = 1 + (int64_t)(cached->arena.used_bytes / BYTES_PER_WEIGHT);
    kl_cached_blocks_prefetch(cached, 0, cached->prefetch_bytes);
    return KL_OK;
}

static void free_segment(struct kl_cache_entry *entry)
{
    struct kl_cached_segment *cached = segment_of(entry);
    OPENSSL_cleanse(&cached->key, sizeof(cached->key));
    kl_arena_fini(&cached->arena);
    free(cached);
}

static struct kl_cached_segment *new_candidate(struct kl_remote_caches *caches,
                                               const struct kl_remote_segment *segment)
{
    struct kl_cached_segment *cached = KL_NEW(struct kl_cached_segment);
    cached->entry = (struct kl_cache_entry){
        .key.segment_id = segment->id, .weight = 1, .load = load_segment, .free = free_segment
    };
    cached->caches = caches;
    cached->description = kl_remote_segment_copy(segment, &cached->arena);
    return cached;
}

enum kl_status kl_cached_segment_acquire(struct kl_remote_caches *caches,
                                         const struct kl_remote_segment *segment,
                                         struct kl_cached_segment **cached, bool *has_waited,
                                         struct kl_error *error)
{
    struct kl_cache_entry *entry;
    KL_TRY(kl_cache_acquire(caches->of[KL_CACHE_MANIFESTS], &new_candidate(caches, segment)->entry,
                            &entry, has_waited, error));
    *cached = segment_of(entry);
    return KL_OK;
}

void kl_cached_segment_prefetch(struct kl_remote_caches *caches,
                                const struct kl_remote_segment *segment, int64_t size)
{
    struct kl_cache *cache = caches->of[KL_CACHE_MANIFESTS];
    struct kl_cache_entry *entry =
        kl_cache_acquire_loaded(cache, (struct kl_cache_key){ .segment_id = segment->id });
    if (entry) {
        kl_cached_blocks_prefetch(segment_of(entry), 0, size);
        kl_cache_release(entry);
    } else {
        struct kl_cached_segment *candidate = new_candidate(caches, segment);
        candidate->prefetch_bytes = size;
        (void)kl_cache_prefetch(cache, &candidate->entry);
    }
}
