/* Counts how often each name occurs in a request, so that one which is repeated can be refused
 * and answered once.
 * Threads: owner only. */
#pragma once

#include "klamm/base/arena.h"
#include "klamm/base/map.h"
#include "klamm/controller/operation.h"

/* The result dies with the arena. */
struct kl_mentions *kl_mentions_new(struct kl_arena *arena);

/* Retains the memory of key. */
void kl_mentions_add(struct kl_mentions *mentions, struct kl_bytes key);

/* How often key was added; then 0 ever after. */
size_t kl_mentions_take(struct kl_mentions *mentions, struct kl_bytes key);

#define KL_NAMED_TWICE                             \
    ((struct kl_verdict){ KL_WIRE_INVALID_REQUEST, \
                          KL_STR("The request names this more than once.") })
