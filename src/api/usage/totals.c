/* Adds usage to the tables, and evicts the entries that are least busy. */
#include "usage/totals.h"

#include "klamm/base/alloc.h"

#define HALF_LIFE_MS 10000
#define EVICTION_CANDIDATES 16

/* In an entry's weight, a request or a millisecond of throttling counts as this many bytes. */
#define EVENT_WEIGHT 1024

struct kl_usage_key kl_usage_key_new(const struct kl_str *parts)
{
    size_t capacity = 0;
    for (size_t i = 0; i < KL_USAGE_PART_COUNT; i++) {
        capacity += 1 + KL_MIN(parts[i].size, KL_USAGE_MAX_NAME_BYTES);
    }
    uint8_t *data = kl_alloc(capacity);
    struct kl_usage_key key = { .bytes = { data, 0 } };
    for (size_t i = 0; i < KL_USAGE_PART_COUNT; i++) {
        if (parts[i].data) {
            const size_t size = KL_MIN(parts[i].size, KL_USAGE_MAX_NAME_BYTES);
            uint8_t *at = data + key.bytes.size;
            *at = (uint8_t)size;
            key.parts[i] = (struct kl_str){ memcpy(at + 1, parts[i].data, size), size };
            key.bytes.size += 1 + size;
        }
    }
    return key;
}

void kl_usage_totals_fini(struct kl_usage_totals *totals)
{
    for (size_t i = 0; i < KL_USAGE_GROUPING_COUNT; i++) {
        struct kl_usage_table *table = &totals->tables[i];
        for (size_t j = 0; j < table->count; j++) {
            kl_bytes_free(table->entries[j].key.bytes);
        }
        kl_map_fini(&table->by_key);
    }
}

static void decay(struct kl_usage_totals *totals, int64_t now_ms)
{
    const int64_t half_lives = (now_ms - totals->decayed_ms) / HALF_LIFE_MS;
    if (half_lives <= 0) {
        return;
    }
    totals->decayed_ms = now_ms;
    for (size_t i = 0; i < KL_USAGE_GROUPING_COUNT; i++) {
        for (size_t j = 0; j < totals->tables[i].count; j++) {
            totals->tables[i].entries[j].weight >>= KL_MIN(half_lives, 62);
        }
    }
}

static struct kl_usage_entry *take_entry(struct kl_usage_table *table, struct kl_rng *rng)
{
    if (table->count < KL_USAGE_TABLE_ENTRIES) {
        return &table->entries[table->count++];
    }
    struct kl_usage_entry *lightest = &table->entries[kl_rng_below(rng, table->count)];
    for (size_t i = 1; i < EVICTION_CANDIDATES; i++) {
        struct kl_usage_entry *candidate = &table->entries[kl_rng_below(rng, table->count)];
        lightest = candidate->weight < lightest->weight ? candidate : lightest;
    }
    kl_map_remove(&table->by_key, lightest->key.bytes);
    kl_bytes_free(lightest->key.bytes);
    return lightest;
}

static struct kl_usage_entry *find_or_add(struct kl_usage_totals *totals,
                                          enum kl_usage_grouping grouping,
                                          const struct kl_usage_key *client)
{
    struct kl_str parts[KL_USAGE_PART_COUNT] = { 0 };
    struct kl_bytes bytes = client->bytes;
    if (grouping == KL_USAGE_BY_CLIENT) {
        memcpy(parts, client->parts, sizeof(parts));
    } else {
        parts[grouping] = client->parts[grouping];
        bytes = kl_str_bytes((struct kl_str){ parts[grouping].data - 1, parts[grouping].size + 1 });
    }
    struct kl_usage_table *table = &totals->tables[grouping];
    struct kl_usage_entry *entry = kl_map_get(&table->by_key, bytes);
    if (!entry) {
        entry = take_entry(table, &totals->rng);
        *entry = (struct kl_usage_entry){ .key = kl_usage_key_new(parts),
                                          .serial = ++totals->last_serial };
        kl_map_put(&table->by_key, entry->key.bytes, entry);
    }
    return entry;
}

static void add_counts(struct kl_usage_counts *total, const struct kl_usage_counts *counts)
{
    total->requests += counts->requests;
    total->received_bytes += counts->received_bytes;
    total->sent_bytes += counts->sent_bytes;
    total->throttle_ms += counts->throttle_ms;
    if (counts->throttle_ms > 0) {
        total->throttled_by = counts->throttled_by;
    }
}

void kl_usage_totals_add(struct kl_usage_totals *totals, const struct kl_usage_key *client,
                         struct kl_usage_refs *refs, const struct kl_usage_counts *counts,
                         int64_t now_ms)
{
    decay(totals, now_ms);
    add_counts(&totals->everyone, counts);
    for (enum kl_usage_grouping grouping = 0; grouping < KL_USAGE_GROUPING_COUNT; grouping++) {
        struct kl_usage_entry *entry = refs->entries[grouping];
        if (!entry || entry->serial != refs->serials[grouping]) {
            entry = find_or_add(totals, grouping, client);
            refs->entries[grouping] = entry;
            refs->serials[grouping] = entry->serial;
        }
        add_counts(&entry->counts, counts);
        entry->weight += counts->received_bytes + counts->sent_bytes +
                         EVENT_WEIGHT * (counts->requests + counts->throttle_ms);
    }
}
