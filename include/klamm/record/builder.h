/* Writes one batch, compressing as it goes.
 * Threads: owner only. */
#pragma once

#include <stddef.h>
#include <stdint.h>

#include "klamm/base/buf.h"
#include "klamm/record/batch.h"
#include "klamm/record/reader.h"

/* Stands for Kafka's default level of each codec. */
#define KL_DEFAULT_LEVEL INT_MIN

struct kl_batch_builder {
    struct kl_batch_header header; /* Complete after kl_batch_builder_finish. */

    /* Private. */
    struct kl_buf *out;
    size_t start;
    struct kl_compressor *compressor;
};

/* The header of an empty, uncompressed batch at offset 0, with no producer, epoch or time. */
struct kl_batch_header kl_batch_header_empty(void);

/* Starts a batch at the end of out, which it retains. The size and record count of header are
 * ignored. A base timestamp of KL_NO_TIMESTAMP becomes the first record's; the last offset delta
 * and the maximum timestamp only ever rise, so that a compacted batch can keep its extent. */
void kl_batch_builder_init(struct kl_batch_builder *builder, struct kl_buf *out,
                           const struct kl_batch_header *header, int compression_level);

/* Offsets rise, starting at or above the base offset. */
void kl_batch_builder_add(struct kl_batch_builder *builder, const struct kl_record *record);

/* Adds a record without headers at the next offset. */
void kl_batch_builder_append(struct kl_batch_builder *builder, int64_t timestamp,
                             struct kl_bytes key, struct kl_bytes value);

/* Seals the batch, which may be empty, and releases the builder's resources. */
void kl_batch_builder_finish(struct kl_batch_builder *builder);
