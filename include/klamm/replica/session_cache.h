/* Which incremental fetch sessions (KIP-227) exist, and who is using each.
 *
 * The cache is bounded by count and by memory. When it is full, only a session that has gone
 * unused for min_idle_ms makes room for a consumer's, however small it is at that moment; a
 * follower's also displaces the consumer session that was used longest ago.
 *
 * A session belongs to no connection, so a request checks it out, has it to itself on whichever
 * loop it runs, and checks it in. The cache is sharded by session id.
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
    int32_t id; /* Positive once admitted. */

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

/* destroy frees a session that has left the cache. It runs unlocked, on any caller's thread. */
struct kl_session_cache *kl_session_cache_new(struct kl_session_limits limits,
                                              void (*destroy)(struct kl_session_slot *slot));

/* Destroys the sessions, none of which may be checked out. */
void kl_session_cache_free(struct kl_session_cache *cache);

/* Gives slot an id, and leaves it checked out. False if there is no room; the caller then keeps
 * it. */
bool kl_session_cache_admit(struct kl_session_cache *cache, struct kl_session_slot *slot,
                            size_t size_bytes, int64_t now_ms);

/* Checks a session out for the request with this epoch, and moves it on to the next epoch. The
 * refusals are Kafka's: FETCH_SESSION_ID_NOT_FOUND, FETCH_SESSION_TOPIC_ID_ERROR, and
 * INVALID_FETCH_SESSION_EPOCH, which is also the answer while another request has the session. */
enum kl_wire_error kl_session_cache_check_out(struct kl_session_cache *cache, int32_t id,
                                              int32_t epoch, bool uses_topic_ids, int64_t now_ms,
                                              struct kl_session_slot **slot);

/* Changes what a checked-out session is charged. False if it cannot grow that far. */
bool kl_session_cache_resize(struct kl_session_cache *cache, struct kl_session_slot *slot,
                             size_t size_bytes, int64_t now_ms);

/* Consumes slot, which is destroyed if it was closed or evicted meanwhile. */
void kl_session_cache_check_in(struct kl_session_cache *cache, struct kl_session_slot *slot,
                               int64_t now_ms);

/* Harmless if there is no such session. */
void kl_session_cache_close(struct kl_session_cache *cache, int32_t id);

/* Closes the sessions that were last used before that time. */
void kl_session_cache_expire(struct kl_session_cache *cache, int64_t before_ms);

struct kl_session_counts kl_session_cache_counts(const struct kl_session_cache *cache);
