/* Carries news about partitions to the controller: one request at a time, for as many partitions
 * as have something to say by then.
 * Threads: the control loop. */
#pragma once

#include "klamm/base/arena.h"
#include "klamm/protocol/schema.h"
#include "manager/replica_manager.h"

struct kl_request_batcher;

struct kl_request_batch_kind {
    const struct kl_api_schema *schema;

    /* Returns the request, built in arena, or NULL if these partitions have nothing to say any
     * more. They are sorted by topic id, then index. */
    const void *(*build)(struct kl_replica_manager *replicas,
                         struct kl_partition *const *partitions, size_t count,
                         struct kl_arena *arena);

    /* response is NULL if none came. It may add partitions again. Returns false if anything
     * failed, which makes the next request wait a little. */
    bool (*handle_response)(struct kl_replica_manager *replicas, const void *request,
                            const void *response);
};

/* Retains errand. Threads: any. */
struct kl_request_batcher *kl_request_batcher_new(struct kl_replica_manager *replicas,
                                                  const struct kl_request_batch_kind *kind);

/* Retains partition. Harmless if it is waiting already. */
void kl_request_batcher_add(struct kl_request_batcher *batcher, struct kl_partition *partition);

/* Sends nothing more, and ignores the answer that is outstanding. */
void kl_request_batcher_stop(struct kl_request_batcher *batcher);

/* The cluster link must have stopped. Threads: any. */
void kl_request_batcher_free(struct kl_request_batcher *batcher);
