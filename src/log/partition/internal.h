/* A log's fields and inner operations, for the files of this area.
 *
 * A log has three locks, taken in this order:
 *
 *   sync_mutex    Held across fsync, by whoever makes files durable or removes segments. While it
 *                 is held, no segment goes away and no file is renamed.
 *   layout_mutex  Held to open, create, rename or cut a segment's files, so that a name always
 *                 leads to the segment in memory. A roll needs only this one, and so does not wait
 *                 for the previous segment's fsync.
 *   mutex         Guards the fields. Never held across anything that waits for the disk.
 *
 * A directory's checkpoint_mutex, and then the store's mutex, come between the last two.
 *
 * Two offsets describe durability. Below `synced` the batches are on disk. Below `recovery_point`
 * so is everything derived from them, and a producer snapshot exists at that offset unless it is
 * where the first segment starts. Recovery reads only what follows the recovery point. */
#pragma once

#include "manager/manager.h"
#include "partition/leader_epoch_cache.h"
#include "partition/log.h"
#include "producer/state_table.h"
#include "segment/files.h"

/* The last_horizon_ms of a log that was compacted before it was loaded. */
#define KL_UNKNOWN_HORIZON INT64_MIN

struct kl_offset_range {
    int64_t start;
    int64_t end; /* Exclusive. */
};

enum kl_log_state {
    KL_LOG_SERVING,
    KL_LOG_ROLLING, /* A new segment is being created. Appends wait, and reads go on. */
    /* Appends and reads wait. The holder of layout_mutex may change the segments without the mutex.
     */
    KL_LOG_FROZEN,
};

struct kl_log {
    struct kl_ref ref;
    struct kl_log_identity identity;
    struct kl_str name; /* Of its directory: "<topic>-<partition>". */
    struct kl_log_manager *manager;
    _Atomic(struct kl_log_dir *) dir;         /* A move changes it, with all three locks held. */
    _Atomic(struct kl_log_dir *) move_target; /* Or NULL. */
    _Atomic int64_t moved_bytes;
    KL_VEC(char *) old_paths; /* The compaction thread's. */
    bool is_metadata;
    atomic_bool is_closed; /* Set with all three locks held. */

    pthread_mutex_t sync_mutex;
    KL_VEC(int64_t) snapshots; /* The offsets of the .snapshot files, ascending. */
    bool is_loading;
    bool has_truncated_files; /* See keep_truncated.h. */

    pthread_mutex_t layout_mutex;

    pthread_mutex_t mutex;
    struct kl_log_config config;
    KL_VEC(struct kl_segment *) segments; /* Never empty. The last one takes the appends. */
    int64_t size_bytes;
    int64_t start;
    int64_t high_watermark;
    int64_t end;
    int64_t synced;
    int64_t recovery_point;
    struct kl_producer_table *producers;
    struct kl_epoch_cache epochs;
    int32_t fence_epoch; /* Appends for an older leader epoch are refused. */

    /* See txn_index.h. This process has indexed the markers from txn_indexes_trusted_from on. The
     * unchecked ranges lie below that, in ascending order. */
    int64_t txn_indexes_trusted_from;
    KL_VEC(struct kl_offset_range) unchecked;

    enum kl_log_state state; /* Changed only by the holder of layout_mutex. */
    uint64_t truncation_count;

    /* What an append that answered KL_AGAIN needs, or -1. */
    int64_t requested_roll_offset;
    int64_t requested_start_offset;

    int64_t uncharged_bytes;       /* Appended, but not yet taken off the directory's headroom. */
    int64_t unsynced_since_ms;     /* Monotonic. Meaningful while synced < end. */
    bool has_unsynced_dir_entries; /* A file was created since the directory was synced. */
    bool is_new;                   /* The directory itself and its topic id are not yet durable. */

    struct kl_job sync_job;
    bool is_sync_running;

    struct kl_job flush_job;
    bool is_flush_queued;

    int64_t first_dirty_offset; /* Compaction has dealt with what lies below. */
    int64_t tombstone_hold_offset;
    /* When, and under which hold, the tombstones that the last compaction kept are worth another
     * look: the latest delete horizon among them, and the lowest offset that was held back. */
    int64_t last_horizon_ms;
    int64_t lowest_held_offset;
    bool is_uncleanable;

    _Atomic int64_t suspect_offset; /* For the scrubber to look at, or -1. */
    bool had_damaged_segment;
};

/* log.c */

/* Takes layout_mutex and sets is_frozen, and the reverse. */
void kl_log_freeze(struct kl_log *log);
void kl_log_unfreeze(struct kl_log *log);

/* For the rest of this group, hold the mutex or have the log frozen. */

static inline struct kl_segment *kl_log_active_segment(const struct kl_log *log)
{
    return log->segments.items[log->segments.count - 1];
}

/* The offset at which the segment at that index ends. */
static inline int64_t kl_log_segment_end(const struct kl_log *log, size_t index)
{
    return index + 1 < log->segments.count ? log->segments.items[index + 1]->base_offset : log->end;
}

/* The index of the last segment that starts at or below offset, or 0. */
size_t kl_log_segment_index(const struct kl_log *log, int64_t offset);

/* The segment that starts exactly there, or NULL. */
struct kl_segment *kl_log_find_segment(const struct kl_log *log, int64_t base_offset);

/* Hold the mutex for these. */

struct kl_log_offsets kl_log_offsets_locked(const struct kl_log *log);
bool kl_log_raise_start_locked(struct kl_log *log, int64_t offset);

/* Frees count segments from that index on, and puts replacement, if any, in their place. */
void kl_log_replace_segments(struct kl_log *log, size_t index, size_t count,
                             struct kl_segment *replacement);

/* Inner operations. They block, need an error to fill, and leave reporting it to their caller. */

/* roll.c */

/* Creates the files of an empty segment and appends it, moving the end to base_offset. Hold
 * layout_mutex, and keep appends out. */
KL_MUST_USE enum kl_status kl_log_add_segment(struct kl_log *log, int64_t base_offset,
                                              struct kl_error *error);

/* sync.c */

/* Whether records below offset must be synced before they are acknowledged. Hold the mutex. */
static inline bool kl_log_must_sync(const struct kl_log *log, int64_t offset)
{
    return offset > log->synced &&
           (log->end - log->synced >= log->config.flush_messages || log->config.flush_ms == 0);
}

/* Makes the files that were created so far durable, but not their contents. Hold sync_mutex. */
KL_MUST_USE enum kl_status kl_log_sync_dir(struct kl_log *log, struct kl_error *error);

/* Makes the segments that start below offset durable. Hold sync_mutex. */
KL_MUST_USE enum kl_status kl_log_sync_segments(struct kl_log *log, int64_t offset,
                                                struct kl_error *error);

/* recovery_point.c. Hold sync_mutex, except where stated. */

enum kl_flush_scope {
    KL_FLUSH_ROLLED, /* Up to the last segment. */
    KL_FLUSH_ALL,
    /* Writes everything but syncs only what is sealed: the caller syncs the file system before it
     * lets a checkpoint be written. */
    KL_FLUSH_ALL_UNSYNCED,
};

/* Advances the recovery point. */
KL_MUST_USE enum kl_status kl_log_advance_recovery_point(struct kl_log *log,
                                                         enum kl_flush_scope extent,
                                                         struct kl_error *error);

/* kl_log_advance_recovery_point up to the last segment, for one who holds no lock. Reports
 * failures. */
enum kl_status kl_log_flush_rolled(struct kl_log *log, struct kl_error *error);

/* Writes the index entries that wait in memory, to the files of that stage. */
KL_MUST_USE enum kl_status kl_log_write_indexes(struct kl_log *log, struct kl_segment *segment,
                                                const char *stage, bool sync,
                                                struct kl_error *error);
KL_MUST_USE enum kl_status kl_log_write_epochs(struct kl_log *log, bool sync,
                                               struct kl_error *error);

/* Removes the snapshots in a range of offsets, perhaps sparing those where a segment starts.
 * Removing all that follow an offset is durable. */
KL_MUST_USE enum kl_status kl_log_remove_snapshots(struct kl_log *log, int64_t above, int64_t up_to,
                                                   bool keep_boundaries, struct kl_error *error);

/* Has a worker secure sealed segments and store long index tails. Hold no lock. Does not block. */
void kl_log_schedule_flush(struct kl_log *log);

/* discard.c. A power cut may keep any of the changes to a directory since its last sync, so a live
 * segment's .log and its indexes never go without a sync between them. */

/* Renames those parts of a segment to *.deleted, and queues them for removal. */
KL_MUST_USE enum kl_status kl_log_delete_files_later(struct kl_log *log, int64_t base_offset,
                                                     unsigned types, int64_t due_ms,
                                                     struct kl_error *error);

/* damage.c */

/* Durably gives each segment from that index on a second name, *.damaged. The log is frozen. */
KL_MUST_USE enum kl_status kl_log_link_damaged_segments(struct kl_log *log, size_t index,
                                                        struct kl_error *error);

/* truncate.c */

/* Empties the log and starts it at offset. Hold sync_mutex, with the log frozen. */
KL_MUST_USE enum kl_status kl_log_truncate_fully_locked(struct kl_log *log, int64_t offset,
                                                        struct kl_error *error);
