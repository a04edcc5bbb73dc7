/* Builds a batch of dead letters (KIP-1191): one record for each archived offset, with headers that
 * say where it came from and why it was archived.
 * Threads: any. Copying records may have to decompress a large batch, so do not call it on a
 * loop. */
#pragma once

#include "klamm/base/buf.h"
#include "klamm/base/status.h"
#include "klamm/share/partition.h"

struct kl_dead_letter_source {
    struct kl_str group_id;
    struct kl_str topic;
    int32_t partition;
    struct kl_share_ranges ranges; /* The offsets to write, in order. */
    size_t max_count;
    /* The log's batches, from which keys, values and headers are copied. An offset below end_offset
     * that has no record among them gets a dead letter with only the added headers. */
    struct kl_bytes batches;
    int64_t end_offset;
    int64_t timestamp;
};

struct kl_dead_letter_batch {
    struct kl_buf bytes;
    size_t count;
    int64_t last_offset; /* The last source offset that has a dead letter in this batch. */
};

/* Adds dead letters for the first offsets of the ranges, up to max_count of them or about half a
 * MiB. The first offset must be below end_offset. Fails if a source batch is corrupt. The caller
 * frees the bytes either way. */
KL_MUST_USE enum kl_status kl_dead_letter_batch_build(const struct kl_dead_letter_source *source,
                                                      struct kl_dead_letter_batch *batch,
                                                      struct kl_error *error);
