/* The format of the generated layout tables, which give each field's offset in its struct and its
 * wire encoding. One encoder and one decoder walk these tables, so a new message needs no new code.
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
    /* The types above have the same fixed size on the wire and in memory. */
    KL_TYPE_STRING,
    KL_TYPE_BYTES,
    KL_TYPE_RECORDS,
    KL_TYPE_STRUCT,
};

struct kl_field {
    const char *name;
    const struct kl_layout *layout; /* Set if the field's type is a struct. */
    struct kl_versions versions;
    struct kl_versions nullable;
    uint16_t offset;
    uint16_t tag;
    uint8_t type; /* An enum kl_type. For an array, the type of its items. */
    bool is_array;
    bool is_pointer; /* A struct that may be null. */
    bool inflexible;
};

struct kl_layout {
    const void *defaults;
    /* The untagged fields in wire order, followed by the tagged fields in tag order. */
    const struct kl_field *fields;
    /* The fields that are error codes, or arrays of structs with error codes at any depth. NULL
     * ends the list. */
    const struct kl_field *const *error_fields;
    uint16_t plain_count;
    uint16_t field_count;
    uint16_t size;
    uint16_t min_wire_size; /* No version encodes the struct in fewer bytes. Never 0. */
};

/* The common layout of all KL_DEFINE_ARRAY types. They are distinct C types, so this is loaded and
 * stored with memcpy. */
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

/* Loads a string, a bytes field, or the bytes member at the start of a struct kl_records. */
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

/* Returns the size in memory of the field's value, or of one item if the field is an array. */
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

/* For what the codecs do once for each field, which takes less time than a call. */
#define KL_FIELD_INLINE inline __attribute__((always_inline))

/* Copies a fixed-size value from the wire to memory or back, and returns its size. The byte swap is
 * the same in both directions. */
static KL_FIELD_INLINE size_t kl_copy_fixed(uint8_t type, uint8_t *to, const uint8_t *from)
{
    if (type == KL_TYPE_I32) {
        memcpy(to, &(int32_t){ kl_load_i32(from) }, sizeof(int32_t));
        return sizeof(int32_t);
    }
    if (type == KL_TYPE_I16 || type == KL_TYPE_U16) {
        memcpy(to, &(int16_t){ kl_load_i16(from) }, sizeof(int16_t));
        return sizeof(int16_t);
    }
    if (type == KL_TYPE_I64 || type == KL_TYPE_F64) {
        memcpy(to, &(int64_t){ kl_load_i64(from) }, sizeof(int64_t));
        return sizeof(int64_t);
    }
    if (type == KL_TYPE_UUID) {
        memcpy(to, from, sizeof(struct kl_uuid));
        return sizeof(struct kl_uuid);
    }
    *to = type == KL_TYPE_BOOL ? *from != 0 : *from;
    return 1;
}
