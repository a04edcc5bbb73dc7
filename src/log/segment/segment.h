/* One log segment: its .log file, its three indexes, and its in-memory state.
 *
 * The indexes are append-only tables of fixed-size entries. New entries are buffered in memory
 * until a worker thread writes them. So an append needs only one write, and memory use does not
 * grow with the segment.
 * Threads: under the log's mutex, or the thread that is loading the log or has it frozen. Nothing
 * here reads or writes a file. */
#pragma once

#include "klamm/log/stored_batch.h"
#include "paths.h"
#include "segment/file_cache.h"

enum kl_file_type {
    KL_OFFSET_INDEX, /* .index: int32 relative last offset of a batch, int32 its position. */
    KL_TIME_INDEX,   /* .timeindex: int64 largest timestamp so far, int32 relative offset. */
    KL_TXN_INDEX, /* .txnindex: int16 0, int64 producer id, first, last and last stable offset. */
    KL_SEGMENT_LOG,
    KL_FILE_TYPE_COUNT,
};

#define KL_INDEX_COUNT KL_SEGMENT_LOG

struct kl_file_format {
    const char *suffix;
    size_t entry_bytes;
};

extern const struct kl_file_format kl_file_formats[KL_FILE_TYPE_COUNT];

/* A decoded entry of any of the three indexes, with absolute offsets. Each index uses only some of
 * the fields. */
struct kl_index_entry {
    int64_t offset; /* Every index is sorted by this field. */
    int64_t position;
    int64_t timestamp;
    int64_t producer_id;
    int64_t first_offset;
    int64_t last_stable;
};

struct kl_index {
    int64_t stored;     /* The number of entries in the file. */
    struct kl_buf tail; /* Later entries, which are not yet written. */
    int64_t last_found; /* Where the latest search of the file ended. Only a hint. */
    bool is_unsynced;
    bool is_missing; /* The file has not been created yet. */
};

/* The location of a recently appended batch. Offsets are relative to the segment's base offset. */
struct kl_recent_batch {
    int32_t first_offset;
    int32_t last_offset;
    int32_t position;
};

struct kl_segment {
    int64_t base_offset;
    int64_t size;

    int64_t max_timestamp;
    int64_t offset_of_max_timestamp;
    int64_t first_timestamp; /* The max timestamp of the first batch. */
    int64_t started_ms;      /* The time of the first append; for a loaded segment, its mtime. */
    bool was_loaded;         /* It had records at startup, so started_ms may be too late. */
    int64_t modified_ms;
    uint64_t jitter_seed;

    struct kl_index indexes[KL_INDEX_COUNT];
    int64_t indexed_position;    /* From the last offset index entry. */
    int64_t indexed_timestamp;   /* From the last time index entry. */
    int64_t last_aborted_offset; /* From the last transaction index entry. */

    KL_VEC(struct kl_recent_batch) recent; /* The latest appended batches, with no gaps. */

    struct kl_cached_file *handles[KL_FILE_TYPE_COUNT];
    /* Handles of the .log that responses still pinned when the segment was truncated. */
    KL_VEC(struct kl_cached_file *) truncated_handles;

    /* The producer snapshot at base_offset, until it is written. */
    struct kl_buf unwritten_snapshot;
    bool is_preallocated;
    bool has_failed_reindex; /* Damage kept its indexes from being rebuilt. Do not try again. */

    bool has_damaged_batch; /* Found by the scrubber. */
    int64_t scrubbed_position;
    int64_t scrubbed_ms; /* When the scrubber last reached the end of the segment. */
};

struct kl_segment *kl_segment_new(int64_t base_offset);

/* Hold the log's mutex if any of the segment's files may be open. */
void kl_segment_free(struct kl_segment *segment);
void kl_segment_close_files(struct kl_segment *segment);

/* Lowers intact_size on the pins of the .log, so that responses that are being sent learn that the
 * bytes from size on are being truncated. */
void kl_segment_truncate_pins(struct kl_segment *segment, int64_t size);

/* stage is "" for the live file, or a further suffix such as ".swap". */
struct kl_path kl_segment_path(const char *dir, int64_t base_offset, enum kl_file_type type,
                               const char *stage);

/* The segment's time for retention and min.compaction.lag.ms: its largest record timestamp, or the
 * file's modification time if no record has a timestamp. */
static inline int64_t kl_segment_newest_ms(const struct kl_segment *segment)
{
    return segment->max_timestamp >= 0 ? segment->max_timestamp : segment->modified_ms;
}

int64_t kl_segment_entry_count(const struct kl_segment *segment, enum kl_file_type type);
struct kl_index_entry kl_segment_decode(const struct kl_segment *segment, enum kl_file_type type,
                                        const uint8_t *entry);

/* Updates the segment's size, timestamps and indexes for a batch that was written at its end. */
void kl_segment_add_batch(struct kl_segment *segment, const struct kl_stored_batch *parsed,
                          int32_t index_interval_bytes);

/* Caches the location of the batch that was just added, so that reads near the log end need no
 * index. */
void kl_segment_remember_batch(struct kl_segment *segment, const struct kl_stored_batch *parsed);

void kl_segment_add_aborted(struct kl_segment *segment, const struct kl_index_entry *aborted);

/* Adds the segment's largest timestamp to the time index, unless it is already there. Kafka reads a
 * segment's largest timestamp from the last entry. */
void kl_segment_index_max_timestamp(struct kl_segment *segment);
