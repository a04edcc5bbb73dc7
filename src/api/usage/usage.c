/* Creates the usage totals, and exposes the busiest entries as metrics. */
#include "klamm/base/arena.h"
#include "usage/usage_internal.h"

/* Names that come and go would fill Prometheus with series, so only the busiest are exposed. */
#define EXPOSED_ENTRIES 100

#define USAGE_METRIC(label, suffix, ...)                                          \
    KL_METRIC(label##_##suffix, "klamm_" #label "_" #suffix "_total", KL_COUNTER, \
              .labels = { #label }, .is_collected = true, __VA_ARGS__)

#define USAGE_METRICS(label, whom)                                                            \
    USAGE_METRIC(label, requests, .help = "Requests from each of the 100 busiest " whom "."); \
    USAGE_METRIC(label, received_bytes,                                                       \
                 .help = "Bytes of the requests from each of the 100 busiest " whom ".");     \
    USAGE_METRIC(label, sent_bytes,                                                           \
                 .help = "Bytes of the responses to each of the 100 busiest " whom ".");      \
    USAGE_METRIC(label, throttle_seconds, .per_unit = KL_FROM_MS,                             \
                 .help = "How long each of the 100 busiest " whom " was told to wait.")

USAGE_METRICS(user, "users");
USAGE_METRICS(client_id, "client ids");
USAGE_METRICS(address, "client addresses");

static const struct {
    const struct kl_metric *requests;
    const struct kl_metric *received_bytes;
    const struct kl_metric *sent_bytes;
    const struct kl_metric *throttle_seconds;
} metrics[KL_USAGE_PART_COUNT] = {
    [KL_USAGE_BY_USER] = { &user_requests, &user_received_bytes, &user_sent_bytes,
                           &user_throttle_seconds },
    [KL_USAGE_BY_CLIENT_ID] = { &client_id_requests, &client_id_received_bytes,
                                &client_id_sent_bytes, &client_id_throttle_seconds },
    [KL_USAGE_BY_ADDRESS] = { &address_requests, &address_received_bytes, &address_sent_bytes,
                              &address_throttle_seconds },
};

struct sample {
    struct kl_str name;
    int64_t weight;
    int64_t serial;
    struct kl_usage_counts counts;
};

static int by_weight(const void *left, const void *right)
{
    const struct sample *a = left;
    const struct sample *b = right;
    if (a->weight != b->weight) {
        return a->weight < b->weight ? 1 : -1;
    }
    return (a->serial > b->serial) - (a->serial < b->serial);
}

static void collect_table(struct kl_usage *usage, enum kl_usage_grouping grouping,
                          struct kl_scrape *scrape)
{
    struct kl_arena arena = { 0 };
    struct sample *samples = KL_ARENA_ARRAY(&arena, struct sample, KL_USAGE_TABLE_ENTRIES);
    const struct kl_usage_table *table = &usage->totals.tables[grouping];
    pthread_mutex_lock(&usage->mutex);
    const size_t count = table->count;
    for (size_t i = 0; i < count; i++) {
        const struct kl_usage_entry *entry = &table->entries[i];
        samples[i] = (struct sample){ kl_arena_str(&arena, entry->key.parts[grouping]),
                                      entry->weight, entry->serial, entry->counts };
    }
    pthread_mutex_unlock(&usage->mutex);

    qsort(samples, count, sizeof(*samples), by_weight);
    for (size_t i = 0; i < count && i < EXPOSED_ENTRIES; i++) {
        const struct kl_usage_counts *counts = &samples[i].counts;
        const struct kl_str name = samples[i].name;
        KL_EMIT(scrape, metrics[grouping].requests, counts->requests, name);
        KL_EMIT(scrape, metrics[grouping].received_bytes, counts->received_bytes, name);
        KL_EMIT(scrape, metrics[grouping].sent_bytes, counts->sent_bytes, name);
        KL_EMIT(scrape, metrics[grouping].throttle_seconds, counts->throttle_ms, name);
    }
    kl_arena_fini(&arena);
}

static void collect(void *usage, struct kl_scrape *scrape)
{
    for (enum kl_usage_grouping grouping = 0; grouping < KL_USAGE_PART_COUNT; grouping++) {
        collect_table(usage, grouping, scrape);
    }
}

struct kl_usage *kl_usage_new(void)
{
    struct kl_usage *usage = KL_NEW(struct kl_usage);
    usage->run_id = kl_uuid_random();
    usage->totals.rng.state = kl_random_u64();
    pthread_mutex_init(&usage->mutex, NULL);
    usage->collector = kl_collector_new(collect, usage);
    return usage;
}

void kl_usage_free(struct kl_usage *usage)
{
    if (!usage) {
        return;
    }
    kl_collector_free(usage->collector);
    kl_usage_totals_fini(&usage->totals);
    pthread_mutex_destroy(&usage->mutex);
    free(usage);
}
