/* What tiered storage (KIP-405) needs from a log. The records of a tiered log from its log start
 * offset up to its local start offset are only in the remote tier:
 *
 *     start            local_start           copied end                  end
 *       |-- remote only --|-- remote and local --|------- local only ------|
 *
 * The log keeps the leader epochs of all of them.
 * Threads: any. See log.h for the statuses, and for what "Blocks" means. */
#pragma once

#include "klamm/base/file.h"
#include "klamm/log/read.h"

bool kl_log_is_tiered(struct kl_log *log);

/* The start offset of each leader epoch, ascending. */
struct kl_epoch_history {
    KL_VEC(struct kl_epoch_offset) starts;
};

static inline void kl_epoch_history_fini(struct kl_epoch_history *history)
{
    KL_VEC_FINI(&history->starts);
}

/* Replaces *history with the log's epochs from the log start offset on, and returns the offsets at
 * the same moment. The last epoch may have no records yet. The first starts above the log start
 * offset if leader-epoch-checkpoint was lost; the epochs before it are then unknown. */
struct kl_log_offsets kl_log_epoch_history(struct kl_log *log, struct kl_epoch_history *history);

/* Parses the text of a leader-epoch-checkpoint file into an empty history. */
KL_MUST_USE enum kl_status kl_epoch_history_parse(struct kl_epoch_history *history,
                                                  struct kl_str text, struct kl_error *error);

/* Records that every local record below end_offset has a finished copy in the remote tier, which
 * lets local retention delete it. last_epoch is the leader epoch of the record just below
 * end_offset. If the log disagrees, as it may after a truncation, or if end_offset is -1, nothing
 * counts as copied. Call it on followers too. The value may go down, and is not saved. */
void kl_log_set_copied_end(struct kl_log *log, int64_t end_offset, int32_t last_epoch);

/* That end_offset and last_epoch, or -1 for both. */
struct kl_epoch_offset kl_log_copied_end(struct kl_log *log);

struct kl_segment_info {
    int64_t base_offset;
    int64_t end_offset; /* Exclusive: the next segment's base offset. */
    int64_t size_bytes;
    int64_t max_timestamp; /* The file's modification time, if no record has a timestamp. */
};

/* The local segments that hold records from some offset on. */
struct kl_log_backlog {
    /* Whether the first of them is closed, and lies wholly below the last stable offset. */
    bool is_first_ready;
    bool is_first_active;
    struct kl_segment_info first; /* Its size is 0 if there is no such record. */
    int64_t first_appended_ms;    /* About when the first segment got its first record. */
    int64_t size_bytes;           /* Of all of them, the active one included. */
    int64_t closed_bytes;
    size_t closed_count;
};

struct kl_log_backlog kl_log_backlog(struct kl_log *log, int64_t offset);

/* A closed segment with all that is stored beside it in the remote tier. */
struct kl_segment_export {
    struct kl_segment_info info;
    /* The .log, with a descriptor of its own, so that deleting or moving it does no harm. */
    struct kl_file file;
    struct kl_buf offset_index;
    struct kl_buf time_index;
    struct kl_buf txn_index;         /* Empty if the segment has no abort marker. */
    struct kl_buf producer_snapshot; /* At the end offset. */
    struct kl_buf epoch_checkpoint;  /* The log's epochs that start below the end offset. */
    struct kl_epoch_history epochs;  /* The segment's own, each with its first offset there. */

    uint64_t truncation_count; /* Private. */
};

/* Exports the first segment of kl_log_backlog(log, offset), after making it durable and checking
 * its transaction index. KL_NOT_FOUND if that segment is not ready, and KL_CORRUPT if it is known
 * to be damaged. Call kl_segment_export_fini after KL_OK. Blocks. */
KL_MUST_USE enum kl_status kl_log_export_segment(struct kl_log *log, int64_t offset,
                                                 struct kl_segment_export *exported,
                                                 struct kl_error *error);

/* Whether the log has not been truncated since the export. Ask after the file has been read, and
 * before the copy is recorded as finished. */
bool kl_log_export_is_intact(struct kl_log *log, const struct kl_segment_export *exported);

void kl_segment_export_fini(struct kl_segment_export *exported);

/* The state of a log whose records below offset are all in the remote tier. */
struct kl_remote_log_state {
    int64_t start_offset; /* The log start offset. */
    int64_t offset;
    struct kl_epoch_history epochs;  /* Those that start at or above offset are ignored. */
    struct kl_buf producer_snapshot; /* At offset. Empty means no producers. */
};

void kl_remote_log_state_fini(struct kl_remote_log_state *state);

/* Durably removes all local records, and restarts the log at state->offset with that state. A crash
 * leaves the old log, a prefix of it, an empty log at the log start offset, or the new log. The log
 * must be configured as tiered. KL_INVALID, with nothing changed, if it is not, or if the state is
 * inconsistent or its snapshot damaged. Blocks. */
KL_MUST_USE enum kl_status kl_log_start_after_remote(struct kl_log *log,
                                                     const struct kl_remote_log_state *state,
                                                     struct kl_error *error);

/* Advances state->offset and the producer snapshot over batches, which follow on from that offset.
 * log is only charged for the producers meanwhile. KL_CORRUPT if either is damaged. */
KL_MUST_USE enum kl_status kl_remote_log_state_replay(struct kl_log *log,
                                                      struct kl_remote_log_state *state,
                                                      struct kl_bytes batches,
                                                      struct kl_error *error);

/* Puts the epochs of history that precede the log's first known epoch before it, to repair a lost
 * leader-epoch-checkpoint. */
void kl_log_restore_epochs(struct kl_log *log, const struct kl_epoch_history *history);

/* The lowest first offset of the transactions that are open in a producer snapshot at offset, or
 * INT64_MAX. -1 if the snapshot is damaged. */
int64_t kl_producer_snapshot_first_open(struct kl_bytes snapshot, int64_t offset);

/* Adds to result->aborted the transactions that began below result->next_offset and have their
 * abort marker at or after marker_offset, and sorts the list by first offset. KL_NOT_FOUND if
 * marker_offset is below the local start offset. Blocks. */
KL_MUST_USE enum kl_status kl_log_collect_aborted(struct kl_log *log, int64_t marker_offset,
                                                  struct kl_read_result *result,
                                                  struct kl_error *error);
