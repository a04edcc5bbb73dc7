/* The fields of struct kl_remote_caches.
 * Threads: immutable, except for the timer, which belongs to the loop. */
#pragma once

#include "fetch/caches.h"

#define KL_CACHE_KIND_COUNT (KL_CACHE_BLOCKS + 1)

struct kl_remote_caches {
    struct kl_objectstore *store;
    const struct kl_keyring *keyring;
    struct kl_cache *of[KL_CACHE_KIND_COUNT];
    int64_t timeouts_ms[KL_CACHE_KIND_COUNT];

    struct kl_block_memory *block_memory;

    struct kl_executor *prefetcher;
    struct kl_loop *expiry_loop;
    struct kl_timer expiry_timer;
};
