/* A multiset of names, which counts how often each was added. It finds duplicates in a request,
 * and counts a group's subscribers per topic. A name may hold any bytes.
 * Threads: owner only. */
#pragma once

#include "klamm/base/arena.h"
#include "klamm/base/map.h"

struct kl_name_count {
    size_t count;
    struct kl_str name;
    char text[];
};

/* A zeroed struct is empty. Once every name has been removed, it holds no memory. */
struct kl_name_counts {
    struct kl_map entries; /* Of struct kl_name_count. */
    size_t size_bytes;     /* An estimate of the memory in use. */
};

/* Creates an empty multiset that is freed with the arena, including any names still in it. */
struct kl_name_counts *kl_name_counts_new(struct kl_arena *arena);

/* Increments the name's count. Returns a copy of the name that is valid while the count is above
 * zero. */
struct kl_str kl_name_counts_add(struct kl_name_counts *counts, struct kl_str name);

/* Decrements the count of a name, which must be present. */
void kl_name_counts_remove(struct kl_name_counts *counts, struct kl_str name);

/* Returns the name's count, and sets it to zero. */
size_t kl_name_counts_take(struct kl_name_counts *counts, struct kl_str name);

size_t kl_name_counts_get(const struct kl_name_counts *counts, struct kl_str name);
