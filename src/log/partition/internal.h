/* The fields of a log, and the functions that only the files of this folder call.
 *
 * A log has three locks, taken in this order:
 *
 *     sync_mutex    Held across fsync, by a thread that makes files durable or removes segments.
 *                   While it is held, no other thread removes a segment or renames a file.
 *     layout_mutex  Held to open, create, rename or truncate a segment's files, so that a file name
 *                   always refers to the segment in memory. A roll needs only this lock, so it
 *                   does not wait for the previous segment's fsync.
 *     mutex         Guards the fields. Never held across anything that waits for the disk.
 *
 * A directory's checkpoint_mutex, and then the log manager's mutex, are taken after layout_mutex
 * and before mutex.
 *
 * Two offsets describe durability. Below `synced`, the batches are on disk. Below `recovery_point`
 * the log is flushed, which means that its indexes and leader epochs are on disk too, and that a
 * producer snapshot exists at that offset (unless it is the first segment's base offset). Recovery
 * reads only the batches after the recovery point. */
#pragma once

#include "klamm/log/tiered.h"
#include "manager/manager.h"
#include "partition/leader_epoch_cache.h"
#include "partition/log.h"
#include "producer/state_table.h"
#include "segment/files.h"

/* The value of last_horizon_ms for a log that was last compacted before it was loaded. */
#define KL_UNKNOWN_HORIZON INT64_MIN

struct kl_offset_range {
    int64_t start;
    int64_t end; /* Exclusive. */
};

enum kl_log_state {
    KL_LOG_SERVING,
    KL_LOG_APPENDS_PAUSED, /* Appends wait, and reads go on, as while a segment is created. */
    /* Appends and reads wait. The holder of layout_mutex may change the segments without the
     * mutex. */
    KL_LOG_FROZEN,
};

/* Consecutive whole batches that are appended to a segment with one write. */
struct kl_batch_run {
    struct kl_bytes bytes;
    struct kl_stored_batch first;
    int64_t last_offset;
    int64_t max_timestamp;
    bool may_use_reserve;
    bool has_only_markers; /* Set only for a follower's append. */
    bool is_catching_up;   /* A follower outside the ISR, whose batches may be old. */
};

/* An append between kl_log_reserve and kl_log_publish. It belongs to the caller of those. */
struct kl_reserved_append {
    struct kl_batch_run run;
    struct kl_cached_file *handle; /* The active segment's file, retained. */
    int64_t position;
    int64_t now_ms;
    enum kl_status status; /* The result of the write. */
    char *failure;         /* The error message, if the write failed. */
};

struct kl_log {
    struct kl_ref ref;
    struct kl_log_identity identity;
    struct kl_str name; /* "<topic>-<partition>", the name of the log's directory. */
    struct kl_log_manager *manager;
    _Atomic(struct kl_log_dir *) dir;         /* A move changes it, with all three locks held. */
    _Atomic(struct kl_log_dir *) move_target; /* The destination of a requested move, or NULL. */
    _Atomic int64_t moved_bytes;
    KL_VEC(char *) old_paths; /* Paths from before a move. Guarded by the claim. */
    atomic_bool is_claimed;   /* See kl_log_try_claim. */
    bool is_metadata;
    atomic_bool is_closed; /* Set with all three locks held. */

    pthread_mutex_t sync_mutex;
    KL_VEC(int64_t) snapshots; /* The offsets of the .snapshot files, ascending. */
    bool is_loading;
    bool has_truncated_files; /* See keep_truncated.h. */

    pthread_mutex_t layout_mutex;

    pthread_mutex_t mutex;
    struct kl_log_config config;
    KL_VEC(struct kl_segment *) segments; /* Never empty. The last is the active segment. */
    int64_t size_bytes;
    int64_t start;
    int64_t local_start; /* The larger of start and the first segment's base offset. */
    int64_t high_watermark;
    int64_t end;
    int64_t synced;
    int64_t recovery_point;
    struct kl_producer_table *producers;
    struct kl_epoch_cache epochs;
    int32_t fence_epoch; /* Appends for an older leader epoch are rejected. */

    /* The checkpointed log start offset of a loaded log, which may be below local_start if the log
     * turns out to be tiered. -1 once the log is configured, unless keeps_remote_start applies. */
    int64_t loaded_start;
    struct kl_epoch_offset copied_end; /* See kl_log_set_copied_end. */

    /* See partition/txn_index.h. This process has itself indexed every abort marker from
     * txn_indexes_trusted_from on. The unchecked ranges lie below that offset, in ascending
     * order. */
    int64_t txn_indexes_trusted_from;
    KL_VEC(struct kl_offset_range) unchecked;
    /* The transactions that began below this offset and ended after it have been checked. */
    int64_t checked_boundary;

    enum kl_log_state state; /* Changed only by the holder of layout_mutex. */
    uint64_t truncation_count;

    bool has_reserved; /* Until it is cleared, no other thread changes the end of the log. */
    pthread_cond_t is_published;
    struct kl_reserved_append reserved;

    /* The offset at which an append that returned KL_AGAIN needs the log to roll, or to be fully
     * truncated. -1 if none. */
    int64_t requested_roll_offset;
    int64_t requested_start_offset;

    int64_t uncharged_bytes;   /* Appended, but not yet subtracted from the directory's headroom. */
    int64_t unsynced_since_ms; /* Monotonic time. Valid while synced < end. */
    bool has_unsynced_dir_entries; /* A file was created since the directory's last fsync. */
    bool is_new; /* The directory and its partition.metadata are not yet durable. */

    struct kl_job sync_job;
    bool is_sync_running;

    struct kl_job flush_job;
    bool is_flush_queued;

    atomic_bool is_reading_ahead; /* See read_ahead.h. */

    int64_t first_dirty_offset; /* The log is compacted below this offset. */
    int64_t tombstone_hold_offset;
    /* These two tell when the tombstones that the last compaction retained may become removable:
     * the latest delete horizon among them, and the lowest offset that was retained only because of
     * tombstone_hold_offset. */
    int64_t last_horizon_ms;
    int64_t lowest_held_offset;
    bool is_uncleanable;

    _Atomic int64_t suspect_offset; /* The offset that the scrubber should verify, or -1. */
    bool had_damaged_segment;
};

/* log.c */

/* Enters KL_LOG_APPENDS_PAUSED, and waits until a reserved append is published. Hold layout_mutex,
 * and the mutex, which is released while waiting. */
void kl_log_pause_appends(struct kl_log *log);

/* kl_log_freeze takes layout_mutex and enters KL_LOG_FROZEN. kl_log_unfreeze undoes both. */
void kl_log_freeze(struct kl_log *log);
void kl_log_unfreeze(struct kl_log *log);

/* For the next four functions, hold the mutex or have the log frozen. */

static inline struct kl_segment *kl_log_active_segment(const struct kl_log *log)
{
    return log->segments.items[log->segments.count - 1];
}

/* The end offset (exclusive) of the segment at that index. */
static inline int64_t kl_log_segment_end(const struct kl_log *log, size_t index)
{
    return index + 1 < log->segments.count ? log->segments.items[index + 1]->base_offset : log->end;
}

/* The index of the last segment that starts at or below offset, or 0. */
size_t kl_log_segment_index(const struct kl_log *log, int64_t offset);

/* The segment with exactly that base offset, or NULL. */
struct kl_segment *kl_log_find_segment(const struct kl_log *log, int64_t base_offset);

/* Hold the mutex for the next four functions. */

struct kl_log_offsets kl_log_offsets_locked(const struct kl_log *log);
bool kl_log_raise_start_locked(struct kl_log *log, int64_t offset);

/* Drops the leader epochs below both the log start offset and the first segment. */
void kl_log_trim_epochs(struct kl_log *log);

/* Frees count segments from that index on, and inserts replacement, unless it is NULL, in their
 * place. */
void kl_log_replace_segments(struct kl_log *log, size_t index, size_t count,
                             struct kl_segment *replacement);

/* Unless stated otherwise, the functions below block, need a non-NULL error, and leave it to their
 * caller to report a failure to the log directory. */

/* roll.c */

/* Creates an empty segment, makes it the active segment, and sets the log end offset to
 * base_offset. Hold layout_mutex, with appends paused, or the log frozen or not yet in service. */
KL_MUST_USE enum kl_status kl_log_add_segment(struct kl_log *log, int64_t base_offset,
                                              struct kl_error *error);

/* sync.c */

/* Whether records below offset must be synced before they are acknowledged. Hold the mutex. */
static inline bool kl_log_must_sync(const struct kl_log *log, int64_t offset)
{
    return offset > log->synced &&
           (log->end - log->synced >= log->config.flush_messages || log->config.flush_ms == 0);
}

/* Syncs the log's directory if files were created in it, so that their names are durable. For a new
 * log, also syncs partition.metadata and the parent directory. Hold sync_mutex. */
KL_MUST_USE enum kl_status kl_log_sync_dir(struct kl_log *log, struct kl_error *error);

/* Makes the segments that start below offset durable. Hold sync_mutex. */
KL_MUST_USE enum kl_status kl_log_sync_segments(struct kl_log *log, int64_t offset,
                                                struct kl_error *error);

/* recovery_point.c. Hold sync_mutex, except where stated. */

enum kl_flush_scope {
    KL_FLUSH_ROLLED, /* Up to the base offset of the active segment. */
    KL_FLUSH_ALL,
    /* Like KL_FLUSH_ALL, but syncs only the rolled segments. The caller must sync the file system
     * before a checkpoint is written. */
    KL_FLUSH_ALL_UNSYNCED,
};

/* Flushes the log as far as scope says, and advances the recovery point to there. */
KL_MUST_USE enum kl_status kl_log_advance_recovery_point(struct kl_log *log,
                                                         enum kl_flush_scope scope,
                                                         struct kl_error *error);

/* kl_log_advance_recovery_point with KL_FLUSH_ROLLED, for a caller that holds no lock. Reports a
 * failure to the log directory. */
enum kl_status kl_log_flush_rolled(struct kl_log *log, struct kl_error *error);

/* Writes a segment's buffered index entries to its index files. stage is as for kl_segment_path. */
KL_MUST_USE enum kl_status kl_log_write_indexes(struct kl_log *log, struct kl_segment *segment,
                                                const char *stage, bool sync,
                                                struct kl_error *error);
KL_MUST_USE enum kl_status kl_log_write_epochs(struct kl_log *log, bool sync,
                                               struct kl_error *error);

KL_MUST_USE enum kl_status kl_log_write_snapshot(struct kl_log *log, int64_t offset,
                                                 struct kl_bytes snapshot, bool sync,
                                                 struct kl_error *error);

/* Deletes the producer snapshots whose offsets are in (above, up_to]. With keep_boundaries, keeps
 * those at a segment's base offset. The deletions are durable if up_to is INT64_MAX and
 * keep_boundaries is false. */
KL_MUST_USE enum kl_status kl_log_remove_snapshots(struct kl_log *log, int64_t above, int64_t up_to,
                                                   bool keep_boundaries, struct kl_error *error);

bool kl_log_has_snapshot(const struct kl_log *log, int64_t offset);

/* Has a worker thread flush the rolled segments, and write the active segment's buffered index
 * entries. Hold no lock. Does not block. */
void kl_log_schedule_flush(struct kl_log *log);

/* delete_segment.c */

/* Renames the segment's files of those types to *.deleted, and schedules their deletion for
 * due_ms. */
KL_MUST_USE enum kl_status kl_log_delete_files_later(struct kl_log *log, int64_t base_offset,
                                                     unsigned types, int64_t due_ms,
                                                     struct kl_error *error);

/* damage.c */

/* Durably creates a *.damaged hard link to each segment from that index on. The log must be
 * frozen. */
KL_MUST_USE enum kl_status kl_log_link_damaged_segments(struct kl_log *log, size_t index,
                                                        struct kl_error *error);

/* truncate.c */

/* Removes all records, and restarts the log at offset. Hold sync_mutex, with the log frozen. Any
 * failure takes the log directory offline. */
KL_MUST_USE enum kl_status kl_log_truncate_fully_locked(struct kl_log *log, int64_t offset,
                                                        struct kl_error *error);

/* tiered.c */

/* Creates a producer table from the snapshot of state. KL_CORRUPT if that is damaged. */
KL_MUST_USE enum kl_status kl_remote_log_state_producers(struct kl_log *log,
                                                         const struct kl_remote_log_state *state,
                                                         struct kl_producer_table **table,
                                                         struct kl_error *error);
