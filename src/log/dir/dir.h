/* One log directory: its lock and identity, its health and space, and its checkpoint files.
 * Threads: any, once it is open. */
#pragma once

#include <pthread.h>
#include <stdatomic.h>

#include "klamm/base/map.h"
#include "klamm/log/log_manager.h"
#include "paths.h"

#define KL_METADATA_TOPIC "__cluster_metadata"
#define KL_META_FILE "meta.properties"

enum kl_checkpoint {
    KL_CHECKPOINT_RECOVERY_POINT,
    KL_CHECKPOINT_HIGH_WATERMARK,
    KL_CHECKPOINT_START,
    KL_CHECKPOINT_CLEANER,
    KL_CHECKPOINT_COUNT,
};

#define KL_ALL_CHECKPOINTS ((1U << KL_CHECKPOINT_COUNT) - 1)

struct kl_trash {
    char *path;
    int64_t due_ms;
};

/* The contents of KL_DIR_USAGE_FILE, which a broker writes before it registers. */
struct kl_dir_usage {
    int64_t created_ns;     /* Of meta.properties. */
    int64_t replaced_epoch; /* Of the registration that it found in the metadata, or -1. */
    struct kl_uuid incarnation_id;
    struct kl_uuid previous_id; /* Its predecessor's registration may have been uncommitted. */
    bool may_be_mount_point;    /* See kl_log_manager_note_replacement. */
};

struct kl_log_dir {
    struct kl_log_manager *store;
    size_t index;
    char *path;
    struct kl_uuid id;
    bool holds_partitions;
    bool holds_metadata;
    bool is_new;
    struct kl_file lock;

    char *cluster_id;  /* As read from meta.properties. */
    bool has_identity; /* That file is complete. Under the store's topology mutex. */

    bool was_clean;
    int64_t clean_broker_epoch;

    /* As found when the directory was opened. */
    bool is_copy;
    bool has_usage;
    struct kl_dir_usage usage;

    bool is_replacement; /* See kl_log_manager_note_replacement. */
    bool defers_usage;   /* See kl_log_manager_defer_usage. */
    bool has_next_usage; /* It has yet to be written. */
    struct kl_dir_usage next_usage;

    atomic_size_t log_count;

    atomic_bool is_offline;
    atomic_bool is_full;
    atomic_bool is_cordoned;
    _Atomic int64_t total_bytes;
    _Atomic int64_t usable_bytes;
    _Atomic int64_t reserved_bytes;
    atomic_bool has_reserve; /* This process has stocked the file, and not spent it. */
    /* What may be appended before the space must be measured again. */
    _Atomic int64_t headroom_bytes;

    atomic_uint stale_checkpoints; /* A bit for each enum kl_checkpoint. */
    pthread_mutex_t checkpoint_mutex;
    /* Names of logs that are gone but may still be in the checkpoints, whose entries carry no topic
     * id. Under checkpoint_mutex. */
    struct kl_map dead_names;

    pthread_mutex_t trash_mutex;
    KL_VEC(struct kl_trash) trash;
};

/* dir.c */

void kl_log_dir_init(struct kl_log_dir *dir, struct kl_log_manager *store, size_t index,
                     const char *path);
void kl_log_dir_fini(struct kl_log_dir *dir);

/* Decides what a failed file step means for the directory, logs it, and returns the status to
 * pass on. Anything but a lack of space or descriptors, or damaged bytes, takes it offline. Hold
 * no log's mutex. */
enum kl_status kl_log_dir_report(struct kl_log_dir *dir, enum kl_status status,
                                 const struct kl_error *error);

/* Refreshes the space figures and is_full. Blocks. */
void kl_log_dir_measure(struct kl_log_dir *dir);

/* Queues a file or a tree for removal once the wall clock reaches due_ms. */
void kl_log_dir_discard(struct kl_log_dir *dir, const char *path, int64_t due_ms);

/* Removes what is due, or everything if the directory is full. Blocks. */
void kl_log_dir_empty_trash(struct kl_log_dir *dir, int64_t now_ms);

/* reserve.c. Both block. */

/* Puts some of the reserved space into a file, if there is room and it has not been done. */
void kl_log_dir_stock_reserve(struct kl_log_dir *dir);

/* Removes that file if the disk has all but run out. Returns whether it did. */
bool kl_log_dir_spend_reserve(struct kl_log_dir *dir);

/* dir_identity.c. All of these block. */

/* Creates and locks the directory, and reads meta.properties and the clean-shutdown marker. */
KL_MUST_USE enum kl_status kl_log_dir_open(struct kl_log_dir *dir, int32_t node_id,
                                           struct kl_error *error);
/* Reads and judges meta.properties alike, and touches nothing. NULL if there is none. */
KL_MUST_USE enum kl_status kl_log_dir_peek_cluster_id(const char *path, int32_t node_id,
                                                      struct kl_arena *arena,
                                                      const char **cluster_id,
                                                      struct kl_error *error);
KL_MUST_USE enum kl_status kl_log_dir_write_identity(struct kl_log_dir *dir, const char *cluster_id,
                                                     int32_t node_id, struct kl_error *error);
KL_MUST_USE enum kl_status kl_log_dir_mark_clean(struct kl_log_dir *dir, int64_t broker_epoch,
                                                 struct kl_error *error);
KL_MUST_USE enum kl_status kl_log_dir_mark_in_use(struct kl_log_dir *dir, struct kl_error *error);

/* dir_usage.c. Both block. */

KL_MUST_USE enum kl_status kl_log_dir_read_usage(struct kl_log_dir *dir, struct kl_error *error);

/* Writes next_usage, if that has not been done. */
KL_MUST_USE enum kl_status kl_log_dir_write_usage(struct kl_log_dir *dir, struct kl_error *error);

/* dir_checkpoints.c */

/* A partition's entries in the checkpoints; 0 where it has none. */
struct kl_saved_offsets {
    struct kl_str name;
    int64_t offsets[KL_CHECKPOINT_COUNT];
};

struct kl_saved_dir {
    struct kl_arena arena;
    struct kl_map by_name; /* Of struct kl_saved_offsets. */
    bool has_recovery_points;
};

/* A malformed file counts as missing, except the log start offsets: without those, deleted
 * records would come back. Blocks. */
KL_MUST_USE enum kl_status kl_log_dir_read_checkpoints(struct kl_log_dir *dir,
                                                       struct kl_saved_dir *saved,
                                                       struct kl_error *error);
void kl_saved_dir_fini(struct kl_saved_dir *saved);

/* What that checkpoint should say of the log. */
int64_t kl_log_checkpoint_offset(struct kl_log *log, enum kl_checkpoint checkpoint);

/* Call with, or after, the log's mutex under which the offset changed. */
static inline void kl_log_dir_touch(struct kl_log_dir *dir, enum kl_checkpoint checkpoint)
{
    /* Reading first keeps processors from fighting over the cache line. */
    if (!(atomic_load_explicit(&dir->stale_checkpoints, memory_order_relaxed) & 1U << checkpoint)) {
        atomic_fetch_or(&dir->stale_checkpoints, 1U << checkpoint);
    }
}

/* Brings the checkpoints with these bits up to date, and reports a failure. Callers that overlap
 * share a write. Blocks. */
enum kl_status kl_log_dir_write_checkpoints(struct kl_log_dir *dir, unsigned checkpoints,
                                            struct kl_error *error);

/* Writes all of them, and reports nothing. Hold checkpoint_mutex. Blocks. */
KL_MUST_USE enum kl_status kl_log_dir_rewrite_checkpoints(struct kl_log_dir *dir,
                                                          struct kl_error *error);

/* For a log that has left the store. Blocks. */
void kl_log_dir_bury_name(struct kl_log_dir *dir, struct kl_str name);

/* Makes sure that a new log of this name cannot inherit a dead one's offsets. Blocks. */
KL_MUST_USE enum kl_status kl_log_dir_clear_name(struct kl_log_dir *dir, struct kl_str name,
                                                 struct kl_error *error);
