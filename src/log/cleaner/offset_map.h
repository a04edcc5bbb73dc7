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

/* Allocates about max_bytes, or less if that is more than max_keys need. */
void kl_offset_map_init(struct kl_offset_map *map, int64_t max_bytes, int64_t max_keys);
void kl_offset_map_fini(struct kl_offset_map *map);

/* Offsets must be added in increasing order. Returns false if the map is full. An empty map always
 * has room. */
bool kl_offset_map_put(struct kl_offset_map *map, struct kl_bytes key, int64_t offset);

/* The latest offset of the key, or -1. */
int64_t kl_offset_map_get(const struct kl_offset_map *map, struct kl_bytes key);
