/* Set operations on ordered lists of broker ids. Results keep the order of the inputs and are
 * allocated in the arena.
 * Threads: any. */
#pragma once

#include "klamm/base/arena.h"
#include "klamm/metadata/image.h"

#define KL_NO_IDS ((struct kl_broker_ids){ NULL, 0 })

struct kl_broker_ids kl_ids_one(struct kl_arena *arena, int32_t id);
struct kl_broker_ids kl_ids_copy(struct kl_arena *arena, struct kl_broker_ids ids);
struct kl_broker_ids kl_ids_union(struct kl_arena *arena, struct kl_broker_ids a,
                                  struct kl_broker_ids b);
struct kl_broker_ids kl_ids_intersect(struct kl_arena *arena, struct kl_broker_ids a,
                                      struct kl_broker_ids b);
struct kl_broker_ids kl_ids_subtract(struct kl_arena *arena, struct kl_broker_ids a,
                                     struct kl_broker_ids b);
struct kl_broker_ids kl_ids_without(struct kl_arena *arena, struct kl_broker_ids ids, int32_t id);

bool kl_ids_contain_all(struct kl_broker_ids whole, struct kl_broker_ids part);
