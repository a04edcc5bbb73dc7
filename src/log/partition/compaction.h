/* The operations that the log cleaner performs on a log: planning a round of compaction, swapping
 * in each compacted segment, and recording the result.
 * Threads: any that has claimed the log, and holds none of its locks. These functions may block. */
#pragma once

#include "klamm/log/log.h"
#include "segment/segment.h"

/* The state of a log at the start of a round of compaction. */
struct kl_compaction_plan {
    struct kl_log_config config;
    int64_t hold_offset;       /* Tombstones and markers at or above this offset must be kept. */
    uint64_t truncation_count; /* If the log is truncated after this, the round is cancelled. */
    int64_t dirty_offset;      /* The first offset that has not been compacted yet. */
    int64_t end_offset;        /* The first uncleanable offset. Always a segment's base offset. */
    double urgency;            /* The dirty ratio, plus 1 if compaction is overdue. */
};

/* Returns true, and fills plan, if the log is due for compaction. First rolls the active segment
 * if it is older than max.compaction.lag.ms. */
bool kl_log_plan_compaction(struct kl_log *log, int64_t now_ms, struct kl_compaction_plan *plan);

/* Finds the next group of segments, from *base_offset on, that would fit into one segment even if
 * no record were removed. Returns false if no segment below mapped_offset is left. */
bool kl_log_next_segment_group(struct kl_log *log, const struct kl_compaction_plan *plan,
                               int64_t mapped_offset, int64_t *base_offset, int64_t *end_offset);

/* Whether this is the last batch of a producer that has not expired. The cleaner keeps such a
 * batch, because a replica that rebuilds producer state from the log needs its epoch and
 * sequence. */
bool kl_log_is_producers_last_batch(struct kl_log *log, const struct kl_batch_header *header);

/* Records that the log is compacted below mapped_offset. The log becomes due again when the clock
 * reaches last_horizon_ms (-1 for never), or when kl_log_hold_tombstones passes lowest_held_offset.
 * KL_CANCELLED, recording nothing, if the log was truncated during the round. */
KL_MUST_USE enum kl_status kl_log_finish_compaction(struct kl_log *log,
                                                    const struct kl_compaction_plan *plan,
                                                    int64_t mapped_offset, int64_t last_horizon_ms,
                                                    int64_t lowest_held_offset);

/* Stops compacting a log in which the cleaner found damage, until kl_log_configure is called again.
 * Does nothing and returns false if the log was truncated during the round, because a concurrent
 * truncation can look like damage. */
bool kl_log_mark_uncleanable(struct kl_log *log, const struct kl_compaction_plan *plan);

/* A *.cleaned segment that the cleaner writes to replace a group of segments. */
struct kl_cleaned_segment {
    /* Set by the caller before kl_cleaned_segment_open. */
    struct kl_log *log;
    uint64_t truncation_count; /* From the plan. */
    int64_t end_offset;        /* The end of the group. */
    int64_t delete_due_ms;     /* When the files of the replaced segments may be removed. */
    struct kl_error *error;

    /* The caller writes the retained batches to file, adds them to segment, and syncs file. */
    struct kl_segment *segment;
    struct kl_file file;
    bool has_changes; /* Set by the caller if it dropped or rewrote any batch. */

    int64_t freed_bytes; /* Set by kl_cleaned_segment_finish. */
};

/* Creates the .log.cleaned file. Call kl_cleaned_segment_finish afterwards, even on failure. */
KL_MUST_USE enum kl_status kl_cleaned_segment_open(struct kl_cleaned_segment *cleaned,
                                                   int64_t base_offset);

/* If status, the result of writing the segment, is KL_OK, swaps the segment into the log.
 * Otherwise, or if it only repeats a single segment, deletes it. KL_CANCELLED if the log was
 * truncated, lost the group's first segment or is no longer compacted. */
KL_MUST_USE enum kl_status kl_cleaned_segment_finish(struct kl_cleaned_segment *cleaned,
                                                     enum kl_status status);
