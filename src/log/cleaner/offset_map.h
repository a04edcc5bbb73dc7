/* The newest offset of each key, in a fixed amount of memory.
 *
 * A key is known by 96 bits of hash, 64 of them under a secret key, so that a producer cannot aim
 * for a collision and chance will not find one.
 * Threads: owner only. */
#pragma once

#include "klamm/base/slice.h"

struct kl_offset_map {
    struct kl_offset_map_slot *slots;
    size_t capacity;
    size_t count;
    int64_t base_offset; /* The first that was put. */
};

/* Takes no more memory than max_keys need. */
void kl_offset_map_init(struct kl_offset_map *map, int64_t max_bytes, int64_t max_keys);
void kl_offset_map_fini(struct kl_offset_map *map);

/* Offsets rise. False if the map is full; an empty one never is. */
bool kl_offset_map_put(struct kl_offset_map *map, struct kl_bytes key, int64_t offset);

/* -1 if absent. */
int64_t kl_offset_map_get(const struct kl_offset_map *map, struct kl_bytes key);
