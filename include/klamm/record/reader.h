/* Walks the records of one batch, decompressing as it goes.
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
    size_t size_bytes; /* As encoded, uncompressed. The builder ignores it. */
    struct kl_bytes key;
    struct kl_bytes value;
    struct kl_bytes headers; /* As encoded, their count included; null stands for none. */
};

enum kl_read_depth {
    /* Holds one whole record in memory at a time. */
    KL_READ_CONTENTS,
    /* Needs only a small window however large a record is. A key or value is null or empty,
     * according to whether the record has one. */
    KL_READ_OUTLINE,
};

struct kl_batch_reader {
    /* Once kl_batch_reader_next has returned false: KL_OK at the proper end, KL_CORRUPT for
     * malformed records or compression, KL_LIMIT past one of the limits below. */
    enum kl_status status;
    const char *fault;         /* A static sentence, unless status is KL_OK. */
    size_t max_expanded_bytes; /* Unlimited unless the caller lowers it. */
    size_t max_window_bytes;   /* For zstd, which allocates what a frame asks for; 0 for any. */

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

/* Retains batch, the whole batch that header was parsed from, until kl_batch_reader_fini. */
void kl_batch_reader_init(struct kl_batch_reader *reader, struct kl_bytes batch,
                          const struct kl_batch_header *header, enum kl_read_depth depth);
void kl_batch_reader_fini(struct kl_batch_reader *reader);

/* For a batch from a producer, before its first record: also check that the Java client and
 * librdkafka can both read it. Batches that are already stored are read without this check. */
void kl_batch_reader_check_portability(struct kl_batch_reader *reader);

/* After that check has reached the proper end: whether the records are sound, but are compressed in
 * a form that one of those clients cannot read. */
bool kl_batch_reader_needs_recompression(const struct kl_batch_reader *reader);

/* The record's slices last until the next call. */
bool kl_batch_reader_next(struct kl_batch_reader *reader, struct kl_record *record);
