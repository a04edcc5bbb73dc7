/* Serves a Fetch request from a consumer or a follower: its session, its reads and its wait.
 *
 * A fetch that has too little parks on its partitions and holds no thread. Within a session it
 * touches only the partitions that the request lists or that have changed. Records that are not in
 * the page cache are brought there by a worker.
 * Threads: any loop; a fetch stays on the loop that started it. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "klamm/base/arena.h"
#include "klamm/protocol/messages/fetch.h"

struct kl_fetch;
struct kl_replica_manager;

/* As the max_bytes of a Klamm follower's request: it wants no records and states no position, and
 * is answered as soon as a high watermark moves. Answering its ordinary fetch for that would leave
 * the leader with no fetch to put the next records in for a whole round trip. */
#define KL_FETCH_WATERMARKS_ONLY (-1)

struct kl_fetch_options {
    const struct kl_fetch_request *request; /* Retained until on_done. */
    int16_t version;
    struct kl_arena *arena; /* Holds the fetch, the response, and the pins of its records. */
    size_t max_partitions;  /* A session that grows past this is closed. */

    /* The request claims to be a follower's, and the client has the right to. */
    bool is_trusted_follower;
    bool (*may_read)(void *arg, struct kl_str topic);

    /* Runs exactly once, and may finish the arena. The response lacks only its leader hints. */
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

/* Nobody will read the response. Ends the fetch soon, perhaps inside this call, without noting in
 * its session that anything was seen. */
void kl_fetch_abandon(struct kl_fetch *fetch);
