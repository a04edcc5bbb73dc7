/* Serves a Fetch request from a consumer or a follower, including its session and its long poll.
 *
 * A fetch with less than min_bytes waits for changes to its partitions without holding a thread. In
 * a session (KIP-227) it reads only the partitions that the request lists or that have changed. A
 * worker loads the records of each partition that are not in the page cache. If that is slow, the
 * fetch responds without that partition. Records in the remote tier are loaded apart from the
 * fetch, which never holds back local records for them; a later fetch finds them loaded. Threads:
 * any loop; a fetch stays on the loop that started it. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "klamm/base/arena.h"
#include "klamm/protocol/messages/fetch.h"

struct kl_fetch;
struct kl_replica_manager;

/* A Klamm follower sends this as max_bytes to ask for high watermarks only. The leader returns no
 * records, ignores the fetch offsets, and responds as soon as a high watermark moves. If the leader
 * completed the follower's ordinary fetch for that instead, new records would have to wait a round
 * trip for the next fetch. */
#define KL_FETCH_WATERMARKS_ONLY (-1)

struct kl_fetch_options {
    const struct kl_fetch_request *request; /* Retained until on_done. */
    int16_t version;
    /* Holds the fetch and its response, and keeps the records' segments pinned. */
    struct kl_arena *arena;
    uint8_t owner;         /* kl_ip_bucket of the client's address, if it asks for a new session. */
    size_t max_partitions; /* A session that grows past this is closed. */
    /* The response, which holds a copy of any records from the remote tier, must stay small. */
    bool is_memory_short;

    /* The request has a replica id, and the client is authorised to act as a follower. */
    bool is_trusted_follower;
    bool (*may_read)(void *arg, struct kl_str topic);

    /* Runs exactly once, and may free the arena. The caller must still add the current leader to
     * partitions with errors (KIP-951). */
    void (*on_done)(void *arg, struct kl_fetch_response *response);
    void *arg;
};

/* The broker that a request comes from, or a negative number for a consumer. */
static inline int32_t kl_fetch_replica_id(const struct kl_fetch_request *request, int16_t version)
{
    return version >= 15 ? request->replica_state.replica_id : request->replica_id;
}

/* Returns NULL if on_done has already run, inside this call. Otherwise the fetch is waiting, and
 * valid until on_done. */
struct kl_fetch *kl_fetch_start(struct kl_replica_manager *replicas,
                                const struct kl_fetch_options *options);

/* Makes a waiting fetch respond with what it has, as if max_wait_ms had passed. It does not
 * complete inside this call. */
void kl_fetch_expire(struct kl_fetch *fetch);

/* Call when the response will not be sent. Completes the fetch inside this call, without
 * recording in the session that the client received anything. */
void kl_fetch_abandon(struct kl_fetch *fetch);
