/* Decodes any message by walking its generated layout table. The recursion depth is bounded by the
 * schema's nesting, so no input can increase it. */
#include <stdalign.h>
#include <stdio.h>

#include "layout.h"

#define MAX_REPORTED_DEPTH 8

struct reader {
    const uint8_t *at;
    const uint8_t *end;
    struct kl_decoder *decoder;
    int32_t version;
    bool flexible;
    const char *problem;
    /* After a failure, the names of the enclosing fields, innermost first. */
    const char *path[MAX_REPORTED_DEPTH];
    size_t depth;
};

static bool read_struct(struct reader *reader, const struct kl_layout *layout, uint8_t *to);

static bool fail(struct reader *reader, const char *problem)
{
    reader->problem = problem;
    return false;
}

static bool fail_within(struct reader *reader, const struct kl_field *field)
{
    if (reader->depth < MAX_REPORTED_DEPTH) {
        reader->path[reader->depth++] = field->name;
    }
    return false;
}

static inline size_t remaining(const struct reader *reader)
{
    return (size_t)(reader->end - reader->at);
}

static inline bool have(struct reader *reader, size_t size)
{
    return KL_UNLIKELY(remaining(reader) < size) ? fail(reader, "the input ends early") : true;
}

static inline bool read_uvarint(struct reader *reader, uint32_t *value)
{
    uint64_t bits = 0;
    for (unsigned shift = 0; shift < 35; shift += 7) {
        if (!have(reader, 1)) {
            return false;
        }
        const uint8_t byte = *reader->at++;
        bits |= (uint64_t)(byte & 0x7f) << shift;
        if (byte < 0x80 && bits <= UINT32_MAX) {
            *value = (uint32_t)bits;
            return true;
        }
        if (byte < 0x80) {
            break;
        }
    }
    return fail(reader, "a varint has more than 32 bits");
}

/* Reads a length or a count, which is negative for null. width is its size in bytes in versions
 * that do not encode it as a varint. */
static KL_FIELD_INLINE bool read_length(struct reader *reader, const struct kl_field *field,
                                        size_t width, bool nullable, int64_t *length)
{
    if (reader->flexible && !field->inflexible) {
        uint32_t length_plus_one;
        if (!read_uvarint(reader, &length_plus_one)) {
            return false;
        }
        *length = (int64_t)length_plus_one - 1;
    } else if (have(reader, width)) {
        *length = width == sizeof(int16_t) ? kl_load_i16(reader->at) : kl_load_i32(reader->at);
        reader->at += width;
    } else {
        return false;
    }
    return *length >= 0 || nullable || fail(reader, "null is not allowed");
}

static uint8_t *allocate(struct reader *reader, size_t size)
{
    struct kl_decoder *decoder = reader->decoder;
    decoder->arena_used += (size + alignof(max_align_t) - 1) & ~(alignof(max_align_t) - 1);
    if (decoder->arena_limit > 0 && decoder->arena_used > decoder->arena_limit) {
        decoder->over_limit = true;
        fail(reader, "decoding it would take too much memory");
        return NULL;
    }
    KL_ASSERT(decoder->arena);
    return kl_arena_alloc(decoder->arena, size);
}

static KL_FIELD_INLINE bool read_slice(struct reader *reader, const struct kl_field *field,
                                       bool nullable, uint8_t *to)
{
    const bool is_string = field->type == KL_TYPE_STRING;
    int64_t size;
    if (!read_length(reader, field, is_string ? sizeof(int16_t) : sizeof(int32_t), nullable,
                     &size)) {
        return false;
    }
    struct kl_bytes slice = KL_BYTES_NULL;
    if (size >= 0) {
        if (is_string && (size_t)size > KL_STRING_MAX) {
            return fail(reader, "the string is longer than 32767 bytes");
        }
        if (!have(reader, (size_t)size)) {
            return false;
        }
        slice = (struct kl_bytes){ reader->at, (size_t)size };
        reader->at += size;
    }
    memcpy(to, &slice, sizeof(slice));
    return true;
}

static KL_FIELD_INLINE bool read_item(struct reader *reader, const struct kl_field *field,
                                      bool nullable, uint8_t *to)
{
    if (kl_field_is_fixed(field)) {
        if (!have(reader, kl_field_item_size(field))) {
            return false;
        }
        const uint8_t *at = reader->at;
        reader->at = at + kl_copy_fixed(field->type, to, at);
        return true;
    }
    return field->type == KL_TYPE_STRUCT ? read_struct(reader, field->layout, to)
                                         : read_slice(reader, field, nullable, to);
}

static size_t min_wire_size(const struct kl_field *field)
{
    if (field->type == KL_TYPE_STRUCT) {
        return field->layout->min_wire_size;
    }
    return kl_field_is_fixed(field) ? kl_field_item_size(field) : 1;
}

static bool count_entries(struct reader *reader, const struct kl_field *field, size_t count)
{
    struct kl_decoder *decoder = reader->decoder;
    const bool are_numbers = kl_field_is_fixed(field) && field->type != KL_TYPE_UUID;
    decoder->entry_count += are_numbers ? count / 4 : count;
    if (decoder->entry_limit > 0 && decoder->entry_count > decoder->entry_limit) {
        decoder->over_limit = true;
        return fail(reader, "it lists far more entries than the cluster has partitions");
    }
    return true;
}

static bool read_array(struct reader *reader, const struct kl_field *field, bool nullable,
                       uint8_t *to)
{
    int64_t count;
    if (!read_length(reader, field, sizeof(int32_t), nullable, &count)) {
        return false;
    }
    struct kl_array array = { .is_null = count < 0 };
    if (count > 0) {
        if ((uint64_t)count * min_wire_size(field) > remaining(reader)) {
            return fail(reader, "the count is more than the rest of the input can hold");
        }
        if (!count_entries(reader, field, (size_t)count)) {
            return false;
        }
        const size_t item_size = kl_field_item_size(field);
        array.count = (size_t)count;
        array.items = allocate(reader, array.count * item_size);
        if (!array.items) {
            return false;
        }
        for (size_t i = 0; i < array.count; i++) {
            if (!read_item(reader, field, false, array.items + (i * item_size))) {
                return false;
            }
        }
    }
    memcpy(to, &array, sizeof(array));
    return true;
}

static bool read_pointer(struct reader *reader, const struct kl_field *field, bool nullable,
                         uint8_t *to)
{
    uint8_t *target = NULL;
    if (nullable && !have(reader, 1)) {
        return false;
    }
    /* A nullable struct starts with a marker byte: 1 if it is present; if it is null, -1 in an
     * untagged field and 0 in a tagged field. */
    if (!nullable || (int8_t)*reader->at++ > 0) {
        target = allocate(reader, field->layout->size);
        if (!target || !read_struct(reader, field->layout, target)) {
            return false;
        }
    }
    memcpy(to, (const void *)&target, sizeof(target));
    return true;
}

static KL_FIELD_INLINE bool read_field(struct reader *reader, const struct kl_field *field,
                                       uint8_t *base)
{
    uint8_t *to = base + field->offset;
    const bool nullable = kl_versions_have(field->nullable, reader->version);
    bool ok;
    if (field->is_array) {
        ok = read_array(reader, field, nullable, to);
    } else if (field->is_pointer) {
        ok = read_pointer(reader, field, nullable, to);
    } else {
        ok = read_item(reader, field, nullable, to);
    }
    return ok || fail_within(reader, field);
}

static const struct kl_field *find_tag(const struct kl_layout *layout, uint32_t tag,
                                       int32_t version)
{
    for (size_t i = layout->plain_count; i < layout->field_count; i++) {
        const struct kl_field *field = &layout->fields[i];
        if (field->tag == tag && kl_versions_have(field->versions, version)) {
            return field;
        }
    }
    return NULL;
}

static bool read_tagged(struct reader *reader, const struct kl_layout *layout, uint8_t *to)
{
    uint32_t count;
    if (!read_uvarint(reader, &count)) {
        return false;
    }
    const uint8_t *outer_end = reader->end;
    for (; count > 0; count--) {
        uint32_t tag;
        uint32_t size;
        if (!read_uvarint(reader, &tag) || !read_uvarint(reader, &size) || !have(reader, size)) {
            return false;
        }
        const struct kl_field *field = find_tag(layout, tag, reader->version);
        reader->end = reader->at + size;
        if (field && !read_field(reader, field, to)) {
            return false;
        }
        reader->at = reader->end;
        reader->end = outer_end;
    }
    return true;
}

static bool read_struct(struct reader *reader, const struct kl_layout *layout, uint8_t *to)
{
    memcpy(to, layout->defaults, layout->size);
    const struct kl_field *end = layout->fields + layout->plain_count;
    for (const struct kl_field *field = layout->fields; field < end; field++) {
        if (kl_versions_have(field->versions, reader->version) && !read_field(reader, field, to)) {
            return false;
        }
    }
    return !reader->flexible || read_tagged(reader, layout, to);
}

static void start(struct reader *reader, struct kl_decoder *decoder)
{
    /* An empty string needs a non-NULL pointer, because a NULL pointer means a null string. */
    const struct kl_bytes input = decoder->rest.data ? decoder->rest : KL_BYTES_EMPTY;
    reader->at = input.data;
    reader->end = input.data + input.size;
    reader->decoder = decoder;
    reader->depth = 0;
}

static bool finish(const struct reader *reader)
{
    reader->decoder->rest = (struct kl_bytes){ reader->at, remaining(reader) };
    return true;
}

static bool report(struct reader *reader, const char *subject)
{
    struct kl_buf text = { 0 };
    kl_buf_printf(&text, "%s: ", subject);
    while (reader->depth > 0) {
        const char *name = reader->path[--reader->depth];
        kl_buf_printf(&text, "%s%s", name, reader->depth > 0 ? "." : ": ");
    }
    (void)snprintf(reader->decoder->error, sizeof(reader->decoder->error), "%.*s%s",
                   KL_STR_ARG(kl_buf_str(&text)), reader->problem);
    kl_buf_fini(&text);
    return false;
}

bool kl_decode(struct kl_decoder *decoder, const struct kl_schema *schema, int32_t version,
               void *message)
{
    struct reader reader;
    start(&reader, decoder);
    reader.version = version;
    reader.flexible = version >= schema->first_flexible;
    if (!kl_versions_have(schema->versions, version)) {
        fail(&reader, "the version is not known");
    } else if (read_struct(&reader, schema->layout, message)) {
        return finish(&reader);
    }
    char subject[80];
    (void)snprintf(subject, sizeof(subject), "%s v%d", schema->name, version);
    return report(&reader, subject);
}

bool kl_decode_i16(struct kl_decoder *decoder, int16_t *value)
{
    struct reader reader;
    start(&reader, decoder);
    if (!have(&reader, sizeof(*value))) {
        return report(&reader, "type or version");
    }
    *value = kl_load_i16(reader.at);
    reader.at += sizeof(*value);
    return finish(&reader);
}

bool kl_decode_uvarint(struct kl_decoder *decoder, uint32_t *value)
{
    struct reader reader;
    start(&reader, decoder);
    return read_uvarint(&reader, value) ? finish(&reader) : report(&reader, "type or version");
}
