/* Reads a local segment from start to end in pieces of any size, and checks every batch in the very
 * bytes that it returns.
 * Threads: owner only. Blocks. */
#pragma once

#include "format/batch_check.h"
#include "klamm/base/file.h"

struct kl_segment_reader {
    const struct kl_remote_segment *segment;
    const struct kl_file *file;
    int64_t position; /* Of the next piece. */

    struct kl_batch_place place; /* Of the first batch that has not been checked. */
    struct kl_buf partial;       /* What has been read of that batch. */
};

/* Retains segment and file. */
void kl_segment_reader_init(struct kl_segment_reader *reader,
                            const struct kl_remote_segment *segment, const struct kl_file *file);
void kl_segment_reader_fini(struct kl_segment_reader *reader);

/* Appends the next size bytes of the segment to out. Once the last piece has been read without an
 * error, the whole segment is valid. */
KL_MUST_USE enum kl_status kl_segment_reader_next(struct kl_segment_reader *reader, size_t size,
                                                  struct kl_buf *out, struct kl_error *error);

/* Reads and checks the header of the batch at place, apart from the sequence of pieces. */
KL_MUST_USE enum kl_status kl_segment_reader_peek(const struct kl_segment_reader *reader,
                                                  struct kl_batch_place place,
                                                  struct kl_stored_batch *parsed,
                                                  struct kl_error *error);
