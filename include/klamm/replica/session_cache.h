/* The cache of incremental fetch sessions (KIP-227), with least-recently-used eviction.
 *
 * The cache is limited by session count and by memory. When it is full, a consumer's new session
 * can evict only a session that has been unused for min_idle_ms, regardless of size. A follower's
 * new session can also evict the least recently used consumer session. So that one client cannot
 * keep the cache to itself, the sessions of an address that has over half of either limit can also
 * be evicted for other addresses.
 *
 * A session is not tied to a connection. A request checks it out, uses it exclusively on its own
 * loop, and checks it in. The cache is sharded by session id.
 * Threads: any. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "klamm/base/list.h"
#include "klamm/protocol/errors.h"

struct kl_session_cache;

struct kl_session_limits {
    size_t max_sessions;
    size_t max_bytes;
    int64_t min_idle_ms;
};

/* Embedded in a session. */
struct kl_session_slot {
    bool is_follower;
    bool uses_topic_ids;
    uint8_t owner; /* kl_ip_bucket of the address that opened the session. */
    int32_t id;    /* Positive once admitted. */

    /* Private. */
    int32_t next_epoch;
    bool is_checked_out;
    size_t size_bytes;
    int64_t used_ms;
    struct kl_list link; /* Unlinked once the session has left the cache. */
};

struct kl_session_counts {
    size_t sessions;
    size_t bytes;
    int64_t evictions;
};

/* destroy frees a session that has left the cache. It runs with no lock held, on the thread of any
 * caller. */
struct kl_session_cache *kl_session_cache_new(struct kl_session_limits limits,
                                              void (*destroy)(struct kl_session_slot *slot));

/* Destroys the sessions, none of which may be checked out. */
void kl_session_cache_free(struct kl_session_cache *cache);

/* Adds a session, assigns its id, and leaves it checked out. Returns false if there is no room; the
 * caller then still owns slot. */
bool kl_session_cache_admit(struct kl_session_cache *cache, struct kl_session_slot *slot,
                            size_t size_bytes, int64_t now_ms);

/* Checks a session out for the request with this epoch, and increments the session's epoch. The
 * errors are Kafka's: FETCH_SESSION_ID_NOT_FOUND, FETCH_SESSION_TOPIC_ID_ERROR and
 * INVALID_FETCH_SESSION_EPOCH. The last is also returned while another request has the session
 * checked out. */
enum kl_wire_error kl_session_cache_check_out(struct kl_session_cache *cache, int32_t id,
                                              int32_t epoch, bool uses_topic_ids, int64_t now_ms,
                                              struct kl_session_slot **slot);

/* Changes the memory accounted to a checked-out session. Returns false if the cache has no room for
 * the growth, or the session has left the cache. */
bool kl_session_cache_resize(struct kl_session_cache *cache, struct kl_session_slot *slot,
                             size_t size_bytes, int64_t now_ms);

/* Consumes slot, which is destroyed if it was closed or evicted meanwhile. */
void kl_session_cache_check_in(struct kl_session_cache *cache, struct kl_session_slot *slot,
                               int64_t now_ms);

/* Closes a session. Does nothing if there is no session with that id. */
void kl_session_cache_close(struct kl_session_cache *cache, int32_t id);

/* Closes the sessions that were last used before that time. */
void kl_session_cache_expire(struct kl_session_cache *cache, int64_t before_ms);

struct kl_session_counts kl_session_cache_counts(const struct kl_session_cache *cache);
