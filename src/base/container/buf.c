/* Grows byte buffers, and appends formatted text to them. */
#include "klamm/base/buf.h"

#include <stdio.h>

#include "klamm/base/alloc.h"
#include "klamm/base/assert.h"

#define MIN_CAPACITY 256

void kl_buf_fini(struct kl_buf *buf)
{
    free(buf->data);
    *buf = (struct kl_buf){ 0 };
}

void kl_buf_grow(struct kl_buf *buf, size_t room)
{
    KL_ASSERT(room < SIZE_MAX / 4);
    buf->capacity = KL_MAX(buf->size + room, KL_MAX(buf->capacity * 2, MIN_CAPACITY));
    buf->data = kl_realloc(buf->data, buf->capacity, 1);
}

void kl_buf_vprintf(struct kl_buf *buf, const char *format, va_list args)
{
    for (size_t room = 1;;) {
        char *end = (char *)kl_buf_reserve(buf, room);
        room = buf->capacity - buf->size;

        va_list copy;
        va_copy(copy, args);
        const int size = vsnprintf(end, room, format, copy);
        va_end(copy);
        KL_ASSERT(size >= 0);

        if ((size_t)size < room) {
            buf->size += (size_t)size;
            return;
        }
        room = (size_t)size + 1;
    }
}

void kl_buf_printf(struct kl_buf *buf, const char *format, ...)
{
    va_list args;
    va_start(args, format);
    kl_buf_vprintf(buf, format, args);
    va_end(args);
}

void kl_buf_consume(struct kl_buf *buf, size_t size)
{
    KL_ASSERT(size <= buf->size);
    buf->size -= size;
    if (size > 0 && buf->size > 0) {
        memmove(buf->data, buf->data + size, buf->size);
    }
}
