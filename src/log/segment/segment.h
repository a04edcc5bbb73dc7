/* One segment: its four files, and what is kept in memory about them.
 *
 * The three indexes are tables of fixed-size entries that only grow. New entries wait in memory
 * until a worker stores them, so an append is a single write, and memory does not grow with the
 * segment.
 *
 * Threads: under the log's mutex, or by whoever has the log to itself. Nothing here does I/O. */
#pragma once

#include "paths.h"
#include "segment/file_cache.h"
#include "segment/stored_batch.h"

enum kl_file_type {
    KL_OFFSET_INDEX, /* .index: int32 last offset of a batch, relative; int32 its position. */
    KL_TIME_INDEX,   /* .timeindex: int64 largest timestamp so far; int32 its batch's offset. */
    KL_TXN_INDEX,    /* .txnindex: int16 0; int64 producer, first, last and last stable offset. */
    KL_SEGMENT_LOG,
    KL_FILE_TYPE_COUNT,
};

#define KL_INDEX_COUNT KL_SEGMENT_LOG

struct kl_file_format {
    const char *suffix;
    size_t entry_bytes;
};

extern const struct kl_file_format kl_file_formats[KL_FILE_TYPE_COUNT];

/* An entry of any index. Each uses the fields that it has, with absolute offsets. */
struct kl_index_entry {
    int64_t offset; /* What the index is ordered by. */
    int64_t position;
    int64_t timestamp;
    int64_t producer_id;
    int64_t first_offset;
    int64_t last_stable;
};

struct kl_index {
    int64_t stored;     /* Entries in the file. */
    struct kl_buf tail; /* The entries that follow those. */
    bool is_unsynced;
    bool is_missing; /* The file has yet to be created. */
};

/* Where a recent batch is, with offsets relative to the segment's. */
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
    int64_t first_timestamp; /* The first batch's largest. */
    int64_t started_ms;      /* When it got its first batch; if it was loaded, its last. */
    int64_t modified_ms;
    uint64_t jitter_seed;

    struct kl_index indexes[KL_INDEX_COUNT];
    int64_t indexed_position;    /* In the last offset entry. */
    int64_t indexed_timestamp;   /* In the last time entry. */
    int64_t last_aborted_offset; /* In the last aborted entry. */

    KL_VEC(struct kl_recent_batch) recent; /* The last batches appended, with none left out. */

    struct kl_cached_file *handles[KL_FILE_TYPE_COUNT];
    /* Earlier handles of the .log that replies still pinned when it was truncated. */
    KL_VEC(struct kl_cached_file *) truncated_handles;

    struct kl_buf unwritten_snapshot; /* The producers as of base_offset, unless on disk. */
    bool is_preallocated;
    bool has_failed_reindex; /* Its indexes could not be rebuilt, so do not try again. */

    bool has_damaged_batch; /* A scrub has found a damaged batch in it. */
    int64_t scrubbed_position;
    int64_t scrubbed_ms; /* When a scrub last reached its end. */
};

struct kl_segment *kl_segment_new(int64_t base_offset);

/* Hold the log's mutex if any of its files may be open. */
void kl_segment_free(struct kl_segment *segment);
void kl_segment_close_files(struct kl_segment *segment);

/* Tells the replies that pin the .log that its bytes from size on are going away. */
void kl_segment_truncate_pins(struct kl_segment *segment, int64_t size);

/* stage is "" for the live file, or a further suffix such as ".swap". */
struct kl_path kl_segment_path(const char *dir, int64_t base_offset, enum kl_file_type type,
                               const char *stage);

/* What retention and the compaction lag go by: the file's time counts only without a record's. */
static inline int64_t kl_segment_newest_ms(const struct kl_segment *segment)
{
    return segment->max_timestamp >= 0 ? segment->max_timestamp : segment->modified_ms;
}

int64_t kl_segment_entry_count(const struct kl_segment *segment, enum kl_file_type type);
struct kl_index_entry kl_segment_decode(const struct kl_segment *segment, enum kl_file_type type,
                                        const uint8_t *entry);

/* Accounts for a batch that was written at the segment's end. */
void kl_segment_add_batch(struct kl_segment *segment, const struct kl_stored_batch *parsed,
                          int32_t index_interval_bytes);

/* Remembers where the batch that was just added is, for reads at the tail. */
void kl_segment_remember_batch(struct kl_segment *segment, const struct kl_stored_batch *parsed);

void kl_segment_add_aborted(struct kl_segment *segment, const struct kl_index_entry *aborted);

/* Ends the time index with the largest timestamp, which is where Kafka looks for it. */
void kl_segment_index_max_timestamp(struct kl_segment *segment);
