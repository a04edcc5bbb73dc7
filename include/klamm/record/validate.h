/* Validates the batch that a producer sent for one partition, and converts it to the form in which
 * it is stored, like Kafka's LogValidator.
 * Threads: any. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "klamm/base/buf.h"
#include "klamm/protocol/errors.h"
#include "klamm/record/batch.h"

/* The highest compression ratio that counts as normal; see decompression_budget_bytes. */
#define KL_ORDINARY_RATIO 16

/* The validation rules, from the topic's configs and the Produce request. */
struct kl_batch_policy {
    size_t max_batch_bytes;
    /* The limit on the decompressed size of one record in a compressed batch. */
    size_t max_compressed_record_bytes;
    bool requires_keys; /* The topic is compacted. */
    bool allows_zstd;   /* Produce v7 or later. */
    bool uses_log_append_time;
    int64_t timestamp_before_max_ms;
    int64_t timestamp_after_max_ms;
    bool forces_compression; /* compression.type is not "producer". */
    enum kl_compression compression;
    int compression_level;

    /* The limits on the decompressed size and on the zstd window. 0 selects KL_MAX_EXPANDED_BYTES
     * and the codec's own window limit. */
    size_t max_expanded_bytes;
    size_t max_window_bytes;

    /* Optional. A budget, in bytes, that all batches of a request share as protection against
     * decompression bombs. Each batch is charged for what it decompresses to beyond
     * KL_ORDINARY_RATIO times its size, or for its growth by rewriting if that is more. Once the
     * budget is 0, compressed batches fail unread with the retriable REQUEST_TIMED_OUT. */
    size_t *decompression_budget_bytes;

    /* Optional. A CPU budget for decompressing and rewriting, in units of one decompressed byte. A
     * batch that needs more than is left is postponed; see is_postponed. */
    size_t *work_allowance;

    /* Optional. Called for each invalid record, so that the response can list them (KIP-467). */
    void (*on_faulty_record)(void *arg, int32_t index, const char *fault);
    void *arg;
};

/* The result of kl_batch_validate. It may be zeroed before the call. */
struct kl_validated_batch {
    /* The batch to append. Points to the caller's input, or into rewritten. */
    uint8_t *data;
    struct kl_batch_header header;
    struct kl_buf rewritten; /* The caller must release it with kl_buf_fini, even after an error. */

    /* These are set after an error. */
    const char *fault; /* A static error message. */
    /* The work allowance ran out before validation finished. Validate the batch again without
     * one. */
    bool is_postponed;
};

/* Checks that data is exactly one valid batch, including every record. May correct the header in
 * place: the maximum timestamp is set to that of the records, or to wall_ms if the topic uses
 * LogAppendTime. */
enum kl_wire_error kl_batch_validate(uint8_t *data, size_t size,
                                     const struct kl_batch_policy *policy, int64_t wall_ms,
                                     struct kl_validated_batch *result);
