/* A map from names to their counts, which owns its copies of the names. */
#include "klamm/base/name_counts.h"

#include "klamm/base/alloc.h"
#include "klamm/base/assert.h"

/* The approximate memory of an entry without its name, including its share of the hash table. */
#define ENTRY_BYTES (sizeof(struct kl_name_count) + 80)

static void free_entries(void *arg)
{
    struct kl_name_counts *counts = arg;
    KL_MAP_EACH(struct kl_name_count, entry, &counts->entries) {
        free(entry);
    }
    kl_map_fini(&counts->entries);
}

struct kl_name_counts *kl_name_counts_new(struct kl_arena *arena)
{
    struct kl_name_counts *counts = KL_ARENA_NEW(arena, struct kl_name_counts);
    kl_arena_on_fini(arena, free_entries, counts);
    return counts;
}

struct kl_str kl_name_counts_add(struct kl_name_counts *counts, struct kl_str name)
{
    struct kl_name_count *entry = kl_map_get(&counts->entries, kl_str_bytes(name));
    if (!entry) {
        entry = kl_calloc(1, sizeof(*entry) + name.size + 1);
        if (name.size > 0) {
            memcpy(entry->text, name.data, name.size);
        }
        entry->name = (struct kl_str){ entry->text, name.size };
        kl_map_put(&counts->entries, kl_str_bytes(entry->name), entry);
        counts->size_bytes += ENTRY_BYTES + name.size;
    }
    entry->count++;
    return entry->name;
}

static void erase(struct kl_name_counts *counts, struct kl_name_count *entry)
{
    kl_map_remove(&counts->entries, kl_str_bytes(entry->name));
    counts->size_bytes -= ENTRY_BYTES + entry->name.size;
    free(entry);
    if (counts->entries.count == 0) {
        kl_map_fini(&counts->entries);
    }
}

void kl_name_counts_remove(struct kl_name_counts *counts, struct kl_str name)
{
    struct kl_name_count *entry = kl_map_get(&counts->entries, kl_str_bytes(name));
    KL_ASSERT(entry);
    if (--entry->count == 0) {
        erase(counts, entry);
    }
}

size_t kl_name_counts_take(struct kl_name_counts *counts, struct kl_str name)
{
    struct kl_name_count *entry = kl_map_get(&counts->entries, kl_str_bytes(name));
    if (!entry) {
        return 0;
    }
    const size_t count = entry->count;
    erase(counts, entry);
    return count;
}

size_t kl_name_counts_get(const struct kl_name_counts *counts, struct kl_str name)
{
    const struct kl_name_count *entry = kl_map_get(&counts->entries, kl_str_bytes(name));
    return entry ? entry->count : 0;
}
