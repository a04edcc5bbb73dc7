/* Loads the part of a segment that follows a fetch into the page cache, so that the disk works on
 * the next fetch while this one is being sent.
 *
 * Nothing is remembered about readers, since a fetch need not have a session. A log has at most one
 * load queued or running, and one that cannot start is skipped.
 * Threads: any. */
#pragma once

#include "klamm/log/read.h"
#include "partition/internal.h"

/* Positions in the .log of the segment with that base offset. */
struct kl_segment_range {
    int64_t base_offset;
    int64_t start;
    int64_t end;
};

/* Call it after read has returned read_bytes from file. rest is what follows them in the file, and
 * may be empty. Hold no lock. Does not block. */
void kl_log_read_ahead(struct kl_log *log, const struct kl_read_request *read,
                       const struct kl_file *file, struct kl_segment_range rest, size_t read_bytes);
