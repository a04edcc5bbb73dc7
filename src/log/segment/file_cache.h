/* A cache that bounds the number of open segment files.
 *
 * Each open file is stored in a slot (a pointer field) of its owner and guarded by the owner's
 * mutex, so using a file takes no cache-wide lock. Eviction uses the second-chance (clock)
 * algorithm. It only try-locks an owner's mutex, so an owner can call into the cache while holding
 * that mutex without a deadlock.
 *
 * A response pins a file until it is sent, which is up to the client. Responses may therefore pin
 * only half of the cache, and the other half is always there for other readers and for appends.
 * Threads: any. */
#pragma once

#include <pthread.h>

#include "klamm/base/batched_counters.h"
#include "klamm/base/chain.h"
#include "klamm/base/executor.h"
#include "klamm/base/file.h"
#include "klamm/base/list.h"

struct kl_file_cache {
    atomic_size_t limit;
    /* One counter. It includes files that have since been deleted. */
    struct kl_batched_counters *pinned_count;

    pthread_mutex_t mutex;
    struct kl_list handles; /* The next eviction candidate is first. */
    size_t count;
};

/* An open file. The slot that stores it holds one reference. */
struct kl_cached_file {
    struct kl_ref ref;
    struct kl_pin pin; /* Counts the extents, which together hold one reference. */
    struct kl_file file;
    bool was_used; /* Since the last eviction sweep. Guarded by the owner's mutex. */

    /* Private to file_cache.c. */
    struct kl_file_cache *cache;
    struct kl_list link;
    pthread_mutex_t *owner_mutex;
    struct kl_cached_file **slot;
    struct kl_job close_job;
};

void kl_file_cache_init(struct kl_file_cache *cache, size_t limit);

/* Every slot must have been cleared. */
void kl_file_cache_fini(struct kl_file_cache *cache);

/* Evicts files until one more fits. Returns false if too many are pinned. Hold no owner's mutex. */
bool kl_file_cache_make_room(struct kl_file_cache *cache);

/* Consumes file, and stores it in the slot, which must be empty. executor is for its pin. Hold
 * owner_mutex. */
void kl_file_cache_fill(struct kl_file_cache *cache, struct kl_cached_file **slot,
                        pthread_mutex_t *owner_mutex, struct kl_file file,
                        struct kl_executor *executor);

/* Empties the slot, which may already be empty. The file is closed with its last reference.
 * Hold the owner's mutex. */
void kl_file_cache_clear(struct kl_cached_file **slot);

/* Takes a reference, for kl_cached_file_release. Hold the owner's mutex. */
static inline struct kl_cached_file *kl_cached_file_retain(struct kl_cached_file *handle)
{
    handle->was_used = true;
    kl_ref_acquire(&handle->ref);
    return handle;
}

void kl_cached_file_release(struct kl_cached_file *handle);

/* Pins the file for an extent, until kl_pin_release. Hold the owner's mutex. */
struct kl_pin *kl_cached_file_pin(struct kl_cached_file *handle);

/* Whether a response may pin the file: it is already pinned, or under half of the cache is. */
bool kl_cached_file_may_pin(const struct kl_cached_file *handle);

/* Whether the file has more than one reference, as when a response pins it. */
static inline bool kl_cached_file_is_shared(const struct kl_cached_file *handle)
{
    return atomic_load(&handle->ref.count) > 1;
}
