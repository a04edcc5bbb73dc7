/* The generated tables that say where each field lives in its struct and how it travels. One
 * encoder and one decoder walk them, so a new message adds data and no code.
 * Threads: immutable. */
#pragma once

#include "klamm/base/assert.h"
#include "klamm/base/endian.h"
#include "klamm/protocol/schema.h"

enum kl_type {
    KL_TYPE_BOOL,
    KL_TYPE_I8,
    KL_TYPE_I16,
    KL_TYPE_U16,
    KL_TYPE_I32,
    KL_TYPE_I64,
    KL_TYPE_F64,
    KL_TYPE_UUID,
    /* Those above take the same number of bytes on the wire as in memory. */
    KL_TYPE_STRING,
    KL_TYPE_BYTES,
    KL_TYPE_RECORDS,
    KL_TYPE_STRUCT,
};

struct kl_field {
    const char *name;
    const struct kl_layout *layout; /* Of a struct. */
    struct kl_versions versions;
    struct kl_versions nullable;
    uint16_t offset;
    uint16_t tag;
    uint8_t type; /* Of an array, the type of its items. */
    bool is_array;
    bool is_pointer; /* A struct that may be null. */
    bool is_error_code;
    bool inflexible;
};

struct kl_layout {
    const void *defaults;
    const struct kl_field *fields; /* The plain ones in wire order, then the tagged by tag. */
    uint16_t plain_count;
    uint16_t field_count;
    uint16_t size;
    uint16_t min_wire_size; /* No version encodes the struct in fewer bytes. Never 0. */
};

/* Any array of KL_DEFINE_ARRAY. The types differ, so it goes in and out by memcpy. */
struct kl_array {
    uint8_t *items;
    size_t count;
    uint32_t room;
    bool is_null;
};

static_assert(sizeof(struct kl_array) == sizeof(struct kl_i32_array), "arrays share one layout");
static_assert(sizeof(struct kl_str) == sizeof(struct kl_bytes), "slices share one layout");

static inline struct kl_array kl_load_array(const uint8_t *at)
{
    struct kl_array array;
    memcpy(&array, at, sizeof(array));
    return array;
}

/* A string, bytes, or the bytes that start a struct kl_records. */
static inline struct kl_bytes kl_load_slice(const uint8_t *at)
{
    struct kl_bytes slice;
    memcpy(&slice, at, sizeof(slice));
    return slice;
}

static inline const uint8_t *kl_load_pointer(const uint8_t *at)
{
    const uint8_t *pointer;
    memcpy((void *)&pointer, at, sizeof(pointer));
    return pointer;
}

static inline bool kl_field_is_fixed(const struct kl_field *field)
{
    return field->type < KL_TYPE_STRING;
}

/* The bytes in memory of one value, or of one item of an array. */
static inline size_t kl_field_item_size(const struct kl_field *field)
{
    static const uint8_t sizes[] = {
        [KL_TYPE_BOOL] = sizeof(bool),
        [KL_TYPE_I8] = sizeof(int8_t),
        [KL_TYPE_I16] = sizeof(int16_t),
        [KL_TYPE_U16] = sizeof(uint16_t),
        [KL_TYPE_I32] = sizeof(int32_t),
        [KL_TYPE_I64] = sizeof(int64_t),
        [KL_TYPE_F64] = sizeof(double),
        [KL_TYPE_UUID] = sizeof(struct kl_uuid),
        [KL_TYPE_STRING] = sizeof(struct kl_str),
        [KL_TYPE_BYTES] = sizeof(struct kl_bytes),
        [KL_TYPE_RECORDS] = sizeof(struct kl_records),
    };
    return field->type == KL_TYPE_STRUCT ? field->layout->size : sizes[field->type];
}

/* Copies a value of a fixed-size type from the wire to memory or back: it is the same swap. */
static inline void kl_copy_fixed(uint8_t type, uint8_t *to, const uint8_t *from)
{
    switch (type) {
    case KL_TYPE_BOOL:
        *to = *from != 0;
        break;
    case KL_TYPE_I8:
        *to = *from;
        break;
    case KL_TYPE_I16:
    case KL_TYPE_U16:
        memcpy(to, &(int16_t){ kl_load_i16(from) }, sizeof(int16_t));
        break;
    case KL_TYPE_I32:
        memcpy(to, &(int32_t){ kl_load_i32(from) }, sizeof(int32_t));
        break;
    case KL_TYPE_I64:
    case KL_TYPE_F64:
        memcpy(to, &(int64_t){ kl_load_i64(from) }, sizeof(int64_t));
        break;
    default:
        memcpy(to, from, sizeof(struct kl_uuid));
    }
}
