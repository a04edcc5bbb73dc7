/* Memory that dies together, such as everything decoded from one request.
 * Threads: owner only; ownership may move. */
#pragma once

#include <stddef.h>

#include "klamm/base/alloc.h"
#include "klamm/base/slice.h"

/* A zeroed arena is ready for use. */
struct kl_arena {
    char *next;
    char *end;
    struct kl_arena_block *blocks;
    struct kl_arena_cleanup *cleanups;
    size_t used_bytes; /* Handed out so far. */
};

/* Starts the arena in the caller's memory, which must outlive it. */
void kl_arena_init(struct kl_arena *arena, void *first_block, size_t size);

/* Runs the cleanups, newest first, and frees everything. The arena is then empty and usable. */
void kl_arena_fini(struct kl_arena *arena);

/* Aligned for any type. Only kl_arena_calloc zeroes. */
KL_ALLOCATES void *kl_arena_alloc(struct kl_arena *arena, size_t size);
KL_ALLOCATES void *kl_arena_calloc(struct kl_arena *arena, size_t count, size_t size);

#define KL_ARENA_NEW(arena, type) ((type *)kl_arena_calloc((arena), 1, sizeof(type)))
#define KL_ARENA_ARRAY(arena, type, count) ((type *)kl_arena_calloc((arena), (count), sizeof(type)))

/* Copies. Text gets a terminator. Null stays null. */
struct kl_str kl_arena_str(struct kl_arena *arena, struct kl_str str);
struct kl_bytes kl_arena_bytes(struct kl_arena *arena, struct kl_bytes bytes);
struct kl_str kl_arena_format(struct kl_arena *arena, const char *format, ...) KL_PRINTF(2, 3);

/* Ties another resource to the arena's life. */
void kl_arena_on_fini(struct kl_arena *arena, void (*cleanup)(void *), void *arg);

/* An arena that dies with this one, and that another thread may use meanwhile. */
KL_ALLOCATES struct kl_arena *kl_arena_new_child(struct kl_arena *arena);
