/* Encodes any message by walking its generated layout table. */
#include "layout.h"

#define MAX_UVARINT_SIZE 5

struct writer {
    struct kl_buf *buf;
    /* The outgoing message that owns buf, into which ranges of files can be inserted. NULL when
     * encoding into a plain buffer. */
    struct kl_chain *chain;
    int16_t version;
    bool flexible;
    bool is_untruncated; /* No string has been truncated. */
};

static void write_struct(struct writer *writer, const struct kl_layout *layout,
                         const uint8_t *from);

static inline size_t store_uvarint(uint8_t *at, uint32_t value)
{
    size_t size = 0;
    for (; value >= 0x80; value >>= 7) {
        at[size++] = (uint8_t)(value | 0x80);
    }
    at[size] = (uint8_t)value;
    return size + 1;
}

void kl_encode_uvarint(struct kl_buf *out, uint32_t value)
{
    const size_t size = store_uvarint(kl_buf_reserve(out, MAX_UVARINT_SIZE), value);
    out->size += size;
}

void kl_encode_i16(struct kl_buf *out, int16_t value)
{
    kl_store_i16(kl_buf_extend(out, sizeof(value)), value);
}

/* Writes a length or a count, or -1 for null. width is its size in bytes in versions that do not
 * encode it as a varint. */
static void write_length(struct writer *writer, const struct kl_field *field, size_t width,
                         int64_t length)
{
    KL_ASSERT(length < INT32_MAX);
    if (writer->flexible && !field->inflexible) {
        kl_encode_uvarint(writer->buf, (uint32_t)(length + 1));
    } else if (width == sizeof(int16_t)) {
        kl_encode_i16(writer->buf, (int16_t)length);
    } else {
        kl_store_i32(kl_buf_extend(writer->buf, width), (int32_t)length);
    }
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

static void write_slice(struct writer *writer, const struct kl_field *field, bool nullable,
                        struct kl_bytes slice)
{
    const bool is_string = field->type == KL_TYPE_STRING;
    const size_t width = is_string ? sizeof(int16_t) : sizeof(int32_t);
    if (!slice.data) {
        write_length(writer, field, width, nullable ? -1 : 0);
        return;
    }
    if (KL_UNLIKELY(is_string && slice.size > KL_STRING_MAX)) {
        slice.size = truncated_size(slice);
        writer->is_untruncated = false;
    }
    write_length(writer, field, width, (int64_t)slice.size);
    kl_buf_append(writer->buf, slice.data, slice.size);
}

static void write_records(struct writer *writer, const struct kl_field *field, bool nullable,
                          const struct kl_records *records)
{
    if (!records->extent.pin) {
        write_slice(writer, field, nullable, records->bytes);
        return;
    }
    KL_ASSERT(writer->chain);
    write_length(writer, field, sizeof(int32_t), (int64_t)records->extent.size);
    if (records->extent.size > 0) {
        kl_chain_splice(writer->chain, records->extent);
    }
}

static inline void write_item(struct writer *writer, const struct kl_field *field, bool nullable,
                              const uint8_t *from)
{
    if (kl_field_is_fixed(field)) {
        kl_copy_fixed(field->type, kl_buf_extend(writer->buf, kl_field_item_size(field)), from);
    } else if (field->type == KL_TYPE_STRUCT) {
        write_struct(writer, field->layout, from);
    } else if (field->type == KL_TYPE_RECORDS) {
        write_records(writer, field, nullable, (const void *)from);
    } else {
        write_slice(writer, field, nullable, kl_load_slice(from));
    }
}

static void write_array(struct writer *writer, const struct kl_field *field, bool nullable,
                        struct kl_array array)
{
    /* An array with items is never written as null. is_null can still be set if the caller assigned
     * only items and count to a field whose default is null. */
    const bool is_null = nullable && array.is_null && array.count == 0;
    write_length(writer, field, sizeof(int32_t), is_null ? -1 : (int64_t)array.count);
    const size_t item_size = kl_field_item_size(field);
    for (size_t i = 0; i < array.count; i++) {
        write_item(writer, field, false, array.items + (i * item_size));
    }
}

static void write_pointer(struct writer *writer, const struct kl_field *field, bool nullable,
                          const uint8_t *target)
{
    if (nullable) {
        *kl_buf_extend(writer->buf, 1) = target ? 1 : UINT8_MAX;
    }
    if (target || !nullable) {
        write_struct(writer, field->layout, target ? target : field->layout->defaults);
    }
}

static inline void write_field(struct writer *writer, const struct kl_field *field,
                               const uint8_t *base)
{
    const uint8_t *from = base + field->offset;
    const bool nullable = kl_versions_have(field->nullable, writer->version);
    if (field->is_array) {
        write_array(writer, field, nullable, kl_load_array(from));
    } else if (field->is_pointer) {
        write_pointer(writer, field, nullable, kl_load_pointer(from));
    } else {
        write_item(writer, field, nullable, from);
    }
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

/* Inserts at offset start a varint with the number of bytes that follow it. */
static void insert_size(struct kl_buf *buf, size_t start)
{
    const size_t size = buf->size - start;
    uint8_t prefix[MAX_UVARINT_SIZE];
    const size_t prefix_size = store_uvarint(prefix, (uint32_t)size);
    kl_buf_extend(buf, prefix_size);
    memmove(buf->data + start + prefix_size, buf->data + start, size);
    memcpy(buf->data + start, prefix, prefix_size);
}

static void write_tagged(struct writer *writer, const struct kl_layout *layout, const uint8_t *from)
{
    /* The generator allows a struct fewer than 128 tags, so the count is one byte. */
    const size_t count_at = writer->buf->size;
    *kl_buf_extend(writer->buf, 1) = 0;
    for (size_t i = layout->plain_count; i < layout->field_count; i++) {
        const struct kl_field *field = &layout->fields[i];
        if (is_set(layout, field, writer->version, from)) {
            writer->buf->data[count_at]++;
            kl_encode_uvarint(writer->buf, field->tag);
            const size_t start = writer->buf->size;
            if (field->is_pointer && !kl_load_pointer(from + field->offset)) {
                kl_encode_uvarint(writer->buf, 0);
            } else {
                write_field(writer, field, from);
            }
            insert_size(writer->buf, start);
        }
    }
}

static void write_struct(struct writer *writer, const struct kl_layout *layout, const uint8_t *from)
{
    const struct kl_field *end = layout->fields + layout->plain_count;
    for (const struct kl_field *field = layout->fields; field < end; field++) {
        if (kl_versions_have(field->versions, writer->version)) {
            write_field(writer, field, from);
        }
    }
    if (writer->flexible) {
        write_tagged(writer, layout, from);
    }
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
    write_struct(&writer, schema->layout, message);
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
