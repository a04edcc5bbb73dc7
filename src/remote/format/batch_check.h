/* The checks that each batch of a segment must pass, both when it is uploaded and when it is read
 * back. So no segment is uploaded that a read would refuse.
 *
 * A batch's CRC covers neither its length, nor its base offset, nor its leader epoch. Those are
 * checked against the batch before it, and against the segment's description.
 * Threads: any. */
#pragma once

#include "klamm/log/stored_batch.h"
#include "klamm/remote/segment.h"

/* A batch above this size is held in memory only after the header that follows it has been
 * checked, so that a damaged length cannot take as much memory as the rest of the segment. */
#define KL_TRUSTED_BATCH_BYTES (2 * KL_MIB)

/* Where a batch starts, and the lowest base offset that it may have. */
struct kl_batch_place {
    int64_t position;
    int64_t offset;
};

static inline struct kl_batch_place kl_place_after(struct kl_batch_place place,
                                                   const struct kl_stored_batch *parsed)
{
    return (struct kl_batch_place){ place.position + (int64_t)parsed->header.size_bytes,
                                    kl_stored_batch_last_offset(parsed) + 1 };
}

/* How many bytes kl_check_batch_header needs for the batch at place. */
static inline size_t kl_header_bytes_at(const struct kl_remote_segment *segment,
                                        struct kl_batch_place place)
{
    return (size_t)KL_MIN(segment->size_bytes - place.position, KL_BATCH_HEADER_BYTES);
}

/* Parses the header of the batch at place, and checks it against the segment's size, offsets and
 * epochs. */
KL_MUST_USE enum kl_status kl_check_batch_header(const struct kl_remote_segment *segment,
                                                 struct kl_batch_place place, struct kl_bytes bytes,
                                                 struct kl_stored_batch *parsed,
                                                 struct kl_error *error);

KL_MUST_USE enum kl_status kl_check_batch_crc(struct kl_batch_place place,
                                              const struct kl_stored_batch *parsed,
                                              const uint8_t *batch, struct kl_error *error);
