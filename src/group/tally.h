/* Counts names: how many members offer each protocol, or subscribe to each topic.
 * Threads: owner only. */
#pragma once

#include "klamm/base/map.h"

struct kl_tally_entry {
    size_t count;
    struct kl_str name;
    char text[];
};

/* Zeroed is empty. It holds no memory once every name has been taken away again. */
struct kl_tally {
    struct kl_map entries;
    size_t size_bytes;
};

/* Returns the tally's own copy, which lasts while the name is counted. */
struct kl_str kl_tally_add(struct kl_tally *tally, struct kl_str name);

/* name must have been added. */
void kl_tally_remove(struct kl_tally *tally, struct kl_str name);

size_t kl_tally_count(const struct kl_tally *tally, struct kl_str name);
