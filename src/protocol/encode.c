/* Encodes any message by walking its generated layout table.
 *
 * Each function takes the position at which to write, and returns the position after what it wrote.
 * A position that was kept in the buffer's struct would be loaded and stored for every field. */
#include "layout.h"

#define MAX_UVARINT_SIZE 5
#define MAX_FIXED_SIZE sizeof(struct kl_uuid)

struct writer {
    struct kl_buf *buf; /* Its size is out of date until set_size is called. */
    const uint8_t *end; /* The end of buf's capacity. */
    /* The outgoing message that owns buf, into which ranges of files can be inserted. NULL when
     * encoding into a plain buffer. */
    struct kl_chain *chain;
    int16_t version;
    bool flexible;
    bool is_untruncated; /* No string has been truncated. */
};

static uint8_t *write_structs(struct writer *writer, uint8_t *at, const struct kl_layout *layout,
                              const uint8_t *from, size_t count);

static inline uint8_t *store_uvarint(uint8_t *at, uint32_t value)
{
    for (; value >= 0x80; value >>= 7) {
        *at++ = (uint8_t)(value | 0x80);
    }
    *at = (uint8_t)value;
    return at + 1;
}

void kl_encode_uvarint(struct kl_buf *out, uint32_t value)
{
    const uint8_t *end = store_uvarint(kl_buf_reserve(out, MAX_UVARINT_SIZE), value);
    out->size = (size_t)(end - out->data);
}

void kl_encode_i16(struct kl_buf *out, int16_t value)
{
    kl_store_i16(kl_buf_extend(out, sizeof(value)), value);
}

static size_t set_size(struct writer *writer, const uint8_t *at)
{
    writer->buf->size = (size_t)(at - writer->buf->data);
    return writer->buf->size;
}

/* Returns the position at the end of the buffer, with room for size more bytes. */
static uint8_t *resume(struct writer *writer, size_t size)
{
    uint8_t *at = kl_buf_reserve(writer->buf, size);
    writer->end = writer->buf->data + writer->buf->capacity;
    return at;
}

/* Makes room for size bytes at the position, and returns it, since the buffer may have moved. */
static inline uint8_t *reserve(struct writer *writer, uint8_t *at, size_t size)
{
    if (KL_UNLIKELY((size_t)(writer->end - at) < size)) {
        set_size(writer, at);
        return resume(writer, size);
    }
    return at;
}

/* Writes a length or a count, or -1 for null. */
static inline uint8_t *write_length(struct writer *writer, uint8_t *at,
                                    const struct kl_field *field, bool is_string, int64_t length)
{
    KL_ASSERT(length < INT32_MAX);
    at = reserve(writer, at, MAX_UVARINT_SIZE);
    if (writer->flexible && !field->inflexible) {
        return store_uvarint(at, (uint32_t)(length + 1));
    }
    if (is_string) {
        kl_store_i16(at, (int16_t)length);
        return at + sizeof(int16_t);
    }
    kl_store_i32(at, (int32_t)length);
    return at + sizeof(int32_t);
}

static bool is_nullable(const struct writer *writer, const struct kl_field *field)
{
    return kl_versions_have(field->nullable, writer->version);
}

/* Returns the length to truncate an over-long string to, without splitting a UTF-8 character. */
static size_t truncated_size(struct kl_bytes text)
{
    size_t size = KL_STRING_MAX;
    while (size > KL_STRING_MAX - 3 && (text.data[size] & 0xc0) == 0x80) {
        size--;
    }
    return size;
}

static inline uint8_t *write_slice(struct writer *writer, uint8_t *at, const struct kl_field *field,
                                   struct kl_bytes slice)
{
    const bool is_string = field->type == KL_TYPE_STRING;
    if (!slice.data) {
        const bool nullable = !field->is_array && is_nullable(writer, field);
        return write_length(writer, at, field, is_string, nullable ? -1 : 0);
    }
    if (KL_UNLIKELY(is_string && slice.size > KL_STRING_MAX)) {
        slice.size = truncated_size(slice);
        writer->is_untruncated = false;
    }
    at = write_length(writer, at, field, is_string, (int64_t)slice.size);
    at = reserve(writer, at, slice.size);
    memcpy(at, slice.data, slice.size);
    return at + slice.size;
}

static uint8_t *write_records(struct writer *writer, uint8_t *at, const struct kl_field *field,
                              const struct kl_records *records)
{
    if (!records->extent.pin) {
        return write_slice(writer, at, field, records->bytes);
    }
    KL_ASSERT(writer->chain);
    set_size(writer, write_length(writer, at, field, false, (int64_t)records->extent.size));
    if (records->extent.size > 0) {
        kl_chain_splice(writer->chain, records->extent);
    }
    return resume(writer, 0);
}

static inline uint8_t *write_fixed(struct writer *writer, uint8_t *at, uint8_t type,
                                   const uint8_t *from)
{
    at = reserve(writer, at, MAX_FIXED_SIZE);
    return at + kl_copy_fixed(type, at, from);
}

static inline uint8_t *write_array(struct writer *writer, uint8_t *at, const struct kl_field *field,
                                   struct kl_array array)
{
    /* An array with items is never written as null. is_null can still be set if the caller assigned
     * only items and count to a field whose default is null. */
    const bool is_null = array.count == 0 && array.is_null && is_nullable(writer, field);
    at = write_length(writer, at, field, false, is_null ? -1 : (int64_t)array.count);
    if (array.count > 0 && field->type == KL_TYPE_STRUCT) {
        return write_structs(writer, at, field->layout, array.items, array.count);
    }
    for (size_t i = 0; i < array.count; i++) {
        const uint8_t *from = array.items + (i * kl_field_item_size(field));
        at = kl_field_is_fixed(field) ? write_fixed(writer, at, field->type, from)
                                      : write_slice(writer, at, field, kl_load_slice(from));
    }
    return at;
}

static uint8_t *write_pointer(struct writer *writer, uint8_t *at, const struct kl_field *field,
                              const uint8_t *target)
{
    if (is_nullable(writer, field)) {
        at = reserve(writer, at, 1);
        *at++ = target ? 1 : UINT8_MAX;
        if (!target) {
            return at;
        }
    }
    return write_structs(writer, at, field->layout, target ? target : field->layout->defaults, 1);
}

static KL_FIELD_INLINE uint8_t *write_field(struct writer *writer, uint8_t *at,
                                            const struct kl_field *field, const uint8_t *base)
{
    const uint8_t *from = base + field->offset;
    if (field->is_array) {
        return write_array(writer, at, field, kl_load_array(from));
    }
    if (kl_field_is_fixed(field)) {
        return write_fixed(writer, at, field->type, from);
    }
    if (field->type == KL_TYPE_STRUCT) {
        return field->is_pointer ? write_pointer(writer, at, field, kl_load_pointer(from))
                                 : write_structs(writer, at, field->layout, from, 1);
    }
    return field->type == KL_TYPE_RECORDS ? write_records(writer, at, field, (const void *)from)
                                          : write_slice(writer, at, field, kl_load_slice(from));
}

/* Whether a tagged field of the struct at base must be written, because it differs from its
 * default. */
static bool is_set(const struct kl_layout *layout, const struct kl_field *field, int16_t version,
                   const uint8_t *base)
{
    if (!kl_versions_have(field->versions, version)) {
        return false;
    }
    const uint8_t *value = base + field->offset;
    const uint8_t *default_value = (const uint8_t *)layout->defaults + field->offset;
    const bool nullable = kl_versions_have(field->nullable, version);
    if (field->is_array) {
        const struct kl_array array = kl_load_array(value);
        return array.count > 0 ||
               (nullable && array.is_null != kl_load_array(default_value).is_null);
    }
    if (field->is_pointer) {
        /* Kafka may read an absent struct as an empty one, so null is written explicitly. */
        return true;
    }
    if (kl_field_is_fixed(field)) {
        return memcmp(value, default_value, kl_field_item_size(field)) != 0;
    }
    if (field->type != KL_TYPE_STRUCT) {
        const struct kl_bytes slice = kl_load_slice(value);
        return slice.size > 0 || (nullable && !slice.data != !kl_load_slice(default_value).data);
    }
    for (size_t i = 0; i < field->layout->field_count; i++) {
        if (is_set(field->layout, &field->layout->fields[i], version, value)) {
            return true;
        }
    }
    return false;
}

/* Writes a tagged field's size and value. The size is known only afterwards. One byte is left for
 * it, and the value is moved if that is too little. */
static uint8_t *write_sized(struct writer *writer, uint8_t *at, const struct kl_field *field,
                            const uint8_t *base)
{
    at = reserve(writer, at, 1 + MAX_UVARINT_SIZE) + 1;
    const size_t start = set_size(writer, at);
    at = field->is_pointer && !kl_load_pointer(base + field->offset)
             ? store_uvarint(at, 0)
             : write_field(writer, at, field, base);
    at = reserve(writer, at, MAX_UVARINT_SIZE);

    uint8_t *value = writer->buf->data + start;
    const size_t size = (size_t)(at - value);
    const size_t shift = size < 0x80 ? 0 : (size_t)(31 - __builtin_clz((uint32_t)size)) / 7;
    if (shift > 0) {
        memmove(value + shift, value, size);
    }
    store_uvarint(value - 1, (uint32_t)size);
    return at + shift;
}

/* Writes the tagged fields that are set, and counts them in the byte before the position. The
 * generator allows a struct fewer than 128 tags, so the count is one byte. */
static uint8_t *write_tagged(struct writer *writer, uint8_t *at, const struct kl_layout *layout,
                             const uint8_t *from)
{
    const size_t count_at = set_size(writer, at) - 1;
    for (size_t i = layout->plain_count; i < layout->field_count; i++) {
        const struct kl_field *field = &layout->fields[i];
        if (is_set(layout, field, writer->version, from)) {
            writer->buf->data[count_at]++;
            at = store_uvarint(reserve(writer, at, MAX_UVARINT_SIZE), field->tag);
            at = write_sized(writer, at, field, from);
        }
    }
    return at;
}

static uint8_t *write_structs(struct writer *writer, uint8_t *at, const struct kl_layout *layout,
                              const uint8_t *from, size_t count)
{
    const int16_t version = writer->version;
    const struct kl_field *end = layout->fields + layout->plain_count;
    for (; count > 0; count--, from += layout->size) {
        for (const struct kl_field *field = layout->fields; field < end; field++) {
            if (kl_versions_have(field->versions, version)) {
                at = write_field(writer, at, field, from);
            }
        }
        if (writer->flexible) {
            at = reserve(writer, at, 1);
            *at++ = 0;
            if (layout->field_count > layout->plain_count) {
                at = write_tagged(writer, at, layout, from);
            }
        }
    }
    return at;
}

static bool encode(struct kl_buf *buf, struct kl_chain *chain, const struct kl_schema *schema,
                   int16_t version, const void *message)
{
    KL_ASSERT(kl_versions_have(schema->versions, version));
    struct writer writer = {
        .buf = buf,
        .chain = chain,
        .version = version,
        .flexible = version >= schema->first_flexible,
        .is_untruncated = true,
    };
    set_size(&writer, write_structs(&writer, resume(&writer, 0), schema->layout, message, 1));
    return writer.is_untruncated;
}

bool kl_encode(struct kl_chain *out, const struct kl_schema *schema, int16_t version,
               const void *message)
{
    return encode(&out->buf, out, schema, version, message);
}

bool kl_encode_buf(struct kl_buf *out, const struct kl_schema *schema, int16_t version,
                   const void *message)
{
    return encode(out, NULL, schema, version, message);
}
