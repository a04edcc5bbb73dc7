/* Counts how often each name has been added: to find the repeats in a request, or how many members
 * of a group subscribe to each topic. A name is any run of bytes.
 * Threads: owner only. */
#pragma once

#include "klamm/base/arena.h"
#include "klamm/base/map.h"

struct kl_name_count {
    size_t count;
    struct kl_str name;
    char text[];
};

/* Zeroed, it is empty. It holds no memory once every name has been removed again. */
struct kl_name_counts {
    struct kl_map entries; /* Of struct kl_name_count. */
    size_t size_bytes;     /* The memory that it holds. */
};

/* An empty one that is freed with the arena, whatever it holds by then. */
struct kl_name_counts *kl_name_counts_new(struct kl_arena *arena);

/* Returns a copy of the name, which lasts while its count is above zero. */
struct kl_str kl_name_counts_add(struct kl_name_counts *counts, struct kl_str name);

/* Lowers the count of a name that has been added. */
void kl_name_counts_remove(struct kl_name_counts *counts, struct kl_str name);

/* Returns the name's count, and sets it to zero. */
size_t kl_name_counts_take(struct kl_name_counts *counts, struct kl_str name);

size_t kl_name_counts_get(const struct kl_name_counts *counts, struct kl_str name);
