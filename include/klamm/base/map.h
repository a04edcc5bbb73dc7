/* A hash map from byte strings to pointers. The hash has a random per-process key, so a client
 * cannot provoke collisions. The map does not copy its keys, which are usually stored inside the
 * values.
 * Threads: owner only; look-ups may run concurrently while nothing modifies the map. */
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
    size_t used; /* Slots that hold an entry or a tombstone. */
};

/* SipHash-1-3 under the process's random key. Threads: any. */
uint64_t kl_hash(struct kl_bytes key);

/* Frees the table, not the keys or values, and leaves the map empty. */
void kl_map_fini(struct kl_map *map);

/* Makes room for more entries, so that adding them does not rebuild the table. */
void kl_map_reserve(struct kl_map *map, size_t more);

/* Returns the key's value, or NULL if there is none. */
void *kl_map_get(const struct kl_map *map, struct kl_bytes key);

/* Adds or replaces an entry, and returns the replaced value or NULL. The key's memory must stay
 * valid as long as the entry exists. value must not be NULL. */
void *kl_map_put(struct kl_map *map, struct kl_bytes key, void *value);

/* Returns the removed value, or NULL. */
void *kl_map_remove(struct kl_map *map, struct kl_bytes key);

/* Returns each value in no particular order, then NULL. Start with *cursor at 0. Entries may be
 * removed during the iteration, but not added. */
void *kl_map_next(const struct kl_map *map, size_t *cursor);

/* The position of a scan, which visits a map in many steps while it changes. Zero it to start. */
struct kl_map_scan {
    uint32_t position;
    bool is_done;
};

/* Takes one step of a scan, which visits about one value. Between steps, the map may change in any
 * way. No key is visited twice, and every key that is present throughout is visited. visit must not
 * change the map. */
void kl_map_scan(const struct kl_map *map, struct kl_map_scan *scan,
                 void (*visit)(void *arg, void *value), void *arg);

/* Declares value as a pointer to each value in turn. */
#define KL_MAP_EACH(type, value, map)                                                 \
    for (size_t value##_cursor = 0, value##_once = 1; value##_once; value##_once = 0) \
        for (type * value; ((value) = kl_map_next((map), &value##_cursor)) != NULL;)
