/* A cache of things that are loaded from the object store, with a limit on their total weight.
 * Threads that want the same entry share one load. A failure is not cached.
 *
 * The least recently used entries are evicted first. An entry is pending if it was loaded ahead
 * and not yet used, or if a reader has said that it will come back to it. Pending entries go last,
 * and nothing is loaded ahead while they take half the capacity. An entry that is held is never
 * evicted, so the cache can exceed its capacity by what its readers hold.
 * Threads: any. */
#pragma once

#include "klamm/base/executor.h"
#include "klamm/base/list.h"
#include "klamm/base/uuid.h"

struct kl_cache;

/* Labels the metrics. */
enum kl_cache_kind {
    KL_CACHE_MANIFESTS,
    KL_CACHE_INDEXES,
    KL_CACHE_BLOCKS,
};

struct kl_cache_key {
    struct kl_uuid segment_id;
    int64_t part;
};

enum kl_cache_state {
    KL_CACHE_LOADING,
    KL_CACHE_LOADED,
    KL_CACHE_FAILED,
};

/* Embedded in the cached object. Zero it, and set the public fields. */
struct kl_cache_entry {
    struct kl_cache_key key;
    int64_t weight; /* What loading it takes. load may change it to what keeping it takes. */
    /* These two run with no lock held. load runs at most once, and may block. */
    enum kl_status (*load)(struct kl_cache_entry *entry, struct kl_error *error);
    void (*free)(struct kl_cache_entry *entry);

    /* Private. */
    struct kl_cache *cache;
    enum kl_cache_state state;
    size_t holder_count;
    int64_t charged_weight;
    bool is_listed; /* The cache's map has it. */
    bool is_pending;
    struct kl_list link;
    int64_t released_ms;
    enum kl_status failure;
    char *failure_message;
    struct kl_job job;
};

struct kl_cache_limits {
    int64_t capacity;
    size_t max_entries;
    int64_t retention_ms;  /* How long an entry stays after its last use. */
    size_t max_prefetches; /* Running at once. The executor must have a thread for each. */
};

/* Retains executor. */
struct kl_cache *kl_cache_new(enum kl_cache_kind kind, struct kl_cache_limits limits,
                              struct kl_executor *executor);

/* No entry may be held, and the executor must have finished the cache's loads. */
void kl_cache_free(struct kl_cache *cache);

/* Consumes candidate, and holds the entry with its key in *entry. If the cache has none, candidate
 * becomes that entry, and is loaded on this thread. Sets *has_waited if the entry was not loaded
 * yet. Blocks. */
KL_MUST_USE enum kl_status kl_cache_acquire(struct kl_cache *cache,
                                            struct kl_cache_entry *candidate,
                                            struct kl_cache_entry **entry, bool *has_waited,
                                            struct kl_error *error);

/* Holds and returns the entry if it is loaded, and otherwise returns NULL. */
struct kl_cache_entry *kl_cache_acquire_loaded(struct kl_cache *cache, struct kl_cache_key key);

/* Holds an entry once more, for a caller that holds it or is loading it. */
void kl_cache_retain(struct kl_cache_entry *entry);
void kl_cache_release(struct kl_cache_entry *entry);

/* Releases an entry that the caller expects to acquire again soon. */
void kl_cache_release_pending(struct kl_cache_entry *entry);

/* Consumes candidate, and starts loading it on the executor unless the cache has its key. Returns
 * false if there is no room or no thread for it. */
bool kl_cache_prefetch(struct kl_cache *cache, struct kl_cache_entry *candidate);

/* Drops a segment's entries. Those that are held go when they are released. */
void kl_cache_forget(struct kl_cache *cache, struct kl_uuid segment_id);

/* Evicts the entries that are past their retention. Call it about once a second. */
void kl_cache_expire(struct kl_cache *cache, int64_t now_ms);
