/* A growable byte buffer.
 * Threads: owner only. */
#pragma once

#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include "klamm/base/macros.h"
#include "klamm/base/slice.h"

/* A zeroed buffer is empty. Growing may move data, which invalidates pointers into it. */
struct kl_buf {
    uint8_t *data;
    size_t size;
    size_t capacity;
};

/* Frees the memory and leaves the buffer empty. */
void kl_buf_fini(struct kl_buf *buf);

/* The slow path of kl_buf_reserve. */
void kl_buf_grow(struct kl_buf *buf, size_t room);

/* Ensures capacity for room more bytes, and returns a pointer to the end. size does not change. */
static inline uint8_t *kl_buf_reserve(struct kl_buf *buf, size_t room)
{
    if (KL_UNLIKELY(!buf->data || buf->capacity - buf->size < room)) {
        kl_buf_grow(buf, room);
    }
    return buf->data + buf->size;
}

/* Adds size bytes for the caller to fill, and returns them. */
static inline uint8_t *kl_buf_extend(struct kl_buf *buf, size_t size)
{
    uint8_t *added = kl_buf_reserve(buf, size);
    buf->size += size;
    return added;
}

static inline void kl_buf_append(struct kl_buf *buf, const void *data, size_t size)
{
    if (size > 0) {
        memcpy(kl_buf_extend(buf, size), data, size);
    }
}

static inline void kl_buf_append_str(struct kl_buf *buf, struct kl_str str)
{
    kl_buf_append(buf, str.data, str.size);
}

/* These two append formatted text, followed by a NUL that size does not include. */
void kl_buf_printf(struct kl_buf *buf, const char *format, ...) KL_PRINTF(2, 3);
void kl_buf_vprintf(struct kl_buf *buf, const char *format, va_list args) KL_PRINTF(2, 0);

/* Drops the first size bytes. */
void kl_buf_consume(struct kl_buf *buf, size_t size);

/* These two return a slice that is valid until the buffer next changes, and is never null. */
static inline struct kl_bytes kl_buf_bytes(const struct kl_buf *buf)
{
    return buf->data ? (struct kl_bytes){ buf->data, buf->size } : KL_BYTES_EMPTY;
}

static inline struct kl_str kl_buf_str(const struct kl_buf *buf)
{
    return kl_bytes_str(kl_buf_bytes(buf));
}
