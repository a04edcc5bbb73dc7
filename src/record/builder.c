/* Encodes records into a batch, passing them through a compressor if the batch has a codec. */
#include "klamm/record/builder.h"

#include "compression/compressor.h"
#include "klamm/base/assert.h"

#define MAX_VARINT_BYTES 10

struct varint {
    uint8_t data[MAX_VARINT_BYTES];
    uint8_t size;
};

static struct varint zigzag(int64_t value)
{
    struct varint encoded = { 0 };
    uint64_t raw = ((uint64_t)value << 1) ^ (uint64_t)(value >> 63);
    for (; raw >= 0x80; raw >>= 7) {
        encoded.data[encoded.size++] = (uint8_t)(raw | 0x80);
    }
    encoded.data[encoded.size++] = (uint8_t)raw;
    return encoded;
}

static struct varint length_of(struct kl_bytes field)
{
    return zigzag(field.data ? (int64_t)field.size : -1);
}

static struct kl_bytes bytes_of(const struct varint *varint)
{
    return (struct kl_bytes){ varint->data, varint->size };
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

    const struct varint zero = zigzag(0);
    const struct varint timestamp =
        zigzag((int64_t)((uint64_t)record->timestamp - (uint64_t)header->base_timestamp));
    const struct varint offset = zigzag(offset_delta);
    const struct varint key_length = length_of(record->key);
    const struct varint value_length = length_of(record->value);
    const struct kl_bytes parts[] = {
        bytes_of(&zero), /* The attributes. */
        bytes_of(&timestamp),
        bytes_of(&offset),
        bytes_of(&key_length),
        record->key,
        bytes_of(&value_length),
        record->value,
        record->headers.data ? record->headers : bytes_of(&zero),
    };
    size_t size = 0;
    for (size_t i = 0; i < KL_COUNT_OF(parts); i++) {
        size += parts[i].size;
    }
    const struct varint length = zigzag((int64_t)size);
    put(builder, bytes_of(&length));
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
    const struct varint varint = zigzag(value);
    kl_buf_append(out, varint.data, varint.size);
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
