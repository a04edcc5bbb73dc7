/* Parses the records of a batch, from the batch itself or from a decompressor's window. */
#include "klamm/record/reader.h"

#include "compression/decompressor.h"
#include "klamm/base/assert.h"

/* Records the error, unless an earlier error is already recorded. Always returns false. */
static bool fail(struct kl_batch_reader *reader, enum kl_status status, const char *fault)
{
    if (reader->status == KL_OK) {
        reader->status = status;
        reader->fault = fault;
    }
    return false;
}

static size_t available(const struct kl_batch_reader *reader)
{
    return (size_t)(reader->end - reader->at);
}

/* Returns the reader's byte offset within the decompressed records. */
static size_t position(const struct kl_batch_reader *reader)
{
    return reader->position_of_end - available(reader);
}

/* Decompresses until size contiguous bytes are available. This moves the unread bytes, which
 * invalidates earlier slices. The window grows only with the bytes actually decompressed, not with
 * the size that a record declares. */
static __attribute__((noinline)) bool refill(struct kl_batch_reader *reader, size_t size)
{
    if (!reader->decompressor || reader->status != KL_OK) {
        return false;
    }
    struct kl_buf *window = kl_decompressor_window(reader->decompressor);
    kl_buf_consume(window, window->size - available(reader));
    const size_t start = position(reader);

    enum kl_status status = KL_OK;
    const char *fault = NULL;
    while (status == KL_OK && window->size < size) {
        const struct kl_decompressor_limits limits = {
            .step_bytes = reader->max_expanded_bytes - (start + window->size),
            .window_bytes = reader->max_window_bytes,
        };
        status = kl_decompressor_step(reader->decompressor, limits, &fault);
        if (start + window->size > reader->max_expanded_bytes) {
            status = KL_LIMIT;
            fault = KL_DECOMPRESSION_LIMIT_MESSAGE;
        }
    }
    reader->at = kl_buf_bytes(window).data;
    reader->end = reader->at + window->size;
    reader->position_of_end = start + window->size;
    return status == KL_OK || (status != KL_CLOSED && fail(reader, status, fault));
}

static inline bool ensure(struct kl_batch_reader *reader, size_t size)
{
    return !KL_UNLIKELY(available(reader) < size) || refill(reader, size);
}

static inline bool read_zigzag(struct kl_batch_reader *reader, unsigned max_bits, int64_t *value)
{
    uint64_t raw = 0;
    for (unsigned shift = 0; shift < max_bits && ensure(reader, 1); shift += 7) {
        const uint8_t byte = *reader->at++;
        raw |= (uint64_t)(byte & 0x7f) << shift;
        if (byte < 0x80) {
            *value = (int64_t)(raw >> 1) ^ -(int64_t)(raw & 1);
            return true;
        }
    }
    return false;
}

static inline bool read_int(struct kl_batch_reader *reader, int32_t *value)
{
    int64_t wide;
    if (!read_zigzag(reader, 32, &wide) || wide != (int32_t)wide) {
        return false;
    }
    *value = (int32_t)wide;
    return true;
}

static inline bool skip(struct kl_batch_reader *reader, size_t size)
{
    while (KL_UNLIKELY(available(reader) < size)) {
        size -= available(reader);
        reader->at = reader->end;
        if (!refill(reader, 1)) {
            return false;
        }
    }
    reader->at += size;
    return true;
}

/* Reads a length-prefixed field. The Java client treats any negative length as null, but librdkafka
 * accepts only -1. */
static inline bool read_field(struct kl_batch_reader *reader, struct kl_bytes *field)
{
    int32_t size;
    if (!read_int(reader, &size)) {
        return false;
    }
    if (size < 0) {
        *field = KL_BYTES_NULL;
        return size == -1 || !reader->checks_portability ||
               fail(reader, KL_CORRUPT, "a record has a key, value or header of a length below -1");
    }
    *field = reader->depth == KL_READ_CONTENTS ? (struct kl_bytes){ reader->at, (size_t)size }
                                               : KL_BYTES_EMPTY;
    return skip(reader, (size_t)size);
}

static inline bool skip_headers(struct kl_batch_reader *reader)
{
    int32_t count;
    if (!read_int(reader, &count) || count < 0) {
        return false;
    }
    for (struct kl_bytes key, value; count > 0; count--) {
        if (!read_field(reader, &key) || !key.data || !read_field(reader, &value)) {
            return false;
        }
    }
    return true;
}

/* With KL_READ_CONTENTS, the whole record is first loaded into the window. A later refill would
 * invalidate its slices, but only a record that overruns its declared length can cause one, and
 * that record is rejected before its slices are used. */
static bool read_record(struct kl_batch_reader *reader, struct kl_record *record)
{
    const struct kl_batch_header *header = &reader->header;
    const bool wants_contents = reader->depth == KL_READ_CONTENTS;
    int32_t size;
    if (!read_int(reader, &size) || size < 0 || (wants_contents && !ensure(reader, (size_t)size))) {
        return false;
    }
    const size_t end = position(reader) + (size_t)size;

    const size_t attribute_bytes = 1;
    int64_t timestamp_delta;
    int32_t offset_delta;
    if (!skip(reader, attribute_bytes) || !read_zigzag(reader, 64, &timestamp_delta) ||
        !read_int(reader, &offset_delta) || !read_field(reader, &record->key) ||
        !read_field(reader, &record->value)) {
        return false;
    }
    record->size_bytes = (size_t)size;
    record->offset = header->base_offset + offset_delta;
    record->timestamp = header->has_log_append_time
                            ? header->max_timestamp
                            : (int64_t)((uint64_t)header->base_timestamp + timestamp_delta);
    record->headers =
        wants_contents ? (struct kl_bytes){ reader->at, end - position(reader) } : KL_BYTES_NULL;
    return skip_headers(reader) && position(reader) == end;
}

void kl_batch_reader_init(struct kl_batch_reader *reader, struct kl_bytes batch,
                          const struct kl_batch_header *header, enum kl_read_depth depth)
{
    KL_ASSERT(batch.size == header->size_bytes);
    const struct kl_bytes records = { batch.data + KL_BATCH_HEADER_BYTES,
                                      batch.size - KL_BATCH_HEADER_BYTES };
    *reader = (struct kl_batch_reader){
        .max_expanded_bytes = SIZE_MAX,
        .header = *header,
        .depth = depth,
        .records_left = header->record_count,
        .at = records.data,
        .end = records.data,
    };
    if (header->compression == KL_COMPRESSION_NONE) {
        reader->end += records.size;
        reader->position_of_end = records.size;
    } else {
        reader->decompressor = kl_decompressor_acquire(header->compression, records);
    }
}

void kl_batch_reader_fini(struct kl_batch_reader *reader)
{
    if (reader->decompressor) {
        kl_decompressor_release(reader->decompressor);
        reader->decompressor = NULL;
    }
}

void kl_batch_reader_check_portability(struct kl_batch_reader *reader)
{
    reader->checks_portability = true;
    if (reader->decompressor) {
        kl_decompressor_check_portability(reader->decompressor);
    }
}

bool kl_batch_reader_needs_recompression(const struct kl_batch_reader *reader)
{
    return reader->decompressor && kl_decompressor_needs_recompression(reader->decompressor);
}

bool kl_batch_reader_next(struct kl_batch_reader *reader, struct kl_record *record)
{
    if (reader->status != KL_OK) {
        return false;
    }
    /* After the last record, this also makes the codec verify its trailer. */
    const bool has_more = ensure(reader, 1);
    if (KL_UNLIKELY(has_more != (reader->records_left > 0))) {
        return fail(reader, KL_CORRUPT, "the batch's record count does not match its records");
    }
    if (!has_more) {
        return false;
    }
    reader->records_left--;
    if (!read_record(reader, record)) {
        return fail(reader, KL_CORRUPT, "a record is malformed");
    }
    return true;
}
