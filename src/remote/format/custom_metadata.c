/* Encodes and decodes the plug-in's custom metadata. */
#include "format/custom_metadata.h"

#include "klamm/protocol/schema.h"

static void append_varlong(struct kl_buf *out, int64_t non_negative)
{
    uint64_t zigzag = (uint64_t)non_negative << 1;
    for (; zigzag >= 0x80; zigzag >>= 7) {
        *kl_buf_extend(out, 1) = (uint8_t)(zigzag | 0x80);
    }
    *kl_buf_extend(out, 1) = (uint8_t)zigzag;
}

static void append_compact_string(struct kl_buf *out, struct kl_str text)
{
    kl_encode_uvarint(out, (uint32_t)text.size + 1);
    kl_buf_append_str(out, text);
}

void kl_custom_metadata_format(const struct kl_custom_metadata *metadata, unsigned field_mask,
                               struct kl_buf *out)
{
    if (field_mask == 0) {
        return;
    }
    struct kl_buf values[KL_CUSTOM_FIELD_COUNT] = { 0 };
    append_varlong(&values[KL_CUSTOM_REMOTE_SIZE], metadata->remote_size_bytes);
    append_compact_string(&values[KL_CUSTOM_OBJECT_PREFIX], metadata->prefix);
    append_compact_string(&values[KL_CUSTOM_OBJECT_KEY], metadata->stem);

    kl_encode_uvarint(out, (uint32_t)__builtin_popcount(field_mask));
    for (uint32_t tag = 0; tag < KL_CUSTOM_FIELD_COUNT; tag++) {
        if (field_mask & 1U << tag) {
            kl_encode_uvarint(out, tag);
            kl_encode_uvarint(out, (uint32_t)values[tag].size);
            kl_buf_append(out, values[tag].data, values[tag].size);
        }
        kl_buf_fini(&values[tag]);
    }
}

/* A key is used as a C string, so it may not contain a NUL. */
static bool parse_compact_string(struct kl_bytes value, struct kl_str *text)
{
    struct kl_decoder decoder = { .rest = value };
    uint32_t size_plus_one;
    if (!kl_decode_uvarint(&decoder, &size_plus_one) || size_plus_one != decoder.rest.size + 1) {
        return false;
    }
    *text = kl_bytes_str(decoder.rest);
    return !memchr(text->data, '\0', text->size);
}

static bool parse_fields(struct kl_bytes bytes, struct kl_custom_metadata *metadata)
{
    struct kl_decoder decoder = { .rest = bytes };
    uint32_t count;
    if (!kl_decode_uvarint(&decoder, &count)) {
        return false;
    }
    for (; count > 0; count--) {
        uint32_t tag;
        uint32_t size;
        if (!kl_decode_uvarint(&decoder, &tag) || !kl_decode_uvarint(&decoder, &size) ||
            size > decoder.rest.size) {
            return false;
        }
        const struct kl_bytes value = { decoder.rest.data, size };
        decoder.rest = (struct kl_bytes){ value.data + size, decoder.rest.size - size };
        if ((tag == KL_CUSTOM_OBJECT_PREFIX && !parse_compact_string(value, &metadata->prefix)) ||
            (tag == KL_CUSTOM_OBJECT_KEY && !parse_compact_string(value, &metadata->stem))) {
            return false;
        }
    }
    return decoder.rest.size == 0;
}

enum kl_status kl_custom_metadata_parse(struct kl_bytes bytes, struct kl_custom_metadata *metadata,
                                        struct kl_error *error)
{
    *metadata = (struct kl_custom_metadata){ 0 };
    if (bytes.size > 0 && !parse_fields(bytes, metadata)) {
        return kl_fail(error, KL_CORRUPT,
                       "the segment's custom metadata is not in the format of Aiven's plug-in");
    }
    return KL_OK;
}
