/* A consumer's place in one partition, and how it finds the offsets at which to start and stop.
 * Threads: the main thread. */
#pragma once

#include "client/position.h"
#include "klamm/record/reader.h"
#include "records/leaders.h"

struct kl_cli_consumer_options {
    struct kl_cli_position from;
    struct kl_cli_position until;
    int64_t last_count; /* With --last; otherwise -1. */
    int64_t max_records;
    bool is_following;
    bool reads_committed;
};

enum kl_cursor_state {
    KL_CURSOR_UNASSIGNED,
    KL_CURSOR_RESOLVING, /* It needs the partition's offsets. */
    KL_CURSOR_COUNTING,  /* It reads backwards, a range at a time, to find the last N records. */
    KL_CURSOR_READING,
    KL_CURSOR_FINISHED, /* It reached stop_offset, or an error was reported. */
};

struct kl_cursor {
    struct kl_tracked_partition *tracked;
    enum kl_cursor_state state;
    struct kl_cli_position from;
    int64_t position;     /* The next offset to fetch; -1 until it is first resolved. */
    int64_t start_offset; /* Where --from put it, while the group had no offset. */
    int64_t stop_offset;  /* -1 until it is first resolved. */
    int64_t committed;    /* The group's offset as last seen, or -1. */

    /* While counting. Offsets do not tell how many records a range has, because of compaction and
     * transactions. */
    struct {
        int64_t needed;
        int64_t log_start;
        int64_t range_start;
        int64_t range_end;
        KL_VEC(int64_t) offsets; /* Of the records found in the range. */
    } count;
};

struct kl_cursor_list {
    struct kl_cursor **items;
    size_t count;
    size_t capacity;
};

/* Asks the leaders for the offsets of the cursors that are resolving. It blocks. */
void kl_cursors_resolve(struct kl_cursor_list cursors, struct kl_leaders *leaders,
                        const struct kl_cli_consumer_options *options);

/* Handles an error code for the cursor's partition, by retrying or by reporting it. */
void kl_cursor_fail(struct kl_cursor *cursor, struct kl_leaders *leaders, int16_t error_code);

/* Takes note of a record while counting. Returns false if it is past the range. */
bool kl_cursor_count(struct kl_cursor *cursor, const struct kl_record *record);

/* Changes the state if position has reached the end of what the cursor reads. */
void kl_cursor_advance(struct kl_cursor *cursor);
