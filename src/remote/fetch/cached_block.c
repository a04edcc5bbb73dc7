/* Loads a block of a segment into the cache. A segment that is stored as it is can be read in
 * ranges of any size, so its blocks ignore its chunks. Otherwise a block is one or more whole
 * chunks. */
#include <inttypes.h>

#include "fetch/caches_internal.h"
#include "format/transform.h"

/* Large enough that a request's fixed cost is small, and small enough that the cache has room for
 * the readers of many partitions. */
#define BLOCK_BYTES ((int64_t)(2 * KL_MIB))

/* Tiny encrypted chunks are mostly IV and tag, so a block of them must hold less of the segment. */
#define MAX_CHUNKS_PER_BLOCK 4096

#define PAGE_BYTES 4096

static struct kl_cached_block *block_of(struct kl_cache_entry *entry)
{
    return KL_CONTAINER_OF(entry, struct kl_cached_block, entry);
}

/* The size of each block of the segment but the last. */
static int64_t block_bytes_of(const struct kl_manifest *manifest)
{
    if (!kl_manifest_is_transformed(manifest)) {
        return BLOCK_BYTES;
    }
    const int64_t chunk_bytes = manifest->chunks.chunk_bytes;
    return chunk_bytes * KL_MAX(1, KL_MIN(BLOCK_BYTES / chunk_bytes, MAX_CHUNKS_PER_BLOCK));
}

static int64_t weight_of(const struct kl_cached_block *block)
{
    return KL_MAX(block->size, PAGE_BYTES);
}

/* The chunks of a transformed block, and their range in the object. */
struct stored_range {
    int64_t first_chunk;
    int64_t end_chunk;
    int64_t position;
    int64_t size;
};

static struct stored_range stored_range_of(const struct kl_cached_block *block)
{
    const struct kl_chunk_index *chunks = &block->segment->manifest.chunks;
    struct stored_range range = {
        .first_chunk = block->position / chunks->chunk_bytes,
        .end_chunk = (block->position + block->size - 1) / chunks->chunk_bytes + 1,
    };
    range.position = kl_chunk_stored_position(chunks, range.first_chunk);
    range.size = kl_chunk_stored_position(chunks, range.end_chunk) - range.position;
    return range;
}

static enum kl_status read_log(const struct kl_cached_block *block, int64_t position, void *into,
                               int64_t size, struct kl_error *error)
{
    return kl_segment_objects_read(&block->segment->objects, KL_REMOTE_LOG, position, into,
                                   (size_t)size, block->caches->timeouts_ms[KL_CACHE_BLOCKS],
                                   error);
}

static enum kl_status read_chunks(const struct kl_cached_block *block, struct kl_error *error)
{
    const struct kl_cached_segment *segment = block->segment;
    const struct kl_chunk_index *chunks = &segment->manifest.chunks;
    const struct stored_range range = stored_range_of(block);
    struct kl_transform transform = { .manifest = &segment->manifest, .key = &segment->key };
    uint8_t *stored = kl_alloc((size_t)range.size);
    enum kl_status status = read_log(block, range.position, stored, range.size, error);
    for (int64_t chunk = range.first_chunk; status == KL_OK && chunk < range.end_chunk; chunk++) {
        const int64_t start = kl_chunk_stored_position(chunks, chunk);
        const int64_t end = kl_chunk_stored_position(chunks, chunk + 1);
        status = kl_transform_reverse(
            &transform,
            (struct kl_bytes){ stored + (start - range.position), (size_t)(end - start) },
            block->mapping.data + (chunk - range.first_chunk) * chunks->chunk_bytes,
            (size_t)kl_chunk_size(chunks, chunk), error);
        if (status != KL_OK) {
            kl_error_prefix(error, "chunk %" PRId64, chunk);
        }
    }
    free(stored);
    kl_transform_fini(&transform);
    return status;
}

static void release_segment(struct kl_cached_block *block)
{
    if (block->segment) {
        kl_cache_release(&block->segment->entry);
        block->segment = NULL;
    }
}

static enum kl_status load_block(struct kl_cache_entry *entry, struct kl_error *error)
{
    struct kl_cached_block *block = block_of(entry);
    KL_TRY(kl_block_memory_take(block->caches->block_memory, (size_t)block->size, &block->mapping,
                                error));
    KL_TRY(kl_manifest_is_transformed(&block->segment->manifest)
               ? read_chunks(block, error)
               : read_log(block, block->position, block->mapping.data, block->size, error));
    entry->weight = weight_of(block);
    release_segment(block);
    return KL_OK;
}

static void free_block(struct kl_cache_entry *entry)
{
    struct kl_cached_block *block = block_of(entry);
    release_segment(block);
    kl_block_memory_return(block->caches->block_memory, block->mapping);
    free(block);
}

static struct kl_cache_entry *new_candidate(struct kl_cached_segment *segment, int64_t position)
{
    const struct kl_manifest *manifest = &segment->manifest;
    const int64_t block_bytes = block_bytes_of(manifest);
    struct kl_cached_block *block = KL_NEW(struct kl_cached_block);
    kl_cache_retain(&segment->entry);
    block->caches = segment->caches;
    block->segment = segment;
    block->position = position - position % block_bytes;
    block->size = KL_MIN(block_bytes, manifest->chunks.segment_bytes - block->position);
    block->entry = (struct kl_cache_entry){
        .key = { segment->description.id, block->position },
        .weight = weight_of(block) +
                  (kl_manifest_is_transformed(manifest) ? stored_range_of(block).size : 0),
        .load = load_block,
        .free = free_block,
    };
    return &block->entry;
}

enum kl_status kl_cached_block_acquire(struct kl_cached_segment *segment, int64_t position,
                                       struct kl_cached_block **cached, bool *has_waited,
                                       struct kl_error *error)
{
    KL_ASSERT(position >= 0 && position < segment->manifest.chunks.segment_bytes);
    struct kl_cache_entry *entry;
    KL_TRY(kl_cache_acquire(segment->caches->of[KL_CACHE_BLOCKS], new_candidate(segment, position),
                            &entry, has_waited, error));
    struct kl_cached_block *block = block_of(entry);
    if (position >= block->position + block->size) {
        /* The block was loaded with an earlier manifest, which differed from this one. */
        kl_cache_release(entry);
        return kl_fail(error, KL_CORRUPT, "the manifest has changed");
    }
    *cached = block;
    return KL_OK;
}

void kl_cached_blocks_prefetch(struct kl_cached_segment *segment, int64_t from, int64_t until)
{
    struct kl_cache *cache = segment->caches->of[KL_CACHE_BLOCKS];
    const int64_t block_bytes = block_bytes_of(&segment->manifest);
    const int64_t end = KL_MIN(until, segment->manifest.chunks.segment_bytes);
    int64_t position = (from + block_bytes - 1) / block_bytes * block_bytes;
    while (position < end && kl_cache_prefetch(cache, new_candidate(segment, position))) {
        position += block_bytes;
    }
}
