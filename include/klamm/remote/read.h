/* Reads from one remote segment, through a bounded cache that all readers share. Whatever is
 * returned has been checked, so damage gives KL_CORRUPT and never wrong data. storage.h lists the
 * statuses.
 * Threads: any but a loop, because the functions block. */
#pragma once

#include "klamm/log/read.h"
#include "klamm/remote/storage.h"

struct kl_remote_read_request {
    int64_t offset;
    int64_t until_offset; /* No batch that starts at or after this offset is returned. */
    size_t max_bytes;
    bool at_least_one; /* Return the first batch even if it exceeds max_bytes. */
    /* The segment that the reader will need after this one, or NULL. Read-ahead continues there. */
    const struct kl_remote_segment *next;
};

/* Reads whole batches into result->copy, starting with the one that holds read->offset, or with the
 * next one if that offset is in a gap. Sets next_offset, and has_more if the segment has further
 * batches. If the segment has no batch at or after the offset, the result is empty and has_more is
 * false: the caller goes on to the next segment. Does not set aborted or offsets.
 *
 * A read that continues where an earlier one ended starts read-ahead.
 *
 * Call kl_read_result_fini after KL_OK. It is harmless after a failure. */
KL_MUST_USE enum kl_status kl_remote_read(struct kl_remote_storage *storage,
                                          const struct kl_remote_segment *segment,
                                          const struct kl_remote_read_request *read,
                                          struct kl_read_result *result, struct kl_error *error);

/* Adds to result->aborted the transactions that have their abort marker in this segment and overlap
 * the offsets [from_offset, until_offset), and keeps the list sorted by first offset. Sets
 * *is_complete if no later segment can hold the marker of another such transaction. Otherwise the
 * caller goes on to the next segment, remote or local. Makes no request if is_txn_index_empty. */
KL_MUST_USE enum kl_status kl_remote_collect_aborted(struct kl_remote_storage *storage,
                                                     const struct kl_remote_segment *segment,
                                                     int64_t from_offset, int64_t until_offset,
                                                     struct kl_read_result *result,
                                                     bool *is_complete, struct kl_error *error);

/* Finds the segment's first record at or after from_offset whose timestamp is at least the given
 * one. */
KL_MUST_USE enum kl_status kl_remote_find_time(struct kl_remote_storage *storage,
                                               const struct kl_remote_segment *segment,
                                               int64_t timestamp, int64_t from_offset,
                                               struct kl_timed_offset *found,
                                               struct kl_error *error);

/* Appends one of the segment's files to out, as it was before the copy. The caller parses and
 * thereby validates a producer snapshot or an epoch checkpoint, as it would a local one. */
KL_MUST_USE enum kl_status kl_remote_read_index(struct kl_remote_storage *storage,
                                                const struct kl_remote_segment *segment,
                                                enum kl_remote_index index, struct kl_buf *out,
                                                struct kl_error *error);
