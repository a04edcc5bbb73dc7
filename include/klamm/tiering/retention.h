/* A leader's decisions about its remote segments: where the log is to start, and which segments are
 * to be deleted. They do no I/O.
 * Threads: the index's owner. */
#pragma once

#include "klamm/tiering/segment_index.h"

/* A leader's partition, as retention sees it. */
struct kl_retention_input {
    const struct kl_segment_index *index;
    struct kl_epoch_view history;
    int32_t leader_epoch;
    /* An earlier leader's uploads may still be on their way to the store, and would outlive a
     * deletion. */
    bool is_new_leader;
    int64_t start_offset;
    int64_t local_start_offset;
    /* The records below this offset are known to have been deleted on purpose. The log start does
     * not show that: a replica takes its local start for it while the metadata, after a rollback,
     * says that the topic is not tiered. */
    int64_t deletable_end_offset;
    int64_t local_only_bytes; /* The size of the records that have not been copied. */

    int64_t retention_ms; /* Negative, here and in retention_bytes, for no limit. */
    int64_t retention_bytes;
    int64_t now_ms; /* On the wall clock. */
};

/* Whether leader-epoch-checkpoint was lost, and a remote segment has records that it covered. Those
 * match no epoch, and would look as if they were no part of the log, so the log start stays. */
bool kl_retention_has_lost_epochs(const struct kl_retention_input *input);

/* The offset at which the log is to start, which is never below start_offset. It passes over remote
 * segments that have expired, and over offsets that neither tier holds any longer, but never over a
 * local record that has not been copied. */
int64_t kl_retention_start_offset(const struct kl_retention_input *input);

/* Where the finished copies end that are below the log start and past retention, or 0. A leader
 * that raised the log start over them may have failed before it recorded their deletion. */
int64_t kl_retention_expired_end_offset(const struct kl_retention_input *input);

/* Whether the deletion of the segment at position may start. A finished copy must lie below both
 * the log start and deletable_end_offset. An unfinished one must lie below the log start, or other
 * copies must hold its records. */
bool kl_retention_may_delete(const struct kl_retention_input *input, size_t position);

/* Estimates the size of the records from from_offset up to until_offset, in a segment that has
 * size_bytes for the offsets from start_offset up to end_offset. Both ends are exclusive. */
int64_t kl_retention_share_bytes(int64_t size_bytes, int64_t start_offset, int64_t end_offset,
                                 int64_t from_offset, int64_t until_offset);
