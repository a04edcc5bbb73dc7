/* Batches per-partition requests to the controller. One request is in flight at a time, and the
 * partitions that are added meanwhile go into the next one.
 * Threads: the control loop. */
#pragma once

#include "klamm/base/arena.h"
#include "klamm/protocol/schema.h"
#include "manager/replica_manager.h"

struct kl_request_batcher;

struct kl_request_batch_kind {
    const struct kl_api_schema *schema;

    /* Builds the request in arena. Returns NULL if none of the partitions needs it any more. The
     * partitions are sorted by topic id, then index. */
    const void *(*build)(struct kl_replica_manager *replicas,
                         struct kl_partition *const *partitions, size_t count,
                         struct kl_arena *arena);

    /* response is NULL if none arrived. The callback may add partitions again. It returns false if
     * anything failed, which delays the next request briefly. */
    bool (*handle_response)(struct kl_replica_manager *replicas, const void *request,
                            const void *response);
};

/* Retains kind. Threads: any. */
struct kl_request_batcher *kl_request_batcher_new(struct kl_replica_manager *replicas,
                                                  const struct kl_request_batch_kind *kind);

/* Queues and retains partition. Does nothing if it is already queued. */
void kl_request_batcher_add(struct kl_request_batcher *batcher, struct kl_partition *partition);

/* Stops sending, and ignores the response to the request in flight. */
void kl_request_batcher_stop(struct kl_request_batcher *batcher);

/* The controller client must have stopped. Threads: any. */
void kl_request_batcher_free(struct kl_request_batcher *batcher);
