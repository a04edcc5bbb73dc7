/* The three caches through which remote segments are read: of manifests, of indexes, and of blocks.
 * A block is the part of a segment that one request loads, decrypted and decompressed.
 *
 * Release what the acquire functions return with kl_cache_release(&thing->entry). They block, and
 * set *has_waited if the thing was not loaded yet. The prefetch functions do not block.
 * Threads: any. A loaded thing is immutable. */
#pragma once

#include "fetch/block_memory.h"
#include "fetch/cache.h"
#include "format/keyring.h"
#include "objects.h"

struct kl_remote_caches;

/* Retains store and keyring. */
KL_MUST_USE enum kl_status kl_remote_caches_new(const struct kl_config *config,
                                                struct kl_objectstore *store,
                                                const struct kl_keyring *keyring,
                                                struct kl_remote_caches **caches,
                                                struct kl_error *error);

/* Waits for the prefetches. Accepts NULL. */
void kl_remote_caches_free(struct kl_remote_caches *caches);

void kl_remote_caches_forget(struct kl_remote_caches *caches, struct kl_uuid segment_id);

/* cached_segment.c */

/* A segment's manifest, with all else that reading the segment needs. */
struct kl_cached_segment {
    struct kl_cache_entry entry;
    struct kl_remote_caches *caches;
    struct kl_arena arena;
    struct kl_remote_segment description;
    struct kl_segment_objects objects;
    struct kl_manifest manifest;
    struct kl_data_key key;
    int64_t prefetch_bytes; /* How much of its start to prefetch once the manifest is loaded. */
};

KL_MUST_USE enum kl_status kl_cached_segment_acquire(struct kl_remote_caches *caches,
                                                     const struct kl_remote_segment *segment,
                                                     struct kl_cached_segment **cached,
                                                     bool *has_waited, struct kl_error *error);

/* Prefetches the segment's manifest, and then its first size bytes, which may be 0. */
void kl_cached_segment_prefetch(struct kl_remote_caches *caches,
                                const struct kl_remote_segment *segment, int64_t size);

/* cached_index.c */

struct kl_cached_index {
    struct kl_cache_entry entry;
    struct kl_cached_segment *segment; /* Valid only while the index is loading. */
    struct kl_bytes bytes;
};

KL_MUST_USE enum kl_status kl_cached_index_acquire(struct kl_cached_segment *segment,
                                                   enum kl_remote_index index,
                                                   struct kl_cached_index **cached,
                                                   struct kl_error *error);

/* cached_block.c */

struct kl_cached_block {
    struct kl_cache_entry entry;
    struct kl_remote_caches *caches;
    struct kl_cached_segment *segment; /* Held until the block is loaded. */
    int64_t position;                  /* In the original segment. */
    int64_t size;
    struct kl_mapping mapping;
};

/* Acquires the block that holds position. */
KL_MUST_USE enum kl_status kl_cached_block_acquire(struct kl_cached_segment *segment,
                                                   int64_t position,
                                                   struct kl_cached_block **cached,
                                                   bool *has_waited, struct kl_error *error);

/* Prefetches the blocks that start at positions from `from` up to `until`, as far as there is room.
 */
void kl_cached_blocks_prefetch(struct kl_cached_segment *segment, int64_t from, int64_t until);
