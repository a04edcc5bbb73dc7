/* Decides whether what a producer sent for one partition may be stored, and in what form.
 * Threads: any. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "klamm/base/buf.h"
#include "klamm/protocol/errors.h"
#include "klamm/record/batch.h"

/* What a compressed batch is expected to expand by at most. */
#define KL_ORDINARY_RATIO 16

/* What the topic and the request allow. */
struct kl_batch_policy {
    size_t max_batch_bytes;
    size_t max_compressed_record_bytes; /* For a record in a compressed batch, once expanded. */
    bool requires_keys;                 /* The topic is compacted. */
    bool allows_zstd;                   /* Produce v7 or later. */
    bool uses_log_append_time;
    int64_t timestamp_before_max_ms;
    int64_t timestamp_after_max_ms;
    bool forces_compression; /* compression.type is not "producer". */
    enum kl_compression compression;
    int compression_level;

    /* Zero for KL_MAX_EXPANDED_BYTES, and for whatever window the codec allows. */
    size_t max_expanded_bytes;
    size_t max_window_bytes;

    /* Optional, and shared by the batches of a request. What a batch expands to beyond an ordinary
     * ratio is taken from it, and once it is used up, compressed batches are put off unread. */
    size_t *expansion_credit;

    /* Optional. Expanding and rewriting are taken from it, in bytes expanded or their equal in
     * time. A batch that needs more than is left is postponed. */
    size_t *work_allowance;

    /* Optional. Hears of each record that breaks a rule, so that a reply can list them (KIP-467).
     */
    void (*on_faulty_record)(void *arg, int32_t index, const char *fault);
    void *arg;
};

/* A zeroed result is ready for kl_batch_validate. */
struct kl_validated_batch {
    /* The batch to append: the caller's own bytes, or those of rewritten. */
    uint8_t *data;
    struct kl_batch_header header;
    struct kl_buf rewritten; /* The caller releases it with kl_buf_fini, also after a refusal. */

    /* After a refusal. */
    const char *fault; /* A static sentence. */
    bool is_postponed; /* Nothing is decided: validate it again without a work allowance. */
};

/* Checks that data is exactly one sound batch, record by record. The header may be corrected in
 * place: its maximum timestamp always ends up true, and is wall_ms under log append time. */
enum kl_wire_error kl_batch_validate(uint8_t *data, size_t size,
                                     const struct kl_batch_policy *policy, int64_t wall_ms,
                                     struct kl_validated_batch *result);
