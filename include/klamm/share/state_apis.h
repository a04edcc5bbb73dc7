/* Converts between struct kl_share_request and the messages of the share coordinator's five APIs,
 * for the persister that sends them and the handlers that answer them. A message names one group
 * and one operation, and any number of partitions.
 * Threads: any. */
#pragma once

#include "klamm/protocol/schema.h"
#include "klamm/share/state.h"

/* Every result is allocated in arena, and points into the function's input. */
struct kl_share_state_api {
    const struct kl_api_schema *schema;
    /* requests must not be empty. Neighbours with the same topic share an entry in the message. */
    void *(*build_request)(struct kl_share_requests requests, struct kl_arena *arena);
    struct kl_share_requests (*parse_request)(const void *body, struct kl_arena *arena);
    void *(*build_response)(struct kl_share_requests requests, struct kl_arena *arena);
    /* The results have a null group id. */
    struct kl_share_requests (*parse_response)(const void *body, struct kl_arena *arena);
};

extern const struct kl_share_state_api kl_share_state_apis[KL_SHARE_OPERATION_COUNT];
