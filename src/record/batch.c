/* Parses and writes record batch headers, and computes their CRC. */
#include "klamm/record/batch.h"

#include <inttypes.h>
#include <isa-l/crc.h>

#include "klamm/base/assert.h"
#include "klamm/base/endian.h"
#include "layout.h"

/* ISA-L takes an int length. */
#define MAX_CRC_CHUNK (1024 * KL_MIB)

const char *kl_compression_name(enum kl_compression compression)
{
    static const char *const names[KL_COMPRESSION_COUNT] = {
        [KL_COMPRESSION_NONE] = "none",     [KL_COMPRESSION_GZIP] = "gzip",
        [KL_COMPRESSION_SNAPPY] = "snappy", [KL_COMPRESSION_LZ4] = "lz4",
        [KL_COMPRESSION_ZSTD] = "zstd",
    };
    return names[compression];
}

uint32_t kl_crc32c(uint32_t crc, struct kl_bytes bytes)
{
    crc = ~crc;
    for (size_t done = 0; done < bytes.size; done += MAX_CRC_CHUNK) {
        const size_t size = KL_MIN(bytes.size - done, MAX_CRC_CHUNK);
        crc = crc32_iscsi((uint8_t *)bytes.data + done, (int)size, crc);
    }
    return ~crc;
}

static enum kl_status check_fields(const struct kl_batch_header *header, struct kl_error *error)
{
    if (header->compression >= KL_COMPRESSION_COUNT) {
        return kl_fail(error, KL_CORRUPT, "a batch names the unknown codec %d",
                       header->compression);
    }
    if (header->base_offset < 0 || header->base_offset >= INT64_MAX - INT32_MAX - 1 ||
        header->last_offset_delta < 0) {
        return kl_fail(error, KL_CORRUPT, "a batch has base offset %" PRId64 " and last delta %d",
                       header->base_offset, header->last_offset_delta);
    }
    if (header->record_count < 0 || header->record_count - 1 > header->last_offset_delta) {
        return kl_fail(error, KL_CORRUPT, "a batch has %d records but a last offset delta of %d",
                       header->record_count, header->last_offset_delta);
    }
    return KL_OK;
}

enum kl_status kl_batch_header_parse(struct kl_bytes bytes, struct kl_batch_header *header,
                                     struct kl_error *error)
{
    /* Message formats v0 and v1 have the length and the magic byte at the same offsets, but can be
     * shorter than a v2 header. */
    static const int32_t min_legacy_length = 14;
    if (bytes.size <= AT_MAGIC) {
        return KL_AGAIN;
    }
    const uint8_t *at = bytes.data;
    const int32_t length = kl_load_i32(at + AT_LENGTH);
    if (at[AT_MAGIC] < BATCH_MAGIC && length >= min_legacy_length) {
        return kl_fail(error, KL_UNSUPPORTED, "a batch is in message format %d", at[AT_MAGIC]);
    }
    if (at[AT_MAGIC] != BATCH_MAGIC || length < KL_BATCH_HEADER_BYTES - AT_LEADER_EPOCH ||
        length > INT32_MAX - AT_LEADER_EPOCH) {
        return kl_fail(error, KL_CORRUPT, "a batch has magic %d and length %d", at[AT_MAGIC],
                       length);
    }
    if (bytes.size < KL_BATCH_HEADER_BYTES) {
        return KL_AGAIN;
    }
    const unsigned attributes = (uint16_t)kl_load_i16(at + AT_ATTRIBUTES);
    *header = (struct kl_batch_header){
        .base_offset = kl_load_i64(at + AT_BASE_OFFSET),
        .size_bytes = (size_t)length + AT_LEADER_EPOCH,
        .leader_epoch = kl_load_i32(at + AT_LEADER_EPOCH),
        .compression = attributes & ATTRIBUTE_COMPRESSION,
        .has_log_append_time = attributes & ATTRIBUTE_LOG_APPEND_TIME,
        .is_transactional = attributes & ATTRIBUTE_TRANSACTIONAL,
        .is_control = attributes & ATTRIBUTE_CONTROL,
        .has_delete_horizon = attributes & ATTRIBUTE_DELETE_HORIZON,
        .last_offset_delta = kl_load_i32(at + AT_LAST_OFFSET_DELTA),
        .base_timestamp = kl_load_i64(at + AT_BASE_TIMESTAMP),
        .max_timestamp = kl_load_i64(at + AT_MAX_TIMESTAMP),
        .producer_id = kl_load_i64(at + AT_PRODUCER_ID),
        .producer_epoch = kl_load_i16(at + AT_PRODUCER_EPOCH),
        .base_sequence = kl_load_i32(at + AT_BASE_SEQUENCE),
        .record_count = kl_load_i32(at + AT_RECORD_COUNT),
    };
    return check_fields(header, error);
}

enum kl_status kl_batch_next(struct kl_bytes *rest, struct kl_bytes *batch,
                             struct kl_batch_header *header, struct kl_error *error)
{
    const enum kl_status status = kl_batch_header_parse(*rest, header, error);
    if (status != KL_OK) {
        return status;
    }
    if (header->size_bytes > rest->size) {
        return KL_AGAIN;
    }
    *batch = (struct kl_bytes){ rest->data, header->size_bytes };
    *rest = (struct kl_bytes){ rest->data + batch->size, rest->size - batch->size };
    return KL_OK;
}

static int32_t crc_of(const uint8_t *batch, size_t size)
{
    KL_ASSERT(size >= KL_BATCH_HEADER_BYTES);
    return (int32_t)kl_crc32c(0, (struct kl_bytes){ batch + AT_ATTRIBUTES, size - AT_ATTRIBUTES });
}

bool kl_batch_crc_matches(struct kl_bytes batch)
{
    return crc_of(batch.data, batch.size) == kl_load_i32(batch.data + AT_CRC);
}

void kl_batch_assign(uint8_t *batch, int64_t base_offset, int32_t leader_epoch)
{
    kl_store_i64(batch + AT_BASE_OFFSET, base_offset);
    kl_store_i32(batch + AT_LEADER_EPOCH, leader_epoch);
}

void kl_batch_seal(uint8_t *batch, const struct kl_batch_header *header)
{
    KL_ASSERT(header->size_bytes <= INT32_MAX);
    const unsigned attributes = header->compression |
                                (header->has_log_append_time ? ATTRIBUTE_LOG_APPEND_TIME : 0) |
                                (header->is_transactional ? ATTRIBUTE_TRANSACTIONAL : 0) |
                                (header->is_control ? ATTRIBUTE_CONTROL : 0) |
                                (header->has_delete_horizon ? ATTRIBUTE_DELETE_HORIZON : 0);
    kl_batch_assign(batch, header->base_offset, header->leader_epoch);
    kl_store_i32(batch + AT_LENGTH, (int32_t)(header->size_bytes - AT_LEADER_EPOCH));
    batch[AT_MAGIC] = BATCH_MAGIC;
    kl_store_i16(batch + AT_ATTRIBUTES, (int16_t)attributes);
    kl_store_i32(batch + AT_LAST_OFFSET_DELTA, header->last_offset_delta);
    kl_store_i64(batch + AT_BASE_TIMESTAMP, header->base_timestamp);
    kl_store_i64(batch + AT_MAX_TIMESTAMP, header->max_timestamp);
    kl_store_i64(batch + AT_PRODUCER_ID, header->producer_id);
    kl_store_i16(batch + AT_PRODUCER_EPOCH, header->producer_epoch);
    kl_store_i32(batch + AT_BASE_SEQUENCE, header->base_sequence);
    kl_store_i32(batch + AT_RECORD_COUNT, header->record_count);
    kl_store_i32(batch + AT_CRC, crc_of(batch, header->size_bytes));
}
