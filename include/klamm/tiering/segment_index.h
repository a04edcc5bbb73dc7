/* The index of one partition's remote segments, built by applying the records of
 * __remote_log_metadata. It does no I/O.
 *
 * Segments may overlap, because replicas roll at different offsets. After an unclean election, a
 * segment may also hold records that the log no longer has. Two logs with the same leader epoch at
 * one offset are identical up to that offset, so a look-up compares epochs to learn how much of a
 * segment is part of the log.
 * Threads: owner only. */
#pragma once

#include "klamm/tiering/metadata_record.h"

/* A log's leader epochs, ascending, each with its first offset. The last ends at end_offset. */
struct kl_epoch_view {
    const struct kl_epoch_offset *items;
    size_t count;
    int64_t end_offset;
};

/* The epoch that offset belongs to, or -1, and the offset at which that epoch ends. */
struct kl_epoch_offset kl_epoch_view_at(struct kl_epoch_view epochs, int64_t offset);

struct kl_segment_match {
    /* Its event_timestamp_ms is not kept, and is 0. */
    struct kl_remote_segment segment;
    /* Records at or above this offset must not be read from the segment. It is end_offset + 1,
     * unless the log ends, or took another course, before that. */
    int64_t valid_end_offset;
};

/* A zeroed filter accepts every segment. */
struct kl_segment_filter {
    bool has_min_timestamp;
    int64_t min_timestamp; /* The segment's largest timestamp must be at least this. */
    bool needs_txn_index;  /* The segment must not be known to lack a transaction index. */
};

struct kl_segment_index;

/* Copies topic. */
struct kl_segment_index *kl_segment_index_new(struct kl_str topic, struct kl_uuid topic_id,
                                              int32_t partition);
void kl_segment_index_free(struct kl_segment_index *index);

/* Applies a record of this partition. As in Kafka, a record for an unknown segment, or with a state
 * that cannot follow the current one, is ignored. Returns whether the index changed. */
bool kl_segment_index_apply(struct kl_segment_index *index, const struct kl_segment_record *record);

/* The look-ups consider only finished copies, and allocate the match in arena. */

/* Finds the segment that holds the log's record at offset. Of several, it takes the one that is
 * valid for longest. */
bool kl_segment_index_find(const struct kl_segment_index *index, struct kl_epoch_view history,
                           int64_t offset, struct kl_arena *arena, struct kl_segment_match *match);

/* Finds the first segment that meets filter, among those that hold the log from offset on. It skips
 * offsets that no segment holds. */
bool kl_segment_index_next(const struct kl_segment_index *index, struct kl_epoch_view history,
                           int64_t offset, struct kl_segment_filter filter, struct kl_arena *arena,
                           struct kl_segment_match *match);

/* Finds a segment in which at.offset belongs to at.epoch. Of several, it takes the one that ends
 * first. valid_end_offset is where that epoch ends in the segment. */
bool kl_segment_index_find_in_epoch(const struct kl_segment_index *index, struct kl_epoch_offset at,
                                    struct kl_arena *arena, struct kl_segment_match *match);

/* The first offset of the log, at or above offset, that no finished copy holds. A copy that a
 * purge notice has marked does not count, although it can still be read. */
int64_t kl_segment_index_copied_end(const struct kl_segment_index *index,
                                    struct kl_epoch_view history, int64_t offset);

/* Finished copies that leave no offset out. The ends are exclusive. */
struct kl_segment_run {
    int64_t start_offset;
    int64_t first_end_offset; /* Of the segment that starts first. */
    int64_t end_offset;
    int32_t last_epoch;
};

/* Finds the run that ends with the latest copied record: the last of the highest epoch. Segments
 * with an epoch above max_epoch are ignored. */
bool kl_segment_index_latest_run(const struct kl_segment_index *index, int32_t max_epoch,
                                 struct kl_segment_run *latest);

struct kl_segment_index_stats {
    size_t count;            /* Of all segments whose deletion has not finished. */
    size_t unfinished_count; /* Of those whose copy or deletion has started and not finished. */
    size_t deleting_count;   /* Of those whose deletion has started. */
    size_t notice_count;     /* Of the purge notices that were applied. */
    size_t abandoned_count;  /* Of the copies that were deleted without having finished. */
    int64_t copied_bytes;    /* The size of the finished copies. */
    /* The highest end_offset + 1 of a finished copy whose deletion has started, or 0. */
    int64_t deleted_end_offset;
    size_t memory_bytes;
};

struct kl_segment_index_stats kl_segment_index_stats(const struct kl_segment_index *index);

/* What retention needs to know of a segment. */
struct kl_segment_summary {
    struct kl_uuid id;
    enum kl_segment_state state;
    int64_t start_offset;
    int64_t end_offset; /* Inclusive. */
    int64_t max_timestamp;
    int32_t size_bytes;
    int32_t last_epoch;
    bool is_marked_for_purge; /* A purge notice has followed its first record. */
};

/* The segments have the positions 0 to count - 1, in the order of their start offsets. Applying a
 * record may change the positions. */
struct kl_segment_summary kl_segment_index_summary(const struct kl_segment_index *index,
                                                   size_t position);
struct kl_remote_segment kl_segment_index_get(const struct kl_segment_index *index, size_t position,
                                              struct kl_arena *arena);

#define KL_MAX_ABANDONED_COPIES 16

/* The key fields of one of the latest KL_MAX_ABANDONED_COPIES copies that were deleted without
 * having finished. position is below both that limit and abandoned_count. The topic points into
 * index. */
struct kl_remote_segment kl_segment_index_abandoned(const struct kl_segment_index *index,
                                                    size_t position);

/* The state of a segment. An unknown one counts as KL_SEGMENT_DELETE_FINISHED. */
enum kl_segment_state kl_segment_index_state(const struct kl_segment_index *index,
                                             struct kl_uuid id);

/* A range of the log that the segment at position holds. */
struct kl_segment_part {
    size_t position;
    int64_t from_offset;
    int64_t until_offset; /* Exclusive. */
};

/* Finds the first range of the log, at or after offset, that a finished copy holds. Calling it
 * again with until_offset walks the remote tier. */
bool kl_segment_index_locate(const struct kl_segment_index *index, struct kl_epoch_view history,
                             int64_t offset, struct kl_segment_part *part);
