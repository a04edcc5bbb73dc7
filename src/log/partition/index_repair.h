/* Checks, truncates and rebuilds a segment's indexes, and loads producer snapshots.
 * Threads: the thread that is loading the log or has it frozen, except where stated. All functions
 * block. */
#pragma once

#include "partition/internal.h"
#include "segment/scanner.h"

enum kl_index_check {
    KL_INDEXES_VALID,
    KL_INDEXES_OFFSET_OR_TIME_INVALID, /* These can be rebuilt from this segment alone. */
    KL_INDEXES_ALL_INVALID, /* Rebuilding the transaction index also needs the producer state. */
};

/* Initialises a segment that was found on disk from the sizes and last entries of its files, and
 * checks its indexes. The segment's offsets are below end_offset. types has a bit for each enum
 * kl_file_type whose file exists. */
KL_MUST_USE enum kl_status kl_segment_inspect(struct kl_log *log, struct kl_segment *segment,
                                              int64_t end_offset, unsigned types,
                                              enum kl_index_check *index_check,
                                              struct kl_error *error);

/* Removes the index entries from offset on, and lowers the segment's size to the position of a
 * batch at or before offset. The caller must then add the batches from that position again. */
KL_MUST_USE enum kl_status kl_segment_rewind(struct kl_log *log, struct kl_segment *segment,
                                             int64_t offset, struct kl_error *error);

/* Opens a scanner on the segment's .log, at position. */
KL_MUST_USE enum kl_status kl_segment_scan(const struct kl_log *log,
                                           const struct kl_segment *segment, int64_t position,
                                           struct kl_scanner *scanner, struct kl_error *error);

/* Adds to the segment the batches that lie in its file between the segment's current size and size.
 * Raises *end_offset, unless it is NULL, to the offset after the last of them. */
KL_MUST_USE enum kl_status kl_segment_add_from_file(struct kl_log *log, struct kl_segment *segment,
                                                    int64_t size, int64_t *end_offset,
                                                    struct kl_error *error);

/* Rebuilds a segment's offset and time indexes. KL_CORRUPT, keeping the old indexes, if its batches
 * are damaged. Threads: any, holding sync_mutex and no other lock of the log. */
KL_MUST_USE enum kl_status kl_log_reindex(struct kl_log *log, struct kl_segment *segment,
                                          struct kl_error *error);

/* Creates a producer table from the latest valid snapshot at or below limit, and gives that
 * snapshot's offset. Deletes the corrupt snapshots that it finds. If there is no valid snapshot,
 * *offset is the first segment's base offset, and the table is empty unless that segment has an
 * unwritten snapshot in memory. Hold sync_mutex. */
KL_MUST_USE enum kl_status kl_log_restore_producers(struct kl_log *log, int64_t limit,
                                                    struct kl_producer_table **table,
                                                    int64_t *offset, struct kl_error *error);

/* Creates a producer table from the snapshot at offset. KL_CORRUPT if it is corrupt or missing. */
KL_MUST_USE enum kl_status kl_log_read_snapshot(struct kl_log *log, int64_t offset,
                                                struct kl_producer_table **table,
                                                struct kl_error *error);
