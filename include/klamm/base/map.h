/* A hash map from bytes to pointers, keyed per process so that a client cannot choose
 * collisions. It borrows its keys, which usually live inside the value.
 * Threads: owner only; look-ups may run concurrently while nothing changes it. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "klamm/base/slice.h"

/* A zeroed map is empty. */
struct kl_map {
    struct kl_map_slot *slots;
    size_t capacity;
    size_t count;
    size_t used; /* Slots that hold an entry, or once did. */
};

/* SipHash-1-3 under the process's random key. Threads: any. */
uint64_t kl_hash(struct kl_bytes key);

/* Frees the table, not the keys or values, and leaves the map empty. */
void kl_map_fini(struct kl_map *map);

/* NULL if absent. */
void *kl_map_get(const struct kl_map *map, struct kl_bytes key);

/* Retains key's memory while the entry lasts. Returns the value that it replaced, or NULL.
 * value is not NULL. */
void *kl_map_put(struct kl_map *map, struct kl_bytes key, void *value);

/* Returns the removed value, or NULL. */
void *kl_map_remove(struct kl_map *map, struct kl_bytes key);

/* Returns each value in no particular order, then NULL. Start with *cursor at 0. Removing
 * entries on the way is allowed; adding is not. */
void *kl_map_next(const struct kl_map *map, size_t *cursor);

/* Declares value as a pointer to each value in turn. */
#define KL_MAP_EACH(type, value, map)                                                 \
    for (size_t value##_cursor = 0, value##_once = 1; value##_once; value##_once = 0) \
        for (type * value; ((value) = kl_map_next((map), &value##_cursor)) != NULL;)
