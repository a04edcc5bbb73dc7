/* Implements the cleaner's offset map as a hash table with linear probing. */
#include "cleaner/offset_map.h"

#include "klamm/base/alloc.h"
#include "klamm/base/map.h"
#include "klamm/record/batch.h"

#define MIN_SLOTS 8

struct kl_offset_map_slot {
    uint64_t hash;
    uint32_t checksum;
    uint32_t distance; /* offset - base_offset + 1, or 0 for a free slot. */
};

int64_t kl_offset_map_size_for(int64_t key_count)
{
    return 2 * KL_MIN(key_count, (int64_t)UINT32_MAX) * (int64_t)sizeof(struct kl_offset_map_slot);
}

void kl_offset_map_init(struct kl_offset_map *map, int64_t size_bytes)
{
    const size_t slot_count =
        KL_MIN((size_t)size_bytes / sizeof(struct kl_offset_map_slot), (size_t)UINT32_MAX);
    *map = (struct kl_offset_map){ .capacity = KL_MAX(slot_count, MIN_SLOTS) };
    map->slots = KL_NEW_ARRAY(struct kl_offset_map_slot, map->capacity);
}

void kl_offset_map_fini(struct kl_offset_map *map)
{
    free(map->slots);
    map->slots = NULL;
}

/* Scales the top 32 bits of the hash to the capacity, which avoids a division. */
static size_t home_index(const struct kl_offset_map *map, struct kl_key_hash key)
{
    return (size_t)((key.keyed >> 32) * map->capacity >> 32);
}

struct kl_key_hash kl_offset_map_hash(const struct kl_offset_map *map, struct kl_bytes key)
{
    const struct kl_key_hash hash = { .keyed = kl_hash(key), .checksum = kl_crc32c(0, key) };
    __builtin_prefetch(&map->slots[home_index(map, hash)]);
    return hash;
}

/* Returns the key's slot, or the free slot in which to insert it. */
static struct kl_offset_map_slot *probe(const struct kl_offset_map *map, struct kl_key_hash key)
{
    for (size_t i = home_index(map, key);; i = i + 1 == map->capacity ? 0 : i + 1) {
        struct kl_offset_map_slot *slot = &map->slots[i];
        if (slot->distance == 0 || (slot->hash == key.keyed && slot->checksum == key.checksum)) {
            return slot;
        }
    }
}

bool kl_offset_map_put(struct kl_offset_map *map, struct kl_key_hash key, int64_t offset)
{
    if (map->count == 0) {
        map->base_offset = offset;
    }
    struct kl_offset_map_slot *slot = probe(map, key);
    const bool is_new = slot->distance == 0;
    /* Linear probing becomes much slower above a load factor of 0.75. */
    if (offset - map->base_offset >= UINT32_MAX ||
        (is_new && map->count >= map->capacity / 4 * 3)) {
        return false;
    }
    *slot = (struct kl_offset_map_slot){ .hash = key.keyed,
                                         .checksum = key.checksum,
                                         .distance = (uint32_t)(offset - map->base_offset + 1) };
    map->count += is_new;
    return true;
}

int64_t kl_offset_map_get(const struct kl_offset_map *map, struct kl_key_hash key)
{
    const struct kl_offset_map_slot *slot = probe(map, key);
    return slot->distance == 0 ? -1 : map->base_offset + slot->distance - 1;
}
