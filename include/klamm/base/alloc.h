/* Heap allocation that aborts on failure. Release the memory with free(). The caller must
 * validate a size that comes from a client, and charge it to a memory budget, before allocating
 * it.
 * Threads: any. */
#pragma once

#include <stddef.h>
#include <stdlib.h>

#include "klamm/base/macros.h"

#define KL_ALLOCATES __attribute__((returns_nonnull, warn_unused_result))

KL_ALLOCATES void *kl_alloc(size_t size);
KL_ALLOCATES void *kl_calloc(size_t count, size_t size);
KL_ALLOCATES void *kl_realloc(void *memory, size_t count, size_t size);
KL_ALLOCATES void *kl_memdup(const void *memory, size_t size);
KL_ALLOCATES char *kl_format(const char *format, ...) KL_PRINTF(1, 2);

#define KL_CACHE_LINE_BYTES 64

/* Zeroed memory that shares no cache line with any other allocation. */
KL_ALLOCATES void *kl_calloc_cache_lines(size_t size);

/* Returns NULL if text is NULL. */
KL_MUST_USE char *kl_strdup(const char *text);

/* These two return zeroed memory. */
#define KL_NEW(type) ((type *)kl_calloc(1, sizeof(type)))
#define KL_NEW_ARRAY(type, count) ((type *)kl_calloc((count), sizeof(type)))
