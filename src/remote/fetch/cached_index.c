/* Loads one of a segment's indexes into the cache, and checks it. */
#include "fetch/caches_internal.h"
#include "format/index_entries.h"
#include "klamm/record/batch.h"

static struct kl_cached_index *index_of(struct kl_cache_entry *entry)
{
    return KL_CONTAINER_OF(entry, struct kl_cached_index, entry);
}

/* Sets *bytes to memory that the caller frees, even after a failure. */
static enum kl_status read_index(const struct kl_cached_segment *segment,
                                 enum kl_remote_index index, struct kl_bytes *bytes,
                                 struct kl_error *error)
{
    const struct kl_manifest *manifest = &segment->manifest;
    const struct kl_index_location *location = &manifest->indexes[index];
    if (location->size == 0) {
        return KL_OK;
    }
    uint8_t *data = kl_alloc((size_t)location->size);
    const struct kl_bytes stored = { data, (size_t)location->size };
    *bytes = stored;
    KL_TRY(kl_segment_objects_read(&segment->objects, KL_REMOTE_INDEXES, location->position, data,
                                   stored.size, segment->caches->timeouts_ms[KL_CACHE_INDEXES],
                                   error));
    if (manifest->has_index_crcs && kl_crc32c(0, stored) != location->crc) {
        return kl_fail(error, KL_CORRUPT, "an index fails its CRC");
    }
    if (manifest->is_encrypted) {
        uint8_t *plain = kl_alloc(stored.size - KL_ENCRYPTION_OVERHEAD_BYTES);
        *bytes = (struct kl_bytes){ plain, stored.size - KL_ENCRYPTION_OVERHEAD_BYTES };
        const bool is_authentic = kl_decrypt_chunk(&segment->key, stored, plain);
        free(data);
        if (!is_authentic) {
            return kl_fail(error, KL_CORRUPT, "the authentication tag of an index does not match");
        }
    }
    return kl_check_index(&segment->description, index, *bytes, error);
}

static enum kl_status load_index(struct kl_cache_entry *entry, struct kl_error *error)
{
    struct kl_cached_index *cached = index_of(entry);
    return read_index(cached->segment, (enum kl_remote_index)entry->key.part, &cached->bytes,
                      error);
}

static void free_index(struct kl_cache_entry *entry)
{
    kl_bytes_free(index_of(entry)->bytes);
    free(index_of(entry));
}

enum kl_status kl_cached_index_acquire(struct kl_cached_segment *segment,
                                       enum kl_remote_index index, struct kl_cached_index **cached,
                                       struct kl_error *error)
{
    struct kl_cached_index *candidate = KL_NEW(struct kl_cached_index);
    candidate->entry = (struct kl_cache_entry){
        .key = { segment->description.id, index },
        .weight = (int64_t)sizeof(*candidate) + segment->manifest.indexes[index].size,
        .load = load_index,
        .free = free_index,
    };
    candidate->segment = segment;
    struct kl_cache_entry *entry;
    bool has_waited = false;
    KL_TRY(kl_cache_acquire(segment->caches->of[KL_CACHE_INDEXES], &candidate->entry, &entry,
                            &has_waited, error));
    *cached = index_of(entry);
    return KL_OK;
}
