/* Iterates over the records of one batch, decompressing them incrementally.
 * Threads: owner only. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

#include "klamm/base/slice.h"
#include "klamm/base/status.h"
#include "klamm/record/batch.h"

struct kl_record {
    int64_t offset;
    int64_t timestamp;
    size_t size_bytes; /* The encoded size before compression. The builder ignores it. */
    struct kl_bytes key;
    struct kl_bytes value;
    /* The encoded headers, starting with their count. Null means no headers. */
    struct kl_bytes headers;
};

enum kl_read_depth {
    /* Returns each record's key, value and headers. Holds one whole record in memory at a time. */
    KL_READ_CONTENTS,
    /* Skips each record's contents, so it needs only a small buffer however large the record is.
     * The key and the value are returned as null if they are null, and otherwise as empty. */
    KL_READ_OUTLINE,
};

struct kl_batch_reader {
    /* Set once kl_batch_reader_next has returned false: KL_OK at the end of the batch, KL_CORRUPT
     * for malformed records or compressed data, and KL_LIMIT if one of the limits below was
     * exceeded. */
    enum kl_status status;
    const char *fault;         /* A static error message, unless status is KL_OK. */
    size_t max_expanded_bytes; /* The limit on the decompressed size. Unlimited by default. */
    /* The largest window that a zstd frame may make the decoder allocate; 0 for no limit. */
    size_t max_window_bytes;

    /* Private. */
    struct kl_batch_header header;
    enum kl_read_depth depth;
    bool checks_portability;
    int32_t records_left;
    const uint8_t *at;
    const uint8_t *end;
    size_t position_of_end;
    struct kl_decompressor *decompressor;
};

/* batch is the whole batch that header was parsed from. It is retained until
 * kl_batch_reader_fini. */
void kl_batch_reader_init(struct kl_batch_reader *reader, struct kl_bytes batch,
                          const struct kl_batch_header *header, enum kl_read_depth depth);
void kl_batch_reader_fini(struct kl_batch_reader *reader);

/* Makes the reader also check that both the Java client and librdkafka can read the batch. Call it
 * before reading the first record of a produced batch. Stored batches are read without this
 * check. */
void kl_batch_reader_check_portability(struct kl_batch_reader *reader);

/* Whether the records are valid, but compressed in a form that the Java client or librdkafka cannot
 * read. Call it after reading the whole batch with kl_batch_reader_check_portability. */
bool kl_batch_reader_needs_recompression(const struct kl_batch_reader *reader);

/* Returns false at the end of the batch or on an error; see status. The record's slices are valid
 * until the next call. */
bool kl_batch_reader_next(struct kl_batch_reader *reader, struct kl_record *record);
