/* Runs an operation for each of a request's ids or shards, several at a time. Operations on
 * different shards run at once, so each gets an arena of its own, which lasts as the request does.
 * Threads: the request's loop. */
#pragma once

#include "klamm/api/request.h"
#include "klamm/coordinator/coordinator.h"
#include "klamm/protocol/types.h"

#define KL_FANOUT_SKIP INT32_MIN

struct kl_fanout_callbacks {
    size_t call_size; /* Of a struct that begins with its kl_coordinator_op. */

    /* Fills in the zeroed call for an item, but for the op's done and arena, and returns the
     * partition to run it on; or settles the item itself and returns KL_FANOUT_SKIP. */
    int32_t (*prepare)(struct kl_request *request, void *response, size_t item, void *call);

    /* The item's operation is done. */
    void (*collect)(struct kl_request *request, void *response, size_t item, void *call);

    /* After the last item. Ends the request. */
    void (*finish)(struct kl_request *request, void *response);
};

/* Retains plan and response. */
void kl_fanout_run(struct kl_request *request, struct kl_coordinator *coordinator,
                   const struct kl_fanout_callbacks *callbacks, size_t item_count, void *response);

/* The ids without repeats, in the request's arena. An id is answered once however often it is
 * named, so a reply cannot outgrow the state that it describes. */
struct kl_str_array kl_api_distinct_ids(const struct kl_request *request, struct kl_str_array ids);
