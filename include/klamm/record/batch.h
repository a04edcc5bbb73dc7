/* Record batches in Kafka's message format v2 (KIP-98), which is the same on the wire and on disk.
 * Threads: any. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "klamm/base/slice.h"
#include "klamm/base/status.h"
#include "klamm/record/compression.h"

#define KL_BATCH_HEADER_BYTES 61

#define KL_NO_TIMESTAMP (-1)
#define KL_NO_PRODUCER_ID (-1)

struct kl_batch_header {
    int64_t base_offset;
    size_t size_bytes; /* The size of the whole batch, including the header. */
    int32_t leader_epoch;
    enum kl_compression compression;
    bool has_log_append_time;
    bool is_transactional;
    bool is_control;
    bool has_delete_horizon; /* If set, base_timestamp holds the delete horizon (KIP-534). */
    int32_t last_offset_delta;
    int64_t base_timestamp;
    int64_t max_timestamp;
    int64_t producer_id;
    int16_t producer_epoch;
    int32_t base_sequence;
    int32_t record_count;
};

/* Parses the header at the start of bytes, which need not contain the rest of the batch. Returns
 * KL_AGAIN if bytes is too short for a header, KL_UNSUPPORTED for message formats v0 and v1, and
 * KL_CORRUPT for invalid field values. Offsets computed from an accepted header cannot overflow. */
KL_MUST_USE enum kl_status kl_batch_header_parse(struct kl_bytes bytes,
                                                 struct kl_batch_header *header,
                                                 struct kl_error *error);

/* Sets *batch to the first batch in *rest, and advances *rest past it. Returns KL_AGAIN, without
 * advancing, if *rest is empty or holds only part of a batch. Does not check the CRC. */
KL_MUST_USE enum kl_status kl_batch_next(struct kl_bytes *rest, struct kl_bytes *batch,
                                         struct kl_batch_header *header, struct kl_error *error);

/* batch must be exactly one whole batch. */
bool kl_batch_crc_matches(struct kl_bytes batch);

/* Writes header over the start of a batch whose records are in place, and computes the CRC. */
void kl_batch_seal(uint8_t *batch, const struct kl_batch_header *header);

/* Sets the two fields that the leader assigns, which the CRC does not cover. */
void kl_batch_assign(uint8_t *batch, int64_t base_offset, int32_t leader_epoch);

static inline int64_t kl_batch_last_offset(const struct kl_batch_header *header)
{
    return header->base_offset + header->last_offset_delta;
}

/* Returns the sequence number of the last record, or -1 if the batch has no sequence. Sequences
 * wrap from INT32_MAX to 0. */
static inline int32_t kl_batch_last_sequence(const struct kl_batch_header *header)
{
    if (header->base_sequence < 0) {
        return -1;
    }
    return (int32_t)(((int64_t)header->base_sequence + header->last_offset_delta) & INT32_MAX);
}

/* Computes CRC-32C with the fastest instructions that the CPU has. Pass 0 as the initial crc. */
uint32_t kl_crc32c(uint32_t crc, struct kl_bytes bytes);
