/* Runs one coordinator operation for each item of a request, such as a group id or a shard, and
 * collects the results. Operations on different shards run concurrently, so each gets an arena of
 * its own, which is freed when the request ends.
 * Threads: the request's loop. */
#pragma once

#include "klamm/api/request.h"
#include "klamm/coordinator/coordinator.h"
#include "klamm/protocol/types.h"

#define KL_FANOUT_SKIP INT32_MIN

struct kl_fanout_callbacks {
    /* The size of the call struct, whose first field must be its kl_coordinator_op. */
    size_t call_size;

    /* Fills in the zeroed call for an item, except for op.done and op.arena, and returns the
     * coordinator partition to run it on. Alternatively, sets the item's result itself and returns
     * KL_FANOUT_SKIP. */
    int32_t (*prepare)(struct kl_request *request, void *response, size_t item, void *call);

    /* Called when the item's operation has completed, to add its result to the response. */
    void (*collect)(struct kl_request *request, void *response, size_t item, void *call);

    /* Called after the last item. It must end the request. */
    void (*finish)(struct kl_request *request, void *response);
};

/* Runs items 0 to item_count - 1. Retains callbacks and response until the request ends. */
void kl_fanout_run(struct kl_request *request, struct kl_coordinator *coordinator,
                   const struct kl_fanout_callbacks *callbacks, size_t item_count, void *response);

/* Returns ids without duplicates, allocated in the request's arena. Answering each id only once
 * keeps a response from growing larger than the state that it describes. */
struct kl_str_array kl_api_distinct_ids(const struct kl_request *request, struct kl_str_array ids);
