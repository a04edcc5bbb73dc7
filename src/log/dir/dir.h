/* One log directory: its lock and meta.properties, its health and free space, and its checkpoint
 * files.
 * Threads: any, once the directory is open. */
#pragma once

#include "klamm/base/map.h"
#include "klamm/log/log_manager.h"
#include "paths.h"

#define KL_METADATA_TOPIC "__cluster_metadata"

struct kl_log_dir;

enum kl_checkpoint {
    KL_CHECKPOINT_RECOVERY_POINT,
    KL_CHECKPOINT_HIGH_WATERMARK,
    KL_CHECKPOINT_START,
    KL_CHECKPOINT_CLEANER,
    KL_CHECKPOINT_COUNT,
};

#define KL_ALL_CHECKPOINTS ((1U << KL_CHECKPOINT_COUNT) - 1)

/* dir.c */

/* Retains manager. holds_partitions says that path is in log.dirs. Touches no file. */
struct kl_log_dir *kl_log_dir_new(struct kl_log_manager *manager, size_t index, const char *path,
                                  bool holds_partitions);
void kl_log_dir_free(struct kl_log_dir *dir);

struct kl_log_manager *kl_log_dir_manager(const struct kl_log_dir *dir);
size_t kl_log_dir_index(const struct kl_log_dir *dir);
const char *kl_log_dir_path(const struct kl_log_dir *dir);
struct kl_uuid kl_log_dir_id(const struct kl_log_dir *dir);
struct kl_executor *kl_log_dir_executor(const struct kl_log_dir *dir, enum kl_disk_work work);
bool kl_log_dir_holds_partitions(const struct kl_log_dir *dir);
bool kl_log_dir_holds_metadata(const struct kl_log_dir *dir);

/* Sets the thread limit of each of the directory's executors. */
void kl_log_dir_resize_executors(struct kl_log_dir *dir, size_t max_threads);

/* Makes this the metadata log directory. Call it only while the log manager is being opened. */
void kl_log_dir_set_holds_metadata(struct kl_log_dir *dir);

/* The cluster.id in meta.properties, or NULL if the directory has no such file yet. */
const char *kl_log_dir_cluster_id(const struct kl_log_dir *dir);

/* Whether the directory had a clean-shutdown marker when it was opened, and the broker epoch in
 * that marker, or -1. */
bool kl_log_dir_was_clean(const struct kl_log_dir *dir);
int64_t kl_log_dir_clean_broker_epoch(const struct kl_log_dir *dir);

bool kl_log_dir_is_offline(const struct kl_log_dir *dir);
bool kl_log_dir_is_full(const struct kl_log_dir *dir);
void kl_log_dir_set_cordoned(struct kl_log_dir *dir, bool is_cordoned);

/* Headroom is the number of bytes that may be appended before the free space must be measured
 * again. Appends subtract from it, and kl_log_dir_measure_space resets it. */
bool kl_log_dir_has_headroom(const struct kl_log_dir *dir);
void kl_log_dir_use_headroom(struct kl_log_dir *dir, int64_t size);

/* Whether size more bytes would leave the reserved space unused, as of the last measurement. */
bool kl_log_dir_has_room_for(const struct kl_log_dir *dir, int64_t size);

/* Count the logs in the directory, for kl_log_dir_is_preferred. */
void kl_log_dir_add_log(struct kl_log_dir *dir);
void kl_log_dir_remove_log(struct kl_log_dir *dir);

/* Whether dir is a better place for a new log than the other directory. */
bool kl_log_dir_is_preferred(const struct kl_log_dir *dir, const struct kl_log_dir *than,
                             bool is_new_partition);

struct kl_log_manager_dir kl_log_dir_describe(const struct kl_log_dir *dir);

/* Handles the result of a file operation in the directory, logs a failure, and returns the status
 * to pass on. KL_NO_SPACE marks the directory as full. KL_LIMIT and KL_CORRUPT are only logged.
 * KL_AGAIN, KL_CLOSED and KL_CANCELLED are not failures. Any other failure takes the directory
 * offline, and becomes KL_IO. Hold no log's mutex. */
enum kl_status kl_log_dir_report(struct kl_log_dir *dir, enum kl_status status,
                                 const struct kl_error *error);

/* Measures the disk's free space, and updates whether the directory is full. Blocks. */
void kl_log_dir_measure_space(struct kl_log_dir *dir);

/* Schedules a file or a directory tree for deletion at the wall-clock time due_ms. */
void kl_log_dir_delete_later(struct kl_log_dir *dir, const char *path, int64_t due_ms);

/* Runs the scheduled deletions that are due, or all of them if the directory is full. Blocks. */
void kl_log_dir_run_deletions(struct kl_log_dir *dir, int64_t now_ms);

/* stall.c */

/* Updates whether the directory is stalled, and logs a change. Threads: the scheduler. */
void kl_log_dir_check_stall(struct kl_log_dir *dir, int64_t timeout_ms, int64_t now_ms);

bool kl_log_dir_is_stalled(const struct kl_log_dir *dir);

/* Whether it is stalled, or a write or a sync has been blocked for a moment. */
bool kl_log_dir_is_slow(const struct kl_log_dir *dir);

/* reserve.c. Both block. */

/* Creates the .reserve file, unless this process has already done so or free space is short. */
void kl_log_dir_create_reserve(struct kl_log_dir *dir);

/* Deletes the .reserve file if the disk is almost out of space. Returns whether it did. */
bool kl_log_dir_release_reserve(struct kl_log_dir *dir);

/* identity.c. All of these block. */

/* Creates and locks the directory, and reads meta.properties and the clean-shutdown marker. */
KL_MUST_USE enum kl_status kl_log_dir_open(struct kl_log_dir *dir, int32_t node_id,
                                           struct kl_error *error);
/* Reads and validates meta.properties as kl_log_dir_open does, but locks and changes nothing.
 * *cluster_id is NULL if the file does not exist. */
KL_MUST_USE enum kl_status kl_log_dir_peek_cluster_id(const char *path, int32_t node_id,
                                                      struct kl_arena *arena,
                                                      const char **cluster_id,
                                                      struct kl_error *error);

/* Durably writes meta.properties, unless the file is complete or the directory is offline. Hold
 * the log manager's topology mutex. */
KL_MUST_USE enum kl_status kl_log_dir_write_meta_properties(struct kl_log_dir *dir,
                                                            const char *cluster_id, int32_t node_id,
                                                            struct kl_error *error);

/* Durably writes the clean-shutdown marker. */
KL_MUST_USE enum kl_status kl_log_dir_mark_clean(struct kl_log_dir *dir, int64_t broker_epoch,
                                                 struct kl_error *error);

/* Writes KL_DIR_LAST_OWNER_FILE if that was deferred, and durably removes the clean-shutdown
 * marker. */
KL_MUST_USE enum kl_status kl_log_dir_mark_in_use(struct kl_log_dir *dir, struct kl_error *error);

/* checkpoints.c */

/* A partition's offset in each checkpoint file, or 0 where it has no entry. */
struct kl_saved_offsets {
    struct kl_str name;
    int64_t offsets[KL_CHECKPOINT_COUNT];
    bool has_start; /* log-start-offset-checkpoint has an entry, which may be 0. */
};

struct kl_dir_checkpoints {
    struct kl_arena arena;
    struct kl_map by_name; /* Partition name to struct kl_saved_offsets. */
    bool has_recovery_points;
};

/* Reads all checkpoint files. A malformed file is treated as missing, except that a malformed
 * log-start-offset-checkpoint is an error, because without it deleted records would reappear.
 * Blocks. */
KL_MUST_USE enum kl_status kl_log_dir_read_checkpoints(struct kl_log_dir *dir,
                                                       struct kl_dir_checkpoints *saved,
                                                       struct kl_error *error);
void kl_dir_checkpoints_fini(struct kl_dir_checkpoints *saved);

/* Marks a checkpoint file as needing a rewrite. Call it after changing the offset, whether or not
 * the log's mutex is still held. */
void kl_log_dir_mark_checkpoint_stale(struct kl_log_dir *dir, enum kl_checkpoint checkpoint);

/* Marks the checkpoint files in that bit mask as stale, whether or not they already are. */
void kl_log_dir_mark_checkpoints_stale(struct kl_log_dir *dir, unsigned checkpoints);

/* While this lock is held, no other thread writes the directory's checkpoint files. A thread that
 * locks two directories locks the one with the lower index first. */
void kl_log_dir_lock_checkpoints(struct kl_log_dir *dir);
void kl_log_dir_unlock_checkpoints(struct kl_log_dir *dir);

/* Writes the checkpoint files in that bit mask if they are stale, and reports a failure to the
 * directory. Concurrent callers share a write. Blocks. */
enum kl_status kl_log_dir_write_checkpoints(struct kl_log_dir *dir, unsigned checkpoints,
                                            struct kl_error *error);

/* Writes all checkpoint files, stale or not, and leaves reporting a failure to the caller. Hold the
 * lock from kl_log_dir_lock_checkpoints. Blocks. */
KL_MUST_USE enum kl_status kl_log_dir_rewrite_checkpoints(struct kl_log_dir *dir,
                                                          struct kl_error *error);

/* Records that the named log has left the directory, so that the next checkpoints drop its entries.
 */
void kl_log_dir_note_removed_log(struct kl_log_dir *dir, struct kl_str name);

/* Rewrites the checkpoint files if they may still have entries for a removed log with this name, so
 * that a new log cannot inherit those offsets. Blocks. */
KL_MUST_USE enum kl_status kl_log_dir_purge_removed_log(struct kl_log_dir *dir, struct kl_str name,
                                                        struct kl_error *error);
