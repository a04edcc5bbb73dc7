/* Reads the entries of a segment's offset, time and transaction indexes from memory.
 * Threads: any. */
#pragma once

#include "klamm/log/read.h"
#include "klamm/remote/storage.h"

/* Checks the index's size and, for a transaction index, each entry. An entry of the other two is
 * checked against the batch that it points to when it is used. */
KL_MUST_USE enum kl_status kl_check_index(const struct kl_remote_segment *segment,
                                          enum kl_remote_index index, struct kl_bytes bytes,
                                          struct kl_error *error);

/* The other functions take an index that has passed that check. */

struct kl_offset_entry {
    int64_t offset; /* The batch at position ends at or before this offset. */
    int64_t position;
};

/* Finds the last entry whose offset is below the given one. Returns false if there is none. */
bool kl_offset_index_find(const struct kl_remote_segment *segment, struct kl_bytes index,
                          int64_t offset, struct kl_offset_entry *entry);

struct kl_time_entry {
    int64_t timestamp; /* The largest so far, which the batch that holds offset has. */
    int64_t offset;
};

/* Finds the last entry whose timestamp is below the given one. Returns false if there is none. */
bool kl_time_index_find(const struct kl_remote_segment *segment, struct kl_bytes index,
                        int64_t timestamp, struct kl_time_entry *entry);

/* Returns the entries whose abort marker is at or after offset. */
struct kl_bytes kl_txn_index_from(struct kl_bytes index, int64_t offset);

/* Takes the first entry off *rest. Returns false if it is empty. */
bool kl_txn_index_next(struct kl_bytes *rest, struct kl_aborted_txn *aborted);
