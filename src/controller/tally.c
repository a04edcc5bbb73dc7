#include "tally.h"

struct kl_tally {
    struct kl_arena *arena;
    struct kl_map counts;
};

static void fini(void *arg)
{
    kl_map_fini(&((struct kl_tally *)arg)->counts);
}

struct kl_tally *kl_tally_new(struct kl_arena *arena)
{
    struct kl_tally *tally = KL_ARENA_NEW(arena, struct kl_tally);
    tally->arena = arena;
    kl_arena_on_fini(arena, fini, tally);
    return tally;
}

void kl_tally_add(struct kl_tally *tally, struct kl_bytes key)
{
    size_t *count = kl_map_get(&tally->counts, key);
    if (!count) {
        count = KL_ARENA_NEW(tally->arena, size_t);
        kl_map_put(&tally->counts, key, count);
    }
    ++*count;
}

size_t kl_tally_take(struct kl_tally *tally, struct kl_bytes key)
{
    const size_t *count = kl_map_remove(&tally->counts, key);
    return count ? *count : 0;
}
