/* An arena allocator that takes memory from a list of heap blocks, and frees them all at once. */
#include "klamm/base/arena.h"

#include <stdalign.h>
#include <stdarg.h>
#include <stdio.h>

#include "klamm/base/assert.h"

#define ALIGNMENT alignof(max_align_t)
#define MIN_BLOCK_BYTES (1 * KL_KIB - 32) /* Small enough for malloc's per-thread cache. */
#define MAX_BLOCK_BYTES (64 * KL_KIB)

struct kl_arena_block {
    struct kl_arena_block *next;
    max_align_t memory[];
};

struct kl_arena_cleanup {
    struct kl_arena_cleanup *next;
    void (*run)(void *);
    void *arg;
};

static size_t align_up(size_t size)
{
    return (size + ALIGNMENT - 1) & ~(ALIGNMENT - 1);
}

void kl_arena_init(struct kl_arena *arena, void *first_block, size_t size)
{
    const size_t padding = align_up((uintptr_t)first_block) - (uintptr_t)first_block;
    *arena = (struct kl_arena){ 0 };
    if (size > padding) {
        arena->next = (char *)first_block + padding;
        arena->end = (char *)first_block + size;
    }
}

void kl_arena_fini(struct kl_arena *arena)
{
    while (arena->cleanups) {
        struct kl_arena_cleanup *cleanup = arena->cleanups;
        arena->cleanups = cleanup->next;
        cleanup->run(cleanup->arg);
    }
    /* The arena struct may itself be in one of its blocks, so reset it before freeing them. */
    struct kl_arena_block *block = arena->blocks;
    *arena = (struct kl_arena){ 0 };
    while (block) {
        struct kl_arena_block *next = block->next;
        free(block);
        block = next;
    }
}

static char *add_block(struct kl_arena *arena, size_t size)
{
    struct kl_arena_block *block = kl_alloc(sizeof(*block) + size);
    block->next = arena->blocks;
    arena->blocks = block;
    return (char *)block->memory;
}

void *kl_arena_alloc(struct kl_arena *arena, size_t size)
{
    KL_ASSERT(size < SIZE_MAX / 2);
    const size_t rounded = align_up(KL_MAX(size, 1));
    arena->used_bytes += rounded;

#ifdef __SANITIZE_ADDRESS__
    /* Give each allocation its own block, so that AddressSanitizer detects every overrun. */
    return add_block(arena, size);
#endif

    if (KL_UNLIKELY((size_t)((uintptr_t)arena->end - (uintptr_t)arena->next) < rounded)) {
        const size_t block_bytes =
            KL_MIN(KL_MAX(arena->used_bytes - rounded, MIN_BLOCK_BYTES), MAX_BLOCK_BYTES);
        if (rounded > block_bytes / 2) {
            return add_block(arena, rounded);
        }
        arena->next = add_block(arena, block_bytes);
        arena->end = arena->next + block_bytes;
    }
    void *memory = arena->next;
    arena->next += rounded;
    return memory;
}

void *kl_arena_calloc(struct kl_arena *arena, size_t count, size_t size)
{
    size_t total;
    const bool overflowed = __builtin_mul_overflow(count, size, &total);
    KL_ASSERT(!overflowed);
    return memset(kl_arena_alloc(arena, total), 0, total);
}

struct kl_str kl_arena_str(struct kl_arena *arena, struct kl_str str)
{
    if (!str.data) {
        return KL_STR_NULL;
    }
    char *copy = memcpy(kl_arena_alloc(arena, str.size + 1), str.data, str.size);
    copy[str.size] = '\0';
    return (struct kl_str){ copy, str.size };
}

struct kl_bytes kl_arena_bytes(struct kl_arena *arena, struct kl_bytes bytes)
{
    return kl_str_bytes(kl_arena_str(arena, kl_bytes_str(bytes)));
}

struct kl_str kl_arena_format(struct kl_arena *arena, const char *format, ...)
{
    va_list args;
    va_start(args, format);
    const int size = vsnprintf(NULL, 0, format, args);
    va_end(args);
    KL_ASSERT(size >= 0);

    char *text = kl_arena_alloc(arena, (size_t)size + 1);
    va_start(args, format);
    (void)vsnprintf(text, (size_t)size + 1, format, args);
    va_end(args);
    return (struct kl_str){ text, (size_t)size };
}

void kl_arena_on_fini(struct kl_arena *arena, void (*cleanup)(void *), void *arg)
{
    struct kl_arena_cleanup *added = kl_arena_alloc(arena, sizeof(*added));
    *added = (struct kl_arena_cleanup){ .next = arena->cleanups, .run = cleanup, .arg = arg };
    arena->cleanups = added;
}

static void fini_child(void *child)
{
    kl_arena_fini(child);
}

struct kl_arena *kl_arena_new_child(struct kl_arena *arena)
{
    struct kl_arena *child = KL_ARENA_NEW(arena, struct kl_arena);
    kl_arena_on_fini(arena, fini_child, child);
    return child;
}
