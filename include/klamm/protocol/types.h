/* The field types that generated message structs use: record batches and arrays.
 * Threads: owner only. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "klamm/base/arena.h"
#include "klamm/base/chain.h"
#include "klamm/base/slice.h"
#include "klamm/base/uuid.h"
#include "klamm/base/vec.h"

/* The longest string that Kafka reads or writes, in any version. */
#define KL_STRING_MAX ((size_t)INT16_MAX)

/* A field of record batches. Decoding sets bytes. Encoding sends extent if extent.pin is set, and
 * otherwise bytes; the caller must still release the pin. The default is empty, not null. */
struct kl_records {
    struct kl_bytes bytes;
    struct kl_extent extent;
};

/* The untyped functions behind KL_DEFINE_ARRAY. If defaults is NULL, new items are zeroed. */
KL_ALLOCATES void *kl_items_new(struct kl_arena *arena, size_t count, size_t size,
                                const void *defaults);
KL_ALLOCATES void *kl_items_push(struct kl_arena *arena, void *items, size_t count, uint32_t *room,
                                 size_t size, const void *defaults);

/* Defines, for an element type such as struct kl_fetch_response_topic:
 *
 *   struct NAME_array           for KL_EACH. Zeroed, it is empty. Null has a count of 0.
 *   NAME_array(arena, count)    a new array whose elements hold their defaults.
 *   NAME_push(arena, &array)    adds an element that holds its defaults, and returns it. The
 *                               items may move, and a null array stops being null.
 *
 * items and count may also be pointed at memory of the caller's. */
#define KL_DEFINE_ARRAY(name, type, defaults)                                                      \
    struct name##_array {                                                                          \
        __typeof__(type) *items;                                                                   \
        size_t count;                                                                              \
        uint32_t room; /* Allocated capacity, set by _push. */                                     \
        bool is_null;                                                                              \
    };                                                                                             \
    static inline struct name##_array name##_array(struct kl_arena *arena, size_t count)           \
    {                                                                                              \
        return (struct name##_array){ .items = kl_items_new(arena, count, sizeof(type), defaults), \
                                      .count = count };                                            \
    }                                                                                              \
    static inline __typeof__(type) *name##_push(struct kl_arena *arena,                            \
                                                struct name##_array *array)                        \
    {                                                                                              \
        array->items = kl_items_push(arena, array->items, array->count, &array->room,              \
                                     sizeof(type), defaults);                                      \
        array->is_null = false;                                                                    \
        return &array->items[array->count++];                                                      \
    }

KL_DEFINE_ARRAY(kl_i8, int8_t, NULL)
KL_DEFINE_ARRAY(kl_i16, int16_t, NULL)
KL_DEFINE_ARRAY(kl_i32, int32_t, NULL)
KL_DEFINE_ARRAY(kl_i64, int64_t, NULL)
KL_DEFINE_ARRAY(kl_uuid, struct kl_uuid, NULL)
KL_DEFINE_ARRAY(kl_str, struct kl_str, NULL)
KL_DEFINE_ARRAY(kl_bytes, struct kl_bytes, NULL)

/* Wraps constant ids, such as a replica list, without copying. The message that holds the result
 * must not be modified. */
static inline struct kl_i32_array kl_i32_array_of(const int32_t *items, size_t count)
{
    const union {
        const int32_t *constant;
        int32_t *items;
    } view = { .constant = items };
    return (struct kl_i32_array){ .items = view.items, .count = count };
}
