/* Keeps the table of recent refusals. */
#include "klamm/metrics/refusals.h"

#include <pthread.h>
#include <stdio.h>

#include "klamm/base/clock.h"
#include "klamm/base/macros.h"
#include "klamm/base/map.h"

#define MAX_ENTRIES 128
#define MAX_ENTRIES_PER_LIMIT 8

struct key {
    char limit[96];
    char listener[48];
    char address[48];
    char client_id[128];
};

struct entry {
    struct key key;
    uint64_t limit_hash;
    bool is_delay;
    int64_t count;
    int64_t expires_at_ms; /* 0 in an unused entry. */
};

static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
static struct entry entries[MAX_ENTRIES];

/* Returns the key's entry, or else the entry that it should replace. */
static struct entry *find_place(const struct key *key, uint64_t limit_hash)
{
    struct entry *oldest = entries;
    struct entry *oldest_of_limit = NULL;
    size_t count_of_limit = 0;
    for (struct entry *entry = entries; entry < entries + MAX_ENTRIES; entry++) {
        oldest = entry->expires_at_ms < oldest->expires_at_ms ? entry : oldest;
        if (entry->limit_hash != limit_hash) {
            continue;
        }
        if (memcmp(&entry->key, key, sizeof(*key)) == 0) {
            return entry;
        }
        count_of_limit++;
        if (!oldest_of_limit || entry->expires_at_ms < oldest_of_limit->expires_at_ms) {
            oldest_of_limit = entry;
        }
    }
    return count_of_limit >= MAX_ENTRIES_PER_LIMIT ? oldest_of_limit : oldest;
}

#define COPY(field, text) (void)snprintf((field), sizeof(field), "%.*s", KL_STR_ARG(text))

void kl_refusal_note(const struct kl_refusal *refusal)
{
    const struct kl_str limit = kl_str_from(refusal->limit);
    const struct kl_str listener = kl_str_from(refusal->listener);
    struct key key = { 0 };
    COPY(key.limit, limit);
    COPY(key.listener, listener);
    COPY(key.address, refusal->address);
    COPY(key.client_id, refusal->client_id);
    const uint64_t limit_hash = kl_hash(kl_str_bytes(limit));
    const int64_t now_ms = kl_monotonic_ms();

    pthread_mutex_lock(&mutex);
    struct entry *entry = find_place(&key, limit_hash);
    if (entry->expires_at_ms <= now_ms || memcmp(&entry->key, &key, sizeof(key)) != 0) {
        *entry = (struct entry){ key, limit_hash, refusal->is_delay };
    }
    entry->count++;
    entry->expires_at_ms = now_ms + KL_REFUSAL_LIFETIME_MS;
    pthread_mutex_unlock(&mutex);
}

void kl_refusals_visit(void (*visit)(void *arg, const struct kl_refusal *refusal, int64_t count,
                                     int64_t age_ms),
                       void *arg)
{
    pthread_mutex_lock(&mutex);
    const int64_t now_ms = kl_monotonic_ms();
    for (const struct entry *entry = entries; entry < entries + MAX_ENTRIES; entry++) {
        if (entry->expires_at_ms > now_ms) {
            const struct kl_refusal refusal = {
                .limit = entry->key.limit,
                .listener = entry->key.listener,
                .address = kl_str_from(entry->key.address),
                .client_id = kl_str_from(entry->key.client_id),
                .is_delay = entry->is_delay,
            };
            visit(arg, &refusal, entry->count,
                  now_ms + KL_REFUSAL_LIFETIME_MS - entry->expires_at_ms);
        }
    }
    pthread_mutex_unlock(&mutex);
}
