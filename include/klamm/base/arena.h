/* An arena allocator, for objects that are freed together, such as everything decoded from one
 * request.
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
    size_t used_bytes; /* The total allocated so far. */
};

/* Initialises the arena with the caller's memory as its first block, which must outlive the
 * arena. */
void kl_arena_init(struct kl_arena *arena, void *first_block, size_t size);

/* Runs the cleanups, newest first, and frees everything. The arena is then empty and usable. */
void kl_arena_fini(struct kl_arena *arena);

/* Both return memory aligned for any type. Only kl_arena_calloc zeroes it. */
KL_ALLOCATES void *kl_arena_alloc(struct kl_arena *arena, size_t size);
KL_ALLOCATES void *kl_arena_calloc(struct kl_arena *arena, size_t count, size_t size);

#define KL_ARENA_NEW(arena, type) ((type *)kl_arena_calloc((arena), 1, sizeof(type)))
#define KL_ARENA_ARRAY(arena, type, count) ((type *)kl_arena_calloc((arena), (count), sizeof(type)))

/* These copy into the arena, and add a terminating NUL. A null slice stays null. */
struct kl_str kl_arena_str(struct kl_arena *arena, struct kl_str str);
struct kl_bytes kl_arena_bytes(struct kl_arena *arena, struct kl_bytes bytes);
struct kl_str kl_arena_format(struct kl_arena *arena, const char *format, ...) KL_PRINTF(2, 3);

/* Registers a cleanup for kl_arena_fini to run, to release another resource with the arena. */
void kl_arena_on_fini(struct kl_arena *arena, void (*cleanup)(void *), void *arg);

/* Creates an arena that is freed with this one. Another thread may use the child until then. */
KL_ALLOCATES struct kl_arena *kl_arena_new_child(struct kl_arena *arena);
