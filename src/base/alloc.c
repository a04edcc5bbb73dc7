/* Wraps malloc and its relatives so that they abort when memory runs out. */
#include "klamm/base/alloc.h"

#include <stdarg.h>
#include <stdint.h>
#include <stdio.h>
#include <string.h>

#include "klamm/base/assert.h"
#include "klamm/base/vec.h"

static void *checked(void *memory)
{
    if (KL_UNLIKELY(!memory)) {
        kl_panic(__FILE__, __LINE__, "out of memory");
    }
    return memory;
}

void *kl_alloc(size_t size)
{
    return checked(malloc(KL_MAX(size, 1)));
}

void *kl_calloc(size_t count, size_t size)
{
    return checked(calloc(KL_MAX(count, 1), KL_MAX(size, 1)));
}

void *kl_calloc_cache_lines(size_t size)
{
    const size_t lines = (KL_MAX(size, 1) + KL_CACHE_LINE_BYTES - 1) / KL_CACHE_LINE_BYTES;
    size = lines * KL_CACHE_LINE_BYTES;
    return memset(checked(aligned_alloc(KL_CACHE_LINE_BYTES, size)), 0, size);
}

void *kl_realloc(void *memory, size_t count, size_t size)
{
    return checked(reallocarray(memory, KL_MAX(count, 1), KL_MAX(size, 1)));
}

void *kl_memdup(const void *memory, size_t size)
{
    void *copy = kl_alloc(size);
    return size > 0 ? memcpy(copy, memory, size) : copy;
}

char *kl_format(const char *format, ...)
{
    char *text = NULL;
    va_list args;
    va_start(args, format);
    const int size = vasprintf(&text, format, args);
    va_end(args);
    return checked(size < 0 ? NULL : text);
}

char *kl_strdup(const char *text)
{
    return text ? checked(strdup(text)) : NULL;
}

void *kl_vec_grow(void *items, size_t *capacity, size_t needed, size_t item_size)
{
    if (items && needed <= *capacity) {
        return items;
    }
    *capacity = KL_MAX(needed, KL_MAX(*capacity * 2, 4));
    return kl_realloc(items, *capacity, item_size);
}
