/* A hash map with open addressing and linear probing. A removal leaves a tombstone, so that
 * entries do not move during an iteration. */
#include "klamm/base/map.h"

#include <endian.h>

#include "klamm/base/alloc.h"
#include "klamm/base/assert.h"
#include "klamm/base/random.h"

#define MIN_CAPACITY 8

struct kl_map_slot {
    const uint8_t *key;
    void *value; /* NULL in a slot that is vacant or a tombstone. */
    uint32_t key_size;
    uint32_t hash; /* Zero only in a vacant slot. */
};

static uint64_t hash_key[2];

__attribute__((constructor)) static void choose_hash_key(void)
{
    kl_random_fill(hash_key, sizeof(hash_key));
}

static uint64_t rotate(uint64_t word, int bits)
{
    return word << bits | word >> (64 - bits);
}

static inline void sip_round(uint64_t v[4])
{
    v[0] += v[1];
    v[2] += v[3];
    v[1] = rotate(v[1], 13) ^ v[0];
    v[3] = rotate(v[3], 16) ^ v[2];
    v[0] = rotate(v[0], 32) + v[3];
    v[2] += v[1];
    v[1] = rotate(v[1], 17) ^ v[2];
    v[3] = rotate(v[3], 21) ^ v[0];
    v[2] = rotate(v[2], 32);
}

static inline void sip_absorb(uint64_t v[4], uint64_t word)
{
    v[3] ^= word;
    sip_round(v);
    v[0] ^= word;
}

uint64_t kl_hash(struct kl_bytes key)
{
    uint64_t v[4] = {
        hash_key[0] ^ 0x736f6d6570736575,
        hash_key[1] ^ 0x646f72616e646f6d,
        hash_key[0] ^ 0x6c7967656e657261,
        hash_key[1] ^ 0x7465646279746573,
    };
    size_t done = 0;
    for (uint64_t word; key.size - done >= sizeof(word); done += sizeof(word)) {
        memcpy(&word, key.data + done, sizeof(word));
        sip_absorb(v, le64toh(word));
    }
    uint64_t last = (uint64_t)key.size << 56;
    for (size_t i = 0; done + i < key.size; i++) {
        last |= (uint64_t)key.data[done + i] << (8 * i);
    }
    sip_absorb(v, last);
    v[2] ^= 0xff;
    sip_round(v);
    sip_round(v);
    sip_round(v);
    return v[0] ^ v[1] ^ v[2] ^ v[3];
}

static uint32_t slot_hash(struct kl_bytes key)
{
    return (uint32_t)kl_hash(key) | UINT32_C(1) << 31;
}

static struct kl_map_slot *find(const struct kl_map *map, struct kl_bytes key, uint32_t hash)
{
    if (map->count == 0) {
        return NULL;
    }
    const size_t mask = map->capacity - 1;
    for (size_t i = hash & mask; map->slots[i].hash != 0; i = (i + 1) & mask) {
        struct kl_map_slot *slot = &map->slots[i];
        if (slot->hash == hash && slot->value &&
            kl_bytes_equal((struct kl_bytes){ slot->key, slot->key_size }, key)) {
            return slot;
        }
    }
    return NULL;
}

static void insert(struct kl_map *map, struct kl_map_slot entry)
{
    const size_t mask = map->capacity - 1;
    size_t i = entry.hash & mask;
    while (map->slots[i].value) {
        i = (i + 1) & mask;
    }
    map->used += map->slots[i].hash == 0;
    map->slots[i] = entry;
    map->count++;
}

/* Sizes the table for its live entries and some more, which drops the tombstones and may shrink
 * it. */
static void rebuild(struct kl_map *map, size_t more)
{
    const struct kl_map old = *map;
    size_t capacity = MIN_CAPACITY;
    while (capacity < (old.count + more) * 2) {
        capacity *= 2;
    }
    *map = (struct kl_map){
        .slots = KL_NEW_ARRAY(struct kl_map_slot, capacity),
        .capacity = capacity,
    };
    for (size_t i = 0; i < old.capacity; i++) {
        if (old.slots[i].value) {
            insert(map, old.slots[i]);
        }
    }
    free(old.slots);
}

void kl_map_reserve(struct kl_map *map, size_t more)
{
    if ((map->used + more) * 4 > map->capacity * 3) {
        rebuild(map, more);
    }
}

void kl_map_fini(struct kl_map *map)
{
    free(map->slots);
    *map = (struct kl_map){ 0 };
}

void *kl_map_get(const struct kl_map *map, struct kl_bytes key)
{
    const struct kl_map_slot *slot = map->count > 0 ? find(map, key, slot_hash(key)) : NULL;
    return slot ? slot->value : NULL;
}

void *kl_map_put(struct kl_map *map, struct kl_bytes key, void *value)
{
    KL_ASSERT(value && key.size <= UINT32_MAX);
    const struct kl_map_slot entry = { key.data, value, (uint32_t)key.size, slot_hash(key) };
    struct kl_map_slot *slot = find(map, key, entry.hash);
    if (slot) {
        void *replaced = slot->value;
        *slot = entry;
        return replaced;
    }
    kl_map_reserve(map, 1);
    insert(map, entry);
    return NULL;
}

void *kl_map_remove(struct kl_map *map, struct kl_bytes key)
{
    struct kl_map_slot *slot = find(map, key, slot_hash(key));
    if (!slot) {
        return NULL;
    }
    void *removed = slot->value;
    slot->value = NULL;
    if (--map->count == 0 && map->capacity > MIN_CAPACITY) {
        kl_map_fini(map);
    }
    return removed;
}

void *kl_map_next(const struct kl_map *map, size_t *cursor)
{
    while (*cursor < map->capacity) {
        void *value = map->slots[(*cursor)++].value;
        if (value) {
            return value;
        }
    }
    return NULL;
}

static uint32_t reverse_bits(uint32_t bits)
{
    bits = (bits & 0x55555555) << 1 | (bits >> 1 & 0x55555555);
    bits = (bits & 0x33333333) << 2 | (bits >> 2 & 0x33333333);
    bits = (bits & 0x0f0f0f0f) << 4 | (bits >> 4 & 0x0f0f0f0f);
    return __builtin_bswap32(bits);
}

/* A scan goes through the keys in the order of their hashes with the bits reversed. That order does
 * not depend on the capacity, and the keys that share a home slot are adjacent in it at any
 * capacity. A step visits those of one home slot that the scan has not passed. */
void kl_map_scan(const struct kl_map *map, struct kl_map_scan *scan,
                 void (*visit)(void *arg, void *value), void *arg)
{
    if (map->count == 0) {
        scan->is_done = true;
        return;
    }
    const uint32_t mask = (uint32_t)(map->capacity - 1);
    const uint32_t home = reverse_bits(scan->position) & mask;
    for (uint32_t i = home; map->slots[i].hash != 0; i = (i + 1) & mask) {
        const struct kl_map_slot *slot = &map->slots[i];
        if (slot->value && (slot->hash & mask) == home &&
            reverse_bits(slot->hash) >= scan->position) {
            visit(arg, slot->value);
        }
    }
    const uint32_t last = scan->position | ~reverse_bits(mask);
    scan->is_done = last == UINT32_MAX;
    scan->position = scan->is_done ? last : last + 1;
}
