/* Reads fields from the front of a byte slice and advances the slice. Each function returns false
 * if the slice is too short. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

#include "klamm/base/macros.h"
#include "klamm/base/slice.h"

static inline bool kl_cursor_skip(struct kl_bytes *rest, size_t size)
{
    if (rest->size < size) {
        return false;
    }
    rest->data += size;
    rest->size -= size;
    return true;
}

static inline bool kl_cursor_take(struct kl_bytes *rest, size_t size, struct kl_bytes *taken)
{
    *taken = (struct kl_bytes){ rest->data, size };
    return kl_cursor_skip(rest, size);
}

/* Reads a little-endian number of up to 8 bytes. */
static inline bool kl_cursor_take_number(struct kl_bytes *rest, size_t size, uint64_t *value)
{
    *value = 0;
    for (size_t i = 0; i < KL_MIN(size, rest->size); i++) {
        *value |= (uint64_t)rest->data[i] << (8 * i);
    }
    return kl_cursor_skip(rest, size);
}
