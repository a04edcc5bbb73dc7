/* Stores the metrics that clients push, within a memory limit, and emits them at each scrape. */
#include "klamm/telemetry/store.h"

#include <pthread.h>

#include "klamm/base/alloc.h"
#include "klamm/base/clock.h"
#include "klamm/base/deadline_heap.h"
#include "klamm/base/logging.h"
#include "klamm/base/map.h"
#include "klamm/base/vec.h"
#include "klamm/metrics/metrics.h"
#include "klamm/telemetry/otlp.h"

#define MIN_LIFETIME_MS 60000
#define LIFETIME_INTERVALS 3

/* A scrape cuts a longer label, so no more is kept. */
#define MAX_LABEL_BYTES 256

/* What a sample costs beside its labels: its struct here, and the rest of its line in a scrape. */
#define SAMPLE_BYTES 160

/* What an instance costs without samples: its struct, and the first block of its arena. */
#define INSTANCE_BYTES (4 * KL_KIB)

/* klamm.telemetry.max.memory.bytes bounds the series, so max_series never applies. */
#define CLIENT_SERIES                                                                           \
    .labels = { "name", "client_id", "client_instance", "attributes" }, .max_series = SIZE_MAX, \
    .is_collected = true

KL_METRIC(gauges, "klamm_client_metric", KL_GAUGE, CLIENT_SERIES,
          .help = "A gauge that a client last pushed to this broker (KIP-714).");
KL_METRIC(counters, "klamm_client_metric_total", KL_COUNTER, CLIENT_SERIES,
          .help = "A counter that a client last pushed to this broker.");
KL_METRIC(memory, "klamm_telemetry_memory_bytes", KL_GAUGE, .is_collected = true,
          .help = "The memory that pushed metrics take, of klamm.telemetry.max.memory.bytes.");

/* One instance's latest push. Everything that it points to is in its arena. */
struct instance {
    struct kl_uuid id;
    struct kl_str user;
    struct kl_str client_id;
    int32_t subscription_id;
    int64_t pushed_ms;
    bool has_terminated;
    struct kl_deadline expiry;
    KL_VEC(struct kl_otlp_point) samples;
    size_t size_bytes;
    struct kl_arena arena;
};

struct kl_telemetry_store {
    struct kl_collector *collector;

    pthread_mutex_t mutex;   /* Guards the fields below. */
    struct kl_map instances; /* By id. */
    struct kl_deadline_heap expiries;
    size_t size_bytes;
};

static void free_instance(struct instance *instance)
{
    KL_VEC_FINI(&instance->samples);
    kl_arena_fini(&instance->arena);
    free(instance);
}

static void remove_instance(struct kl_telemetry_store *store, struct instance *instance)
{
    kl_map_remove(&store->instances, KL_BYTES_OF(instance->id));
    if (kl_deadline_is_set(&instance->expiry)) {
        kl_deadline_heap_remove(&store->expiries, &instance->expiry);
    }
    store->size_bytes -= instance->size_bytes;
    free_instance(instance);
}

static void expire(struct kl_telemetry_store *store, int64_t now_ms)
{
    for (struct kl_deadline *due; (due = kl_deadline_heap_take_due(&store->expiries, now_ms));) {
        remove_instance(store, KL_CONTAINER_OF(due, struct instance, expiry));
    }
}

static void collect(void *arg, struct kl_scrape *scrape)
{
    struct kl_telemetry_store *store = arg;
    pthread_mutex_lock(&store->mutex);
    expire(store, kl_monotonic_ms());
    KL_MAP_EACH(const struct instance, instance, &store->instances) {
        const struct kl_uuid_text id = kl_uuid_format(instance->id);
        KL_EACH(sample, instance->samples) {
            const struct kl_str labels[] = { sample->name, instance->client_id,
                                             kl_str_from(id.text), sample->attributes };
            kl_scrape_emit_real(scrape, sample->is_counter ? &counters : &gauges, sample->value,
                                labels);
        }
    }
    kl_scrape_emit(scrape, &memory, (int64_t)store->size_bytes, NULL);
    pthread_mutex_unlock(&store->mutex);
}

struct kl_telemetry_store *kl_telemetry_store_new(void)
{
    struct kl_telemetry_store *store = KL_NEW(struct kl_telemetry_store);
    pthread_mutex_init(&store->mutex, NULL);
    store->collector = kl_collector_new(collect, store);
    return store;
}

void kl_telemetry_store_free(struct kl_telemetry_store *store)
{
    kl_collector_free(store->collector);
    KL_MAP_EACH(struct instance, instance, &store->instances) {
        remove_instance(store, instance);
    }
    kl_map_fini(&store->instances);
    kl_deadline_heap_fini(&store->expiries);
    pthread_mutex_destroy(&store->mutex);
    free(store);
}

static struct kl_str copy_label(struct kl_arena *arena, struct kl_str text)
{
    return kl_arena_str(arena, (struct kl_str){ text.data, KL_MIN(text.size, MAX_LABEL_BYTES) });
}

struct builder {
    const struct kl_telemetry_subscription *subscription;
    size_t max_bytes;
    struct instance *instance;
};

static void add_sample(void *arg, const struct kl_otlp_point *point)
{
    const struct builder *builder = arg;
    struct instance *instance = builder->instance;
    if (instance->size_bytes > builder->max_bytes ||
        !kl_telemetry_subscription_wants(builder->subscription, point->name)) {
        return;
    }
    struct kl_otlp_point sample = *point;
    sample.name = copy_label(&instance->arena, point->name);
    sample.attributes = copy_label(&instance->arena, point->attributes);
    KL_VEC_PUSH(&instance->samples, sample);
    instance->size_bytes +=
        SAMPLE_BYTES + sample.name.size + sample.attributes.size + instance->client_id.size;
}

static enum kl_wire_error check_replacement(const struct instance *old,
                                            const struct instance *instance, int32_t interval_ms)
{
    if (old->has_terminated || !kl_str_equal(old->user, instance->user)) {
        return KL_WIRE_INVALID_REQUEST;
    }
    /* A client that has just fetched its subscription waits for as little as half an interval. */
    const bool is_early = instance->pushed_ms - old->pushed_ms < interval_ms / 2 &&
                          instance->subscription_id == old->subscription_id;
    return is_early && !instance->has_terminated ? KL_WIRE_THROTTLING_QUOTA_EXCEEDED : KL_WIRE_NONE;
}

/* Consumes instance unless it returns an error. Hold the mutex. */
static enum kl_wire_error insert(struct kl_telemetry_store *store, struct instance *instance,
                                 int32_t interval_ms, size_t max_bytes)
{
    expire(store, instance->pushed_ms);
    struct instance *old = kl_map_get(&store->instances, KL_BYTES_OF(instance->id));
    const enum kl_wire_error refusal =
        old ? check_replacement(old, instance, interval_ms) : KL_WIRE_NONE;
    if (refusal != KL_WIRE_NONE) {
        return refusal;
    }
    if (store->size_bytes - (old ? old->size_bytes : 0) + instance->size_bytes > max_bytes) {
        KL_LOG_LIMITED(API, WARN,
                       "refused the metrics of client '%.*s': clients' metrics would take more "
                       "than klamm.telemetry.max.memory.bytes (%zu)",
                       KL_STR_ARG(instance->client_id), max_bytes);
        return KL_WIRE_THROTTLING_QUOTA_EXCEEDED;
    }
    if (old) {
        remove_instance(store, old);
    }
    const int64_t lifetime_ms =
        instance->has_terminated ? 0 : (int64_t)interval_ms * LIFETIME_INTERVALS;
    kl_map_put(&store->instances, KL_BYTES_OF(instance->id), instance);
    kl_deadline_heap_set(&store->expiries, &instance->expiry,
                         instance->pushed_ms + KL_MAX(lifetime_ms, MIN_LIFETIME_MS));
    store->size_bytes += instance->size_bytes;
    return KL_WIRE_NONE;
}

enum kl_wire_error kl_telemetry_store_put(struct kl_telemetry_store *store,
                                          const struct kl_telemetry_push *push, size_t max_bytes,
                                          int64_t now_ms)
{
    struct instance *instance = KL_NEW(struct instance);
    instance->id = push->instance_id;
    instance->user = kl_arena_str(&instance->arena, push->user);
    instance->client_id = copy_label(&instance->arena, push->client_id);
    instance->subscription_id = push->subscription->id;
    instance->pushed_ms = now_ms;
    instance->has_terminated = push->is_terminating;
    instance->size_bytes = INSTANCE_BYTES + push->user.size;

    struct builder builder = { push->subscription, max_bytes, instance };
    struct kl_error error;
    enum kl_wire_error refusal = KL_WIRE_INVALID_RECORD;
    if (kl_otlp_read(push->metrics, add_sample, &builder, &error) == KL_OK) {
        pthread_mutex_lock(&store->mutex);
        refusal = insert(store, instance, push->subscription->interval_ms, max_bytes);
        pthread_mutex_unlock(&store->mutex);
    } else {
        KL_LOG_LIMITED(API, WARN, "refused the metrics of client '%.*s': %s",
                       KL_STR_ARG(instance->client_id), error.message);
    }
    if (refusal != KL_WIRE_NONE) {
        free_instance(instance);
    }
    return refusal;
}
