/* Keeps a bounded number of segment files open.
 *
 * A handle lives in a slot of its owner, under the owner's mutex, so using one takes no shared
 * lock. Eviction gives each handle a second chance and only tries the owner's mutex, which is why
 * an owner may call in here while holding it.
 * Threads: any. */
#pragma once

#include <pthread.h>

#include "klamm/base/chain.h"
#include "klamm/base/file.h"
#include "klamm/base/list.h"
#include "klamm/base/workers.h"

struct kl_file_cache {
    struct kl_workers *workers;
    atomic_size_t limit;

    pthread_mutex_t mutex;
    struct kl_list handles; /* The next to be considered for eviction comes first. */
    size_t count;
};

/* An open file. Its slot holds one reference to the pin. */
struct kl_cached_file {
    struct kl_pin pin;
    struct kl_file file;
    bool was_used; /* Since eviction last passed. Under the owner's mutex. */

    /* Private. */
    struct kl_file_cache *cache;
    struct kl_list link;
    pthread_mutex_t *owner_mutex;
    struct kl_cached_file **slot;
    struct kl_job close_job;
};

void kl_file_cache_init(struct kl_file_cache *cache, struct kl_workers *workers, size_t limit);

/* Every slot must have been cleared. */
void kl_file_cache_fini(struct kl_file_cache *cache);

/* Closes files until one more fits. False if too many are pinned. Hold no owner's mutex. */
bool kl_file_cache_make_room(struct kl_file_cache *cache);

/* Consumes file, and fills the empty slot. Hold owner_mutex. */
void kl_file_cache_fill(struct kl_file_cache *cache, struct kl_cached_file **slot,
                        pthread_mutex_t *owner_mutex, struct kl_file file);

/* Empties the slot, which may be empty already. The file closes with its last pin. Hold the
 * owner's mutex. */
void kl_file_cache_clear(struct kl_cached_file **slot);

/* Takes a reference, for kl_cached_file_release. Hold the owner's mutex. */
static inline struct kl_cached_file *kl_cached_file_retain(struct kl_cached_file *handle)
{
    handle->was_used = true;
    kl_ref_acquire(&handle->pin.ref);
    return handle;
}

static inline void kl_cached_file_release(struct kl_cached_file *handle)
{
    kl_pin_release(&handle->pin);
}

/* Whether more than one reference exists. */
static inline bool kl_cached_file_is_shared(const struct kl_cached_file *handle)
{
    return atomic_load(&handle->pin.ref.count) > 1;
}
