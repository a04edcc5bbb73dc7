/* Bounds the number of open segment files, by closing those that were not used recently. */
#include "segment/file_cache.h"

#include "klamm/metrics/metrics.h"

KL_METRIC(open_files, "klamm_log_open_files", KL_GAUGE,
          .help = "Segment and index files that are held open.");
KL_METRIC(evictions, "klamm_log_file_evictions_total", KL_COUNTER,
          .help = "Files that were closed to make room for others.");

void kl_file_cache_init(struct kl_file_cache *cache, size_t limit)
{
    atomic_init(&cache->limit, limit);
    cache->pinned_count = kl_batched_counters_new(1);
    pthread_mutex_init(&cache->mutex, NULL);
    kl_list_init(&cache->handles);
    cache->count = 0;
}

void kl_file_cache_fini(struct kl_file_cache *cache)
{
    KL_ASSERT(cache->count == 0);
    kl_batched_counters_free(cache->pinned_count);
    pthread_mutex_destroy(&cache->mutex);
}

static void close_handle(struct kl_job *job)
{
    struct kl_cached_file *handle = KL_CONTAINER_OF(job, struct kl_cached_file, close_job);
    kl_file_close(&handle->file);
    kl_metric_add(&open_files, -1);
    free(handle);
}

void kl_cached_file_release(struct kl_cached_file *handle)
{
    if (!kl_ref_release(&handle->ref)) {
        return;
    }
    /* On an event loop, the last reference belonged to a response, and the segment may have been
     * deleted. Closing a deleted file frees its blocks, which can be slow, so an executor does
     * it. */
    if (kl_loop_current()) {
        kl_executor_submit(handle->pin.executor, &handle->close_job, NULL);
    } else {
        close_handle(&handle->close_job);
    }
}

static void count_pinned(struct kl_file_cache *cache, int64_t change)
{
    kl_batched_counters_add(cache->pinned_count, 0, change, cache->limit);
}

static void on_unpinned(struct kl_pin *pin)
{
    struct kl_cached_file *handle = KL_CONTAINER_OF(pin, struct kl_cached_file, pin);
    count_pinned(handle->cache, -1);
    kl_cached_file_release(handle);
}

struct kl_pin *kl_cached_file_pin(struct kl_cached_file *handle)
{
    handle->was_used = true;
    if (atomic_fetch_add(&handle->pin.ref.count, 1) == 0) {
        kl_ref_acquire(&handle->ref);
        count_pinned(handle->cache, 1);
    }
    return &handle->pin;
}

bool kl_cached_file_may_pin(const struct kl_cached_file *handle)
{
    const struct kl_file_cache *cache = handle->cache;
    return handle->pin.ref.count > 0 ||
           kl_batched_counters_estimate(cache->pinned_count, 0) < cache->limit / 2;
}

static bool try_to_evict(struct kl_cached_file *handle)
{
    if (pthread_mutex_trylock(handle->owner_mutex) != 0) {
        return false;
    }
    const bool is_idle = !handle->was_used && !kl_cached_file_is_shared(handle);
    handle->was_used = false;
    if (is_idle) {
        *handle->slot = NULL;
    }
    pthread_mutex_unlock(handle->owner_mutex);
    return is_idle;
}

bool kl_file_cache_make_room(struct kl_file_cache *cache)
{
    const size_t limit = atomic_load(&cache->limit);
    struct kl_list evicted;
    kl_list_init(&evicted);

    pthread_mutex_lock(&cache->mutex);
    for (size_t steps = 2 * cache->count; cache->count >= limit && steps > 0; steps--) {
        struct kl_list *link = kl_list_pop_front(&cache->handles);
        if (try_to_evict(KL_CONTAINER_OF(link, struct kl_cached_file, link))) {
            kl_list_push_back(&evicted, link);
            cache->count--;
        } else {
            kl_list_push_back(&cache->handles, link);
        }
    }
    /* Count only pinned files. A file that was skipped because its owner's mutex was busy can be
     * evicted by the next call. */
    size_t pinned_count = 0;
    if (cache->count >= limit) {
        KL_LIST_EACH(link, &cache->handles) {
            pinned_count +=
                kl_cached_file_is_shared(KL_CONTAINER_OF(link, struct kl_cached_file, link));
        }
    }
    pthread_mutex_unlock(&cache->mutex);

    KL_LIST_EACH(link, &evicted) {
        kl_metric_add(&evictions, 1);
        kl_cached_file_release(KL_CONTAINER_OF(link, struct kl_cached_file, link));
    }
    return pinned_count < limit;
}

void kl_file_cache_fill(struct kl_file_cache *cache, struct kl_cached_file **slot,
                        pthread_mutex_t *owner_mutex, struct kl_file file,
                        struct kl_executor *executor)
{
    KL_ASSERT(*slot == NULL);
    struct kl_cached_file *handle = KL_NEW(struct kl_cached_file);
    kl_ref_init(&handle->ref);
    atomic_init(&handle->pin.intact_size, INT64_MAX);
    handle->pin.fd = file.fd;
    handle->pin.executor = executor;
    handle->pin.on_unpinned = on_unpinned;
    handle->file = file;
    handle->was_used = true;
    handle->cache = cache;
    handle->owner_mutex = owner_mutex;
    handle->slot = slot;
    handle->close_job.work = close_handle;
    *slot = handle;
    kl_metric_add(&open_files, 1);

    pthread_mutex_lock(&cache->mutex);
    kl_list_push_back(&cache->handles, &handle->link);
    cache->count++;
    pthread_mutex_unlock(&cache->mutex);
}

void kl_file_cache_clear(struct kl_cached_file **slot)
{
    struct kl_cached_file *handle = *slot;
    if (!handle) {
        return;
    }
    struct kl_file_cache *cache = handle->cache;
    pthread_mutex_lock(&cache->mutex);
    kl_list_remove(&handle->link);
    cache->count--;
    pthread_mutex_unlock(&cache->mutex);
    *slot = NULL;
    kl_cached_file_release(handle);
}
