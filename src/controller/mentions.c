#include "mentions.h"

struct kl_mentions {
    struct kl_arena *arena;
    struct kl_map counts;
};

static void fini(void *arg)
{
    kl_map_fini(&((struct kl_mentions *)arg)->counts);
}

struct kl_mentions *kl_mentions_new(struct kl_arena *arena)
{
    struct kl_mentions *mentions = KL_ARENA_NEW(arena, struct kl_mentions);
    mentions->arena = arena;
    kl_arena_on_fini(arena, fini, mentions);
    return mentions;
}

void kl_mentions_add(struct kl_mentions *mentions, struct kl_bytes key)
{
    size_t *count = kl_map_get(&mentions->counts, key);
    if (!count) {
        count = KL_ARENA_NEW(mentions->arena, size_t);
        kl_map_put(&mentions->counts, key, count);
    }
    ++*count;
}

size_t kl_mentions_take(struct kl_mentions *mentions, struct kl_bytes key)
{
    const size_t *count = kl_map_remove(&mentions->counts, key);
    return count ? *count : 0;
}
