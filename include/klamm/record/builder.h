/* Builds one record batch, compressing the records as they are added.
 * Threads: owner only. */
#pragma once

#include <stddef.h>
#include <stdint.h>

#include "klamm/base/buf.h"
#include "klamm/record/batch.h"
#include "klamm/record/reader.h"

/* A compression level that selects Kafka's default level for the codec. */
#define KL_DEFAULT_LEVEL INT_MIN

struct kl_batch_builder {
    struct kl_batch_header header; /* Complete after kl_batch_builder_finish. */

    /* Private. */
    struct kl_buf *out;
    size_t start;
    struct kl_compressor *compressor;
};

/* Returns the header of an empty, uncompressed batch at offset 0, with no producer id, leader epoch
 * or timestamps. */
struct kl_batch_header kl_batch_header_empty(void);

/* Starts a batch at the end of out, and retains out. header's size and record count are ignored. If
 * its base timestamp is KL_NO_TIMESTAMP, the first record's timestamp is used. Its last offset
 * delta and maximum timestamp are never lowered, so that a compacted batch can keep its original
 * offset range. */
void kl_batch_builder_init(struct kl_batch_builder *builder, struct kl_buf *out,
                           const struct kl_batch_header *header, int compression_level);

/* Record offsets must be increasing, and not below the batch's base offset. */
void kl_batch_builder_add(struct kl_batch_builder *builder, const struct kl_record *record);

/* Adds a record without headers at the next offset. */
void kl_batch_builder_append(struct kl_batch_builder *builder, int64_t timestamp,
                             struct kl_bytes key, struct kl_bytes value);

struct kl_record_header {
    struct kl_str key;
    struct kl_str value; /* May be null. */
};

/* Appends a value for kl_record's headers to out: the headers of a record that was read, which may
 * be null, followed by count more. */
void kl_record_headers_extend(struct kl_buf *out, struct kl_bytes headers,
                              const struct kl_record_header *added, size_t count);

/* Writes the header and the CRC, and releases the builder's resources. The batch may be empty. */
void kl_batch_builder_finish(struct kl_batch_builder *builder);
