/* Steps through the batches of a remote segment, and checks each one.
 * Threads: owner only. The functions block. */
#pragma once

#include "fetch/caches.h"
#include "format/batch_check.h"

struct kl_remote_scanner {
    struct kl_cached_segment *segment;
    struct kl_batch_place place; /* Of the next batch. */
    bool has_waited;             /* For the store, at any point so far. */
    /* If set, closing tells the cache that a later read will go on from place. */
    bool will_continue;

    /* Private. */
    struct kl_cached_block *block;
    struct kl_buf gathered; /* Bytes that span blocks. */
};

/* Starts at the segment's first batch. Close the scanner only after KL_OK. */
KL_MUST_USE enum kl_status kl_remote_scanner_open(struct kl_remote_scanner *scanner,
                                                  struct kl_remote_caches *caches,
                                                  const struct kl_remote_segment *segment,
                                                  struct kl_error *error);

/* Releases what the scanner holds, and returns status, which is how its use ended. After
 * KL_CORRUPT, it adds the segment's name to error and drops the segment from the caches, so that
 * damage on the way from the store does not outlast one read. */
enum kl_status kl_remote_scanner_close(struct kl_remote_scanner *scanner, enum kl_status status,
                                       struct kl_error *error);

static inline bool kl_remote_scanner_is_at_end(const struct kl_remote_scanner *scanner)
{
    return scanner->place.position == scanner->segment->description.size_bytes;
}

/* Moves to the batch that holds offset, or else to the first one after it, or else to the end. */
KL_MUST_USE enum kl_status kl_remote_scanner_seek(struct kl_remote_scanner *scanner, int64_t offset,
                                                  struct kl_error *error);

/* Parses the header of the next batch, without moving. The scanner must not be at the end. */
KL_MUST_USE enum kl_status kl_remote_scanner_peek(struct kl_remote_scanner *scanner,
                                                  struct kl_stored_batch *parsed,
                                                  struct kl_error *error);

/* Checks the batch that was just peeked at, and moves past it. *batch is valid until the next call.
 */
KL_MUST_USE enum kl_status kl_remote_scanner_take(struct kl_remote_scanner *scanner,
                                                  const struct kl_stored_batch *parsed,
                                                  struct kl_bytes *batch, struct kl_error *error);
