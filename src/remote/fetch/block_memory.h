/* The memory of the chunk cache. Each block is a mapping of its own, so evicting it returns the
 * memory to the system. A few evicted mappings are kept for the next loads, which saves their page
 * faults.
 *
 * For a cache on disk, each mapping is of an unlinked file. The kernel then writes blocks out as it
 * needs the memory, and a crash leaves no files behind.
 * Threads: any. The functions may block. */
#pragma once

#include <stdint.h>

#include "klamm/base/status.h"

struct kl_block_memory;

struct kl_mapping {
    uint8_t *data;
    size_t size;
};

/* directory is NULL for a cache in memory. Otherwise this fails unless files can be made there. */
KL_MUST_USE enum kl_status kl_block_memory_new(const char *directory, size_t max_spare_bytes,
                                               struct kl_block_memory **memory,
                                               struct kl_error *error);
void kl_block_memory_free(struct kl_block_memory *memory);

KL_MUST_USE enum kl_status kl_block_memory_take(struct kl_block_memory *memory, size_t size,
                                                struct kl_mapping *mapping, struct kl_error *error);

/* Does nothing for a zeroed mapping. */
void kl_block_memory_return(struct kl_block_memory *memory, struct kl_mapping mapping);

/* Unmaps one spare mapping, so that an idle cache ends up with none. */
void kl_block_memory_shrink(struct kl_block_memory *memory);
