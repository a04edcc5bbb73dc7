/* Set operations on ordered lists of broker ids. */
#include "partitions/broker_ids.h"

#include "klamm/base/vec.h"

struct kl_broker_ids kl_ids_one(struct kl_arena *arena, int32_t id)
{
    return kl_ids_copy(arena, (struct kl_broker_ids){ &id, 1 });
}

struct kl_broker_ids kl_ids_copy(struct kl_arena *arena, struct kl_broker_ids ids)
{
    return kl_ids_subtract(arena, ids, KL_NO_IDS);
}

/* Appends to to[count...] the ids of from that are in filter if is_in is true, or else those that
 * are not. Returns the new count. */
static size_t append(int32_t *to, size_t count, struct kl_broker_ids from,
                     struct kl_broker_ids filter, bool is_in)
{
    KL_EACH(id, from) {
        if (kl_broker_ids_contain(filter, *id) == is_in) {
            to[count++] = *id;
        }
    }
    return count;
}

struct kl_broker_ids kl_ids_union(struct kl_arena *arena, struct kl_broker_ids a,
                                  struct kl_broker_ids b)
{
    int32_t *items = KL_ARENA_ARRAY(arena, int32_t, a.count + b.count);
    return (struct kl_broker_ids){ items, append(items, append(items, 0, a, KL_NO_IDS, false), b, a,
                                                 false) };
}

struct kl_broker_ids kl_ids_intersect(struct kl_arena *arena, struct kl_broker_ids a,
                                      struct kl_broker_ids b)
{
    int32_t *items = KL_ARENA_ARRAY(arena, int32_t, a.count);
    return (struct kl_broker_ids){ items, append(items, 0, a, b, true) };
}

struct kl_broker_ids kl_ids_subtract(struct kl_arena *arena, struct kl_broker_ids a,
                                     struct kl_broker_ids b)
{
    int32_t *items = KL_ARENA_ARRAY(arena, int32_t, a.count);
    return (struct kl_broker_ids){ items, append(items, 0, a, b, false) };
}

struct kl_broker_ids kl_ids_without(struct kl_arena *arena, struct kl_broker_ids ids, int32_t id)
{
    return kl_ids_subtract(arena, ids, (struct kl_broker_ids){ &id, 1 });
}

bool kl_ids_contain_all(struct kl_broker_ids whole, struct kl_broker_ids part)
{
    KL_EACH(id, part) {
        if (!kl_broker_ids_contain(whole, *id)) {
            return false;
        }
    }
    return true;
}
