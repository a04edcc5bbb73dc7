/* The cache's map, eviction order and shared loads. Entries are freed after the mutex has been
 * released, because freeing one may unmap memory or release an entry of another cache. */
#include "fetch/cache.h"

#include <pthread.h>

#include "klamm/base/alloc.h"
#include "klamm/base/clock.h"
#include "klamm/base/map.h"
#include "klamm/metrics/metrics.h"

/* A pending entry that has not been used for this long counts as an ordinary one.
 * Otherwise readers that have gone away would use up the room for read-ahead. */
#define MAX_PENDING_MS 10000

static const char *const kind_names[] = {
    [KL_CACHE_MANIFESTS] = "manifest",
    [KL_CACHE_INDEXES] = "index",
    [KL_CACHE_BLOCKS] = "chunk",
    NULL,
};

#define BY_KIND .labels = { "cache" }, .label_values = kind_names
KL_METRIC(hits, "klamm_tiered_cache_hits_total", KL_COUNTER, BY_KIND,
          .help = "Look-ups in a cache of remote segments that needed no new request.");
KL_METRIC(misses, "klamm_tiered_cache_misses_total", KL_COUNTER, BY_KIND,
          .help = "Look-ups in a cache of remote segments that made a request to the store.");
KL_METRIC(prefetches, "klamm_tiered_cache_prefetches_total", KL_COUNTER, BY_KIND,
          .help = "Requests to the store that were made ahead of a sequential reader.");
KL_METRIC(evictions, "klamm_tiered_cache_evictions_total", KL_COUNTER, BY_KIND,
          .help = "Entries that left a cache of remote segments to make room for others.");
KL_METRIC(usage, "klamm_tiered_cache_usage", KL_GAUGE, BY_KIND,
          .help = "How much of a cache's size setting is in use: entries for manifests, and bytes "
                  "for indexes and chunks.");

struct kl_cache {
    enum kl_cache_kind kind;
    struct kl_cache_limits limits;
    struct kl_executor *executor;

    pthread_mutex_t mutex;
    pthread_cond_t has_loaded;
    struct kl_map entries;
    /* A listed entry that nobody holds is in one of these, the oldest first. */
    struct kl_list used;
    struct kl_list pending;
    struct kl_list dropped; /* To be freed by unlock. */
    int64_t weight;
    int64_t pending_weight; /* Includes entries that are still loading. */
    size_t prefetch_count;
};

static struct kl_cache_entry *entry_of(struct kl_list *link)
{
    return KL_CONTAINER_OF(link, struct kl_cache_entry, link);
}

static void count(const struct kl_cache *cache, const struct kl_metric *metric, int64_t amount)
{
    kl_series_add(kl_metric_series_at(metric, cache->kind), amount);
}

static void unlock(struct kl_cache *cache)
{
    struct kl_list dropped;
    kl_list_init(&dropped);
    for (struct kl_list *link; (link = kl_list_pop_front(&cache->dropped));) {
        kl_list_push_back(&dropped, link);
    }
    pthread_mutex_unlock(&cache->mutex);
    KL_LIST_EACH(link, &dropped) {
        struct kl_cache_entry *entry = entry_of(link);
        free(entry->failure_message);
        entry->free(entry);
    }
}

static void charge(struct kl_cache_entry *entry, int64_t weight)
{
    struct kl_cache *cache = entry->cache;
    const int64_t change = weight - entry->charged_weight;
    entry->charged_weight = weight;
    cache->weight += change;
    cache->pending_weight += entry->is_pending ? change : 0;
    count(cache, &usage, change);
}

static void set_pending(struct kl_cache_entry *entry, bool is_pending)
{
    entry->cache->pending_weight += (is_pending - entry->is_pending) * entry->charged_weight;
    entry->is_pending = is_pending;
}

static void hold(struct kl_cache_entry *entry)
{
    kl_list_remove(&entry->link);
    entry->holder_count++;
}

/* Removes the entry from the map, and drops it unless it is held. */
static void remove_entry(struct kl_cache_entry *entry)
{
    if (entry->is_listed) {
        kl_map_remove(&entry->cache->entries, KL_BYTES_OF(entry->key));
        entry->is_listed = false;
    }
    if (entry->holder_count == 0) {
        charge(entry, 0);
        kl_list_remove(&entry->link);
        kl_list_push_back(&entry->cache->dropped, &entry->link);
    }
}

/* Evicts entries of one list until a new entry of weight room fits, or with 0, until the cache is
 * within its limits. Returns whether it got that far. */
static bool evict(struct kl_cache *cache, struct kl_list *list, int64_t room)
{
    while (cache->weight > cache->limits.capacity - room ||
           cache->entries.count + (room > 0) > cache->limits.max_entries) {
        if (kl_list_is_empty(list)) {
            return false;
        }
        count(cache, &evictions, 1);
        remove_entry(entry_of(list->next));
    }
    return true;
}

static void evict_excess(struct kl_cache *cache)
{
    if (!evict(cache, &cache->used, 0)) {
        (void)evict(cache, &cache->pending, 0);
    }
}

static void release_locked(struct kl_cache_entry *entry)
{
    struct kl_cache *cache = entry->cache;
    if (--entry->holder_count > 0) {
        return;
    }
    if (!entry->is_listed) {
        remove_entry(entry);
        return;
    }
    entry->released_ms = kl_monotonic_ms();
    kl_list_push_back(entry->is_pending ? &cache->pending : &cache->used, &entry->link);
    evict_excess(cache);
}

/* Adds the entry, held for the thread that will load it. */
static void insert(struct kl_cache *cache, struct kl_cache_entry *entry)
{
    entry->cache = cache;
    entry->state = KL_CACHE_LOADING;
    entry->is_listed = true;
    entry->holder_count = 1;
    kl_list_init(&entry->link);
    kl_map_put(&cache->entries, KL_BYTES_OF(entry->key), entry);
    charge(entry, entry->weight);
}

/* Call it without the mutex. Returns with the mutex held. */
static void load_and_lock(struct kl_cache_entry *entry)
{
    struct kl_cache *cache = entry->cache;
    struct kl_error error;
    const enum kl_status status = entry->load(entry, &error);
    pthread_mutex_lock(&cache->mutex);
    if (status == KL_OK) {
        entry->state = KL_CACHE_LOADED;
        charge(entry, entry->weight);
    } else {
        entry->state = KL_CACHE_FAILED;
        entry->failure = status;
        entry->failure_message = kl_strdup(error.message);
        remove_entry(entry);
    }
    pthread_cond_broadcast(&cache->has_loaded);
}

struct kl_cache *kl_cache_new(enum kl_cache_kind kind, struct kl_cache_limits limits,
                              struct kl_executor *executor)
{
    struct kl_cache *cache = KL_NEW(struct kl_cache);
    *cache = (struct kl_cache){ .kind = kind,
                                .limits = limits,
                                .executor = executor,
                                .mutex = PTHREAD_MUTEX_INITIALIZER,
                                .has_loaded = PTHREAD_COND_INITIALIZER };
    kl_list_init(&cache->used);
    kl_list_init(&cache->pending);
    kl_list_init(&cache->dropped);
    return cache;
}

void kl_cache_free(struct kl_cache *cache)
{
    pthread_mutex_lock(&cache->mutex);
    KL_MAP_EACH(struct kl_cache_entry, entry, &cache->entries) {
        KL_ASSERT(entry->holder_count == 0);
        remove_entry(entry);
    }
    KL_ASSERT(cache->weight == 0 && cache->pending_weight == 0);
    unlock(cache);
    kl_map_fini(&cache->entries);
    pthread_cond_destroy(&cache->has_loaded);
    pthread_mutex_destroy(&cache->mutex);
    free(cache);
}

enum kl_status kl_cache_acquire(struct kl_cache *cache, struct kl_cache_entry *candidate,
                                struct kl_cache_entry **entry, bool *has_waited,
                                struct kl_error *error)
{
    pthread_mutex_lock(&cache->mutex);
    struct kl_cache_entry *found = kl_map_get(&cache->entries, KL_BYTES_OF(candidate->key));
    count(cache, found ? &hits : &misses, 1);
    *has_waited |= !found || found->state == KL_CACHE_LOADING;
    if (found) {
        kl_list_push_back(&cache->dropped, &candidate->link);
        hold(found);
        set_pending(found, false);
        while (found->state == KL_CACHE_LOADING) {
            pthread_cond_wait(&cache->has_loaded, &cache->mutex);
        }
    } else {
        found = candidate;
        insert(cache, found);
        evict_excess(cache);
        unlock(cache);
        load_and_lock(found);
    }
    enum kl_status status = KL_OK;
    if (found->state == KL_CACHE_LOADED) {
        *entry = found;
    } else {
        status = kl_fail(error, found->failure, "%s", found->failure_message);
        release_locked(found);
    }
    unlock(cache);
    return status;
}

struct kl_cache_entry *kl_cache_acquire_loaded(struct kl_cache *cache, struct kl_cache_key key)
{
    pthread_mutex_lock(&cache->mutex);
    struct kl_cache_entry *entry = kl_map_get(&cache->entries, KL_BYTES_OF(key));
    if (entry && entry->state == KL_CACHE_LOADED) {
        hold(entry);
    } else {
        entry = NULL;
    }
    unlock(cache);
    return entry;
}

void kl_cache_retain(struct kl_cache_entry *entry)
{
    pthread_mutex_lock(&entry->cache->mutex);
    hold(entry);
    unlock(entry->cache);
}

void kl_cache_release(struct kl_cache_entry *entry)
{
    struct kl_cache *cache = entry->cache;
    pthread_mutex_lock(&cache->mutex);
    release_locked(entry);
    unlock(cache);
}

void kl_cache_release_pending(struct kl_cache_entry *entry)
{
    struct kl_cache *cache = entry->cache;
    pthread_mutex_lock(&cache->mutex);
    set_pending(entry, true);
    release_locked(entry);
    unlock(cache);
}

static void run_prefetch(struct kl_job *job)
{
    struct kl_cache_entry *entry = KL_CONTAINER_OF(job, struct kl_cache_entry, job);
    struct kl_cache *cache = entry->cache;
    load_and_lock(entry);
    cache->prefetch_count--;
    release_locked(entry);
    unlock(cache);
}

bool kl_cache_prefetch(struct kl_cache *cache, struct kl_cache_entry *candidate)
{
    pthread_mutex_lock(&cache->mutex);
    const bool is_present = kl_map_get(&cache->entries, KL_BYTES_OF(candidate->key)) != NULL;
    const bool starts = !is_present && cache->prefetch_count < cache->limits.max_prefetches &&
                        candidate->weight <= cache->limits.capacity / 2 - cache->pending_weight &&
                        evict(cache, &cache->used, candidate->weight);
    if (starts) {
        candidate->is_pending = true;
        insert(cache, candidate);
        cache->prefetch_count++;
        count(cache, &prefetches, 1);
    } else {
        kl_list_push_back(&cache->dropped, &candidate->link);
    }
    unlock(cache);
    if (starts) {
        candidate->job.work = run_prefetch;
        kl_executor_submit(cache->executor, &candidate->job, NULL);
    }
    return is_present || starts;
}

void kl_cache_forget(struct kl_cache *cache, struct kl_uuid segment_id)
{
    pthread_mutex_lock(&cache->mutex);
    KL_MAP_EACH(struct kl_cache_entry, entry, &cache->entries) {
        if (kl_uuid_equal(entry->key.segment_id, segment_id)) {
            remove_entry(entry);
        }
    }
    unlock(cache);
}

static struct kl_cache_entry *first_older_than(struct kl_list *list, int64_t age_ms, int64_t now_ms)
{
    return !kl_list_is_empty(list) && now_ms - entry_of(list->next)->released_ms >= age_ms
               ? entry_of(list->next)
               : NULL;
}

void kl_cache_expire(struct kl_cache *cache, int64_t now_ms)
{
    struct kl_cache_entry *entry;
    pthread_mutex_lock(&cache->mutex);
    while ((entry = first_older_than(&cache->pending, MAX_PENDING_MS, now_ms))) {
        set_pending(entry, false);
        entry->released_ms = now_ms;
        kl_list_remove(&entry->link);
        kl_list_push_back(&cache->used, &entry->link);
    }
    while ((entry = first_older_than(&cache->used, cache->limits.retention_ms, now_ms))) {
        remove_entry(entry);
    }
    unlock(cache);
}
