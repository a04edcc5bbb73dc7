/* Checking a segment's indexes, winding them back, and building them again.
 * Threads: whoever has the log to itself or frozen, except where stated. Everything here blocks. */
#pragma once

#include "partition/internal.h"
#include "segment/scanner.h"

enum kl_index_check {
    KL_INDEXES_VALID,
    KL_INDEXES_OFFSET_OR_TIME_INVALID, /* The offset or the time index, which the segment alone can
                                          give. */
    KL_INDEXES_ALL_INVALID, /* The aborted transactions too, which need the producers' state. */
};

/* Fills in a segment that was found on disk from the sizes and last entries of its files. It ends
 * below end_offset. parts has a bit for each enum kl_file_type whose file exists. */
KL_MUST_USE enum kl_status kl_segment_inspect(struct kl_log *log, struct kl_segment *segment,
                                              int64_t end_offset, unsigned types,
                                              enum kl_index_check *index_check,
                                              struct kl_error *error);

/* Drops what the indexes say from offset on, and lowers the size to a batch at or before offset.
 * The caller then adds the batches from there again. */
KL_MUST_USE enum kl_status kl_segment_rewind(struct kl_log *log, struct kl_segment *segment,
                                             int64_t offset, struct kl_error *error);

/* Opens a scanner at position. */
KL_MUST_USE enum kl_status kl_segment_scan(const struct kl_log *log,
                                           const struct kl_segment *segment, int64_t position,
                                           struct kl_scanner *scanner, struct kl_error *error);

/* Adds the batches that lie in the file between the segment's size and size. Raises *end_offset,
 * which may be NULL, to where they end. */
KL_MUST_USE enum kl_status kl_segment_add_from_file(struct kl_log *log, struct kl_segment *segment,
                                                    int64_t size, int64_t *end_offset,
                                                    struct kl_error *error);

/* Rebuilds a segment's offset and time indexes. KL_CORRUPT, keeping the old ones, if its batches
 * are damaged. Threads: any, holding sync_mutex alone. */
KL_MUST_USE enum kl_status kl_log_reindex(struct kl_log *log, struct kl_segment *segment,
                                          struct kl_error *error);

/* Gives a new table from the newest sound snapshot at or below limit, and that snapshot's offset.
 * With none, the offset is the first segment's, and the table is empty unless that segment's
 * snapshot waits in memory. Damaged snapshots on the way are removed. Hold sync_mutex. */
KL_MUST_USE enum kl_status kl_log_restore_producers(struct kl_log *log, int64_t limit,
                                                    struct kl_producer_table **table,
                                                    int64_t *offset, struct kl_error *error);

/* Gives a new table from the snapshot at offset. KL_CORRUPT if it is damaged or missing. */
KL_MUST_USE enum kl_status kl_log_read_snapshot(struct kl_log *log, int64_t offset,
                                                struct kl_producer_table **table,
                                                struct kl_error *error);
