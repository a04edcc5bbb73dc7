/* Encodes records into a batch, passing them through a compressor if the batch has a codec. */
#include "klamm/record/builder.h"

#include "compression/compressor.h"
#include "klamm/base/assert.h"

#define MAX_VARINT_BYTES 10

/* A count of zero. */
static const struct kl_bytes no_headers = { (const uint8_t[]){ 0 }, 1 };

/* Stores a zigzag varint, and returns its end. */
static inline uint8_t *store_varint(uint8_t *at, int64_t value)
{
    uint64_t raw = ((uint64_t)value << 1) ^ (uint64_t)(value >> 63);
    for (; raw >= 0x80; raw >>= 7) {
        *at++ = (uint8_t)(raw | 0x80);
    }
    *at = (uint8_t)raw;
    return at + 1;
}

static int64_t length_of(struct kl_bytes field)
{
    return field.data ? (int64_t)field.size : -1;
}

static struct kl_bytes between(const uint8_t *start, const uint8_t *end)
{
    return (struct kl_bytes){ start, (size_t)(end - start) };
}

static void put(struct kl_batch_builder *builder, struct kl_bytes bytes)
{
    if (builder->compressor) {
        kl_compressor_write(builder->compressor, bytes);
    } else {
        kl_buf_append(builder->out, bytes.data, bytes.size);
    }
}

struct kl_batch_header kl_batch_header_empty(void)
{
    return (struct kl_batch_header){
        .size_bytes = KL_BATCH_HEADER_BYTES,
        .leader_epoch = -1,
        .base_timestamp = KL_NO_TIMESTAMP,
        .max_timestamp = KL_NO_TIMESTAMP,
        .producer_id = KL_NO_PRODUCER_ID,
        .producer_epoch = -1,
        .base_sequence = -1,
    };
}

void kl_batch_builder_init(struct kl_batch_builder *builder, struct kl_buf *out,
                           const struct kl_batch_header *header, int compression_level)
{
    *builder = (struct kl_batch_builder){ .header = *header, .out = out, .start = out->size };
    builder->header.record_count = 0;
    kl_buf_extend(out, KL_BATCH_HEADER_BYTES);
    if (header->compression != KL_COMPRESSION_NONE) {
        builder->compressor = kl_compressor_new(header->compression, compression_level, out);
    }
}

void kl_batch_builder_add(struct kl_batch_builder *builder, const struct kl_record *record)
{
    struct kl_batch_header *header = &builder->header;
    const int64_t offset_delta = record->offset - header->base_offset;
    KL_ASSERT(offset_delta >= header->record_count && offset_delta <= INT32_MAX);
    if (header->record_count == 0 && header->base_timestamp == KL_NO_TIMESTAMP) {
        header->base_timestamp = record->timestamp;
    }
    header->record_count++;
    header->last_offset_delta = KL_MAX(header->last_offset_delta, (int32_t)offset_delta);
    header->max_timestamp = KL_MAX(header->max_timestamp, record->timestamp);

    uint8_t before_key[1 + (3 * MAX_VARINT_BYTES)];
    uint8_t before_value[MAX_VARINT_BYTES];
    uint8_t length[MAX_VARINT_BYTES];
    uint8_t *at = store_varint(before_key, 0); /* The attributes. */
    at =
        store_varint(at, (int64_t)((uint64_t)record->timestamp - (uint64_t)header->base_timestamp));
    at = store_varint(at, offset_delta);
    const struct kl_bytes parts[] = {
        between(before_key, store_varint(at, length_of(record->key))),
        record->key,
        between(before_value, store_varint(before_value, length_of(record->value))),
        record->value,
        record->headers.data ? record->headers : no_headers,
    };
    size_t size = 0;
    for (size_t i = 0; i < KL_COUNT_OF(parts); i++) {
        size += parts[i].size;
    }
    put(builder, between(length, store_varint(length, (int64_t)size)));
    for (size_t i = 0; i < KL_COUNT_OF(parts); i++) {
        put(builder, parts[i]);
    }
}

void kl_batch_builder_append(struct kl_batch_builder *builder, int64_t timestamp,
                             struct kl_bytes key, struct kl_bytes value)
{
    const struct kl_batch_header *header = &builder->header;
    const struct kl_record record = {
        .offset = header->record_count > 0 ? kl_batch_last_offset(header) + 1 : header->base_offset,
        .timestamp = timestamp,
        .key = key,
        .value = value,
    };
    kl_batch_builder_add(builder, &record);
}

static void append_varint(struct kl_buf *out, int64_t value)
{
    const uint8_t *end = store_varint(kl_buf_reserve(out, MAX_VARINT_BYTES), value);
    out->size = (size_t)(end - out->data);
}

void kl_record_headers_extend(struct kl_buf *out, struct kl_bytes headers,
                              const struct kl_record_header *added, size_t count)
{
    /* The reader has checked that the headers start with a count that is not negative. */
    uint64_t raw_count = 0;
    for (unsigned shift = 0, has_more = headers.size > 0; has_more; shift += 7) {
        raw_count |= (uint64_t)(*headers.data & 0x7f) << shift;
        has_more = *headers.data++ & 0x80;
        headers.size--;
    }
    append_varint(out, (int64_t)((raw_count >> 1) + count));
    kl_buf_append(out, headers.data, headers.size);
    for (size_t i = 0; i < count; i++) {
        append_varint(out, (int64_t)added[i].key.size);
        kl_buf_append_str(out, added[i].key);
        append_varint(out, added[i].value.data ? (int64_t)added[i].value.size : -1);
        if (added[i].value.data) {
            kl_buf_append_str(out, added[i].value);
        }
    }
}

void kl_batch_builder_finish(struct kl_batch_builder *builder)
{
    if (builder->compressor) {
        kl_compressor_finish(builder->compressor);
        builder->compressor = NULL;
    }
    /* Kafka writes an empty batch as an uncompressed header with nothing after it, and clients rely
     * on that. */
    if (builder->header.record_count == 0) {
        builder->header.compression = KL_COMPRESSION_NONE;
        builder->out->size = builder->start + KL_BATCH_HEADER_BYTES;
    }
    builder->header.size_bytes = builder->out->size - builder->start;
    kl_batch_seal(builder->out->data + builder->start, &builder->header);
}
