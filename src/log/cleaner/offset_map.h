/* The cleaner's offset map: the latest offset of each key, in a fixed amount of memory.
 *
 * The map stores a 96-bit hash in place of each key. 64 of the bits come from a hash with a secret
 * key, so a producer cannot construct a collision, and an accidental collision is negligible.
 * Threads: owner only. */
#pragma once

#include "klamm/base/slice.h"

struct kl_offset_map {
    struct kl_offset_map_slot *slots;
    size_t capacity;
    size_t count;
    int64_t base_offset; /* The first offset that was added. */
};

/* The memory in which that many keys fit comfortably. */
int64_t kl_offset_map_size_for(int64_t key_count);

/* Allocates size_bytes, or a few slots if that is less. kl_offset_map_fini is idempotent. */
void kl_offset_map_init(struct kl_offset_map *map, int64_t size_bytes);
void kl_offset_map_fini(struct kl_offset_map *map);

struct kl_key_hash {
    uint64_t keyed;
    uint32_t checksum;
};

/* Also starts loading the key's slot into the CPU's cache. Nearly every look-up in a large map
 * misses that cache, so hash several keys before looking any of them up. */
struct kl_key_hash kl_offset_map_hash(const struct kl_offset_map *map, struct kl_bytes key);

/* Offsets must be added in increasing order. Returns false if the map is full. An empty map always
 * has room. */
bool kl_offset_map_put(struct kl_offset_map *map, struct kl_key_hash key, int64_t offset);

/* The latest offset of the key, or -1. */
int64_t kl_offset_map_get(const struct kl_offset_map *map, struct kl_key_hash key);
