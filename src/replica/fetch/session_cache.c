/* Stores fetch sessions in shards, and evicts the least recently used when the cache is full. */
#include "klamm/replica/session_cache.h"

#include <pthread.h>
#include <stdatomic.h>

#include "klamm/base/address.h"
#include "klamm/base/alloc.h"
#include "klamm/base/clock.h"
#include "klamm/base/map.h"
#include "klamm/base/random.h"

#define SHARD_COUNT 32

struct shard {
    pthread_mutex_t mutex;
    struct kl_map by_id;
    struct kl_list by_use[2]; /* Indexed by is_follower. Least recently used first. */
};

/* What one owner's consumer sessions take. */
struct usage {
    _Atomic int64_t sessions;
    _Atomic int64_t bytes;
};

struct kl_session_cache {
    struct kl_session_limits limits;
    void (*destroy)(struct kl_session_slot *slot);
    atomic_size_t sessions;
    atomic_size_t bytes;
    _Atomic int64_t evictions;
    /* No session can have been idle for min_idle_ms before this time. A client that got no session
     * asks again with every fetch, and this saves searching the shards each time. */
    _Atomic int64_t next_idle_ms;
    struct usage owners[KL_IP_BUCKETS];
    struct shard shards[SHARD_COUNT];
};

struct kl_session_cache *kl_session_cache_new(struct kl_session_limits limits,
                                              void (*destroy)(struct kl_session_slot *slot))
{
    struct kl_session_cache *cache = KL_NEW(struct kl_session_cache);
    cache->limits = limits;
    cache->destroy = destroy;
    for (size_t i = 0; i < SHARD_COUNT; i++) {
        pthread_mutex_init(&cache->shards[i].mutex, NULL);
        kl_list_init(&cache->shards[i].by_use[0]);
        kl_list_init(&cache->shards[i].by_use[1]);
    }
    return cache;
}

void kl_session_cache_free(struct kl_session_cache *cache)
{
    kl_session_cache_expire(cache, INT64_MAX);
    for (size_t i = 0; i < SHARD_COUNT; i++) {
        kl_map_fini(&cache->shards[i].by_id);
        pthread_mutex_destroy(&cache->shards[i].mutex);
    }
    free(cache);
}

static struct shard *lock_shard(struct kl_session_cache *cache, int32_t id)
{
    struct shard *shard = &cache->shards[(uint32_t)id % SHARD_COUNT];
    pthread_mutex_lock(&shard->mutex);
    return shard;
}

static void mark_used(struct shard *shard, struct kl_session_slot *slot, int64_t now_ms)
{
    slot->used_ms = now_ms;
    kl_list_remove(&slot->link);
    kl_list_push_back(&shard->by_use[slot->is_follower], &slot->link);
}

static void add_usage(struct kl_session_cache *cache, const struct kl_session_slot *slot,
                      int64_t sessions, int64_t bytes)
{
    if (!slot->is_follower) {
        cache->owners[slot->owner].sessions += sessions;
        cache->owners[slot->owner].bytes += bytes;
    }
}

/* Closes the session unless it was used at or after before_ms. */
static bool close_if_older(struct kl_session_cache *cache, int32_t id, int64_t before_ms)
{
    struct shard *shard = lock_shard(cache, id);
    struct kl_session_slot *slot = kl_map_get(&shard->by_id, KL_BYTES_OF(id));
    if (!slot || slot->used_ms >= before_ms) {
        pthread_mutex_unlock(&shard->mutex);
        return false;
    }
    kl_map_remove(&shard->by_id, KL_BYTES_OF(id));
    kl_list_remove(&slot->link);
    atomic_fetch_sub(&cache->sessions, 1);
    atomic_fetch_sub(&cache->bytes, slot->size_bytes);
    add_usage(cache, slot, -1, -(int64_t)slot->size_bytes);
    const bool is_checked_out = slot->is_checked_out;
    pthread_mutex_unlock(&shard->mutex);

    if (!is_checked_out) {
        cache->destroy(slot);
    }
    return true;
}

struct candidate {
    int32_t id; /* Zero for none. */
    int64_t used_ms;
};

static void consider_shard(struct shard *shard, bool followers_too, struct candidate *oldest)
{
    pthread_mutex_lock(&shard->mutex);
    for (size_t kind = 0; kind <= (size_t)followers_too; kind++) {
        if (!kl_list_is_empty(&shard->by_use[kind])) {
            const struct kl_session_slot *slot =
                KL_CONTAINER_OF(shard->by_use[kind].next, struct kl_session_slot, link);
            if (slot->used_ms < oldest->used_ms) {
                *oldest = (struct candidate){ slot->id, slot->used_ms };
            }
        }
    }
    pthread_mutex_unlock(&shard->mutex);
}

static struct candidate least_recently_used(struct kl_session_cache *cache, bool followers_too)
{
    struct candidate oldest = { 0, INT64_MAX };
    for (size_t i = 0; i < SHARD_COUNT; i++) {
        consider_shard(&cache->shards[i], followers_too, &oldest);
    }
    return oldest;
}

/* Whether an owner would have over half of the sessions or of the memory, with that much more. */
static bool is_over_half(const struct kl_session_cache *cache, size_t owner, size_t sessions,
                         size_t bytes)
{
    return (size_t)cache->owners[owner].sessions + sessions >
               (cache->limits.max_sessions + 1) / 2 ||
           (size_t)cache->owners[owner].bytes + bytes > cache->limits.max_bytes / 2;
}

/* One of the consumer sessions of an owner that has over half of the cache, if there is one. */
static struct candidate of_largest_owner(struct kl_session_cache *cache)
{
    size_t owner = 0;
    while (owner < KL_IP_BUCKETS && !is_over_half(cache, owner, 0, 0)) {
        owner++;
    }
    struct candidate found = { 0 };
    for (size_t i = 0; owner < KL_IP_BUCKETS && i < SHARD_COUNT && found.id == 0; i++) {
        struct shard *shard = lock_shard(cache, (int32_t)i);
        KL_LIST_EACH(link, &shard->by_use[false]) {
            const struct kl_session_slot *slot =
                KL_CONTAINER_OF(link, struct kl_session_slot, link);
            if (slot->owner == owner) {
                found = (struct candidate){ slot->id, slot->used_ms };
                break;
            }
        }
        pthread_mutex_unlock(&shard->mutex);
    }
    return found;
}

/* Returns false if no session may be evicted. Returns true after an eviction, and also if another
 * thread used or closed the chosen session first, so that the caller tries again. */
static bool evict_one(struct kl_session_cache *cache, const struct kl_session_slot *newcomer,
                      size_t growth_bytes, int64_t now_ms)
{
    struct candidate victim = { 0 };
    if (now_ms >= atomic_load(&cache->next_idle_ms)) {
        victim = least_recently_used(cache, true);
        const int64_t idle_at_ms =
            kl_deadline_ms(KL_MIN(victim.used_ms, now_ms), cache->limits.min_idle_ms);
        if (now_ms < idle_at_ms) {
            atomic_store(&cache->next_idle_ms, idle_at_ms);
            victim.id = 0;
        }
    }
    if (victim.id == 0 && newcomer->is_follower) {
        victim = least_recently_used(cache, false);
    } else if (victim.id == 0 && !is_over_half(cache, newcomer->owner, 1, growth_bytes)) {
        victim = of_largest_owner(cache);
    }
    if (victim.id != 0 && close_if_older(cache, victim.id, victim.used_ms + 1)) {
        atomic_fetch_add(&cache->evictions, 1);
    }
    return victim.id != 0;
}

static bool take(atomic_size_t *used, size_t amount, size_t limit)
{
    size_t before = atomic_load(used);
    do {
        if (before + amount > limit) {
            return false;
        }
    } while (!atomic_compare_exchange_weak(used, &before, before + amount));
    return true;
}

static bool reserve(struct kl_session_cache *cache, atomic_size_t *used, size_t amount,
                    size_t limit, const struct kl_session_slot *slot, int64_t now_ms)
{
    const size_t growth_bytes = used == &cache->bytes ? amount : 0;
    while (!take(used, amount, limit)) {
        if (amount > limit || !evict_one(cache, slot, growth_bytes, now_ms)) {
            return false;
        }
    }
    return true;
}

bool kl_session_cache_admit(struct kl_session_cache *cache, struct kl_session_slot *slot,
                            size_t size_bytes, int64_t now_ms)
{
    const struct kl_session_limits *limits = &cache->limits;
    if (!reserve(cache, &cache->bytes, size_bytes, limits->max_bytes, slot, now_ms)) {
        return false;
    }
    if (!reserve(cache, &cache->sessions, 1, limits->max_sessions, slot, now_ms)) {
        atomic_fetch_sub(&cache->bytes, size_bytes);
        return false;
    }
    slot->next_epoch = 1;
    slot->is_checked_out = true;
    slot->size_bytes = size_bytes;
    kl_list_init(&slot->link);
    add_usage(cache, slot, 1, (int64_t)size_bytes);

    for (bool is_unique = false; !is_unique;) {
        slot->id = (int32_t)(1 + (kl_random_u64() % INT32_MAX));
        struct shard *shard = lock_shard(cache, slot->id);
        is_unique = !kl_map_get(&shard->by_id, KL_BYTES_OF(slot->id));
        if (is_unique) {
            kl_map_put(&shard->by_id, KL_BYTES_OF(slot->id), slot);
            mark_used(shard, slot, now_ms);
        }
        pthread_mutex_unlock(&shard->mutex);
    }
    return true;
}

enum kl_wire_error kl_session_cache_check_out(struct kl_session_cache *cache, int32_t id,
                                              int32_t epoch, bool uses_topic_ids, int64_t now_ms,
                                              struct kl_session_slot **slot)
{
    enum kl_wire_error error = KL_WIRE_NONE;
    struct shard *shard = lock_shard(cache, id);
    struct kl_session_slot *found = kl_map_get(&shard->by_id, KL_BYTES_OF(id));
    if (!found) {
        error = KL_WIRE_FETCH_SESSION_ID_NOT_FOUND;
    } else if (found->next_epoch != epoch || found->is_checked_out) {
        error = KL_WIRE_INVALID_FETCH_SESSION_EPOCH;
    } else if (found->uses_topic_ids != uses_topic_ids) {
        error = KL_WIRE_FETCH_SESSION_TOPIC_ID_ERROR;
    } else {
        found->next_epoch = epoch == INT32_MAX ? 1 : epoch + 1;
        found->is_checked_out = true;
        mark_used(shard, found, now_ms);
        *slot = found;
    }
    pthread_mutex_unlock(&shard->mutex);
    return error;
}

bool kl_session_cache_resize(struct kl_session_cache *cache, struct kl_session_slot *slot,
                             size_t size_bytes, int64_t now_ms)
{
    /* Only the request that has checked the session out writes size_bytes, so it may read it
     * without the lock. */
    const size_t old_bytes = slot->size_bytes;
    if (size_bytes == old_bytes) {
        return true;
    }
    const size_t growth = size_bytes > old_bytes ? size_bytes - old_bytes : 0;
    if (!reserve(cache, &cache->bytes, growth, cache->limits.max_bytes, slot, now_ms)) {
        return false;
    }
    struct shard *shard = lock_shard(cache, slot->id);
    const bool is_cached = kl_list_is_linked(&slot->link);
    slot->size_bytes = size_bytes;
    add_usage(cache, slot, 0, is_cached ? (int64_t)size_bytes - (int64_t)old_bytes : 0);
    atomic_fetch_sub(&cache->bytes, is_cached ? old_bytes + growth - size_bytes : growth);
    pthread_mutex_unlock(&shard->mutex);
    return is_cached;
}

void kl_session_cache_check_in(struct kl_session_cache *cache, struct kl_session_slot *slot,
                               int64_t now_ms)
{
    struct shard *shard = lock_shard(cache, slot->id);
    const bool is_cached = kl_list_is_linked(&slot->link);
    slot->is_checked_out = false;
    if (is_cached) {
        mark_used(shard, slot, now_ms);
    }
    pthread_mutex_unlock(&shard->mutex);

    if (!is_cached) {
        cache->destroy(slot);
    }
}

void kl_session_cache_close(struct kl_session_cache *cache, int32_t id)
{
    close_if_older(cache, id, INT64_MAX);
}

void kl_session_cache_expire(struct kl_session_cache *cache, int64_t before_ms)
{
    for (size_t i = 0; i < SHARD_COUNT; i++) {
        for (;;) {
            struct candidate oldest = { 0, before_ms };
            consider_shard(&cache->shards[i], true, &oldest);
            if (oldest.id == 0) {
                break;
            }
            close_if_older(cache, oldest.id, before_ms);
        }
    }
}

struct kl_session_counts kl_session_cache_counts(const struct kl_session_cache *cache)
{
    return (struct kl_session_counts){
        .sessions = atomic_load(&cache->sessions),
        .bytes = atomic_load(&cache->bytes),
        .evictions = atomic_load(&cache->evictions),
    };
}
