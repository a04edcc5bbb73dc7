/* Looks up index entries and batches within one segment. All reads go through partition/access.h,
 * so any function may return KL_AGAIN.
 * Threads: as for the access. */
#pragma once

#include "partition/access.h"

#define KL_INDEX_CURSOR_WINDOW_BYTES 4096

/* A seek reads this much of the .log at a time. It is larger than the default index.interval.bytes,
 * so that a scan from an index entry usually takes one read. */
#define KL_SEEK_WINDOW_BYTES (4096 + 2 * KL_BATCH_HEADER_BYTES)

/* A reader of one index, whose older entries are in its file and whose newer entries are in
 * memory. */
struct kl_index_cursor {
    struct kl_log_access *access;
    struct kl_segment *segment;
    enum kl_file_type type;
    int64_t count;

    int64_t window_first;
    int64_t window_count;
    uint8_t window[KL_INDEX_CURSOR_WINDOW_BYTES];
};

void kl_index_cursor_init(struct kl_index_cursor *cursor, struct kl_log_access *access,
                          struct kl_segment *segment, enum kl_file_type type);

KL_MUST_USE enum kl_status kl_index_cursor_get(struct kl_index_cursor *cursor, int64_t index,
                                               struct kl_index_entry *entry);

/* Binary search. Counts the leading entries whose offset, position and timestamp are all at most
 * those of limit, and sets *last to the last of them if there is one. */
KL_MUST_USE enum kl_status kl_index_cursor_search(struct kl_index_cursor *cursor,
                                                  struct kl_index_entry limit, int64_t *count,
                                                  struct kl_index_entry *last);

/* A search limit on the offset only. The caller may then lower the other fields. */
static inline struct kl_index_entry kl_entries_up_to(int64_t offset)
{
    return (
        struct kl_index_entry){ .offset = offset, .position = INT64_MAX, .timestamp = INT64_MAX };
}

/* The position and offsets of a batch in a segment. For the end of the segment, size is 0 and the
 * offsets are INT64_MAX. */
struct kl_batch_location {
    int64_t position;
    int64_t size;
    int64_t first_offset;
    int64_t last_offset;
};

/* Finds the first batch whose last offset is at least offset, or that ends after max_position. */
KL_MUST_USE enum kl_status kl_segment_seek(struct kl_log_access *access, struct kl_segment *segment,
                                           int64_t offset, int64_t max_position,
                                           struct kl_batch_location *location);

/* Whether seeks from that position on use only the cache of recent batches, and read no file. */
static inline bool kl_segment_is_recent(const struct kl_segment *segment, int64_t position)
{
    return segment->recent.count > 0 && position >= segment->recent.items[0].position;
}

/* Reads the header of the batch at position. KL_CORRUPT if the header is malformed, or if the batch
 * would extend past the end of the segment. */
KL_MUST_USE enum kl_status kl_segment_read_header(struct kl_log_access *access,
                                                  struct kl_segment *segment, int64_t position,
                                                  struct kl_stored_batch *parsed);

/* Sets *matches to whether an index entry agrees with the batch that it points to. */
KL_MUST_USE enum kl_status
kl_segment_check_entry(struct kl_log_access *access, struct kl_segment *segment,
                       enum kl_file_type type, const struct kl_index_entry *entry, bool *matches);
