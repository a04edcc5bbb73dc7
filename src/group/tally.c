#include "tally.h"

#include "klamm/base/alloc.h"
#include "klamm/base/assert.h"

/* With its share of the table. */
#define ENTRY_BYTES (sizeof(struct kl_tally_entry) + 80)

struct kl_str kl_tally_add(struct kl_tally *tally, struct kl_str name)
{
    struct kl_tally_entry *entry = kl_map_get(&tally->entries, kl_str_bytes(name));
    if (!entry) {
        entry = kl_calloc(1, sizeof(*entry) + name.size + 1);
        if (name.size > 0) {
            memcpy(entry->text, name.data, name.size);
        }
        entry->name = (struct kl_str){ entry->text, name.size };
        kl_map_put(&tally->entries, kl_str_bytes(entry->name), entry);
        tally->size_bytes += ENTRY_BYTES + name.size;
    }
    entry->count++;
    return entry->name;
}

void kl_tally_remove(struct kl_tally *tally, struct kl_str name)
{
    struct kl_tally_entry *entry = kl_map_get(&tally->entries, kl_str_bytes(name));
    KL_ASSERT(entry);
    if (--entry->count > 0) {
        return;
    }
    kl_map_remove(&tally->entries, kl_str_bytes(name));
    tally->size_bytes -= ENTRY_BYTES + name.size;
    free(entry);
    if (tally->entries.count == 0) {
        kl_map_fini(&tally->entries);
    }
}

size_t kl_tally_count(const struct kl_tally *tally, struct kl_str name)
{
    const struct kl_tally_entry *entry = kl_map_get(&tally->entries, kl_str_bytes(name));
    return entry ? entry->count : 0;
}
