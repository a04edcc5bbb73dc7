/* The fields of a log directory, and the functions that only the files of this folder call. */
#pragma once

#include <pthread.h>
#include <stdatomic.h>

#include "dir/dir.h"

#define KL_META_FILE "meta.properties"

struct kl_pending_deletion {
    char *path;
    int64_t due_ms;
};

struct kl_removed_log {
    uint64_t number; /* The directory's removal_count before this removal. */
    char name[];
};

/* The contents of KL_DIR_LAST_OWNER_FILE, which a broker writes before it registers. */
struct kl_dir_usage {
    int64_t created_ns;     /* The creation time of meta.properties. */
    int64_t replaced_epoch; /* The epoch of the broker's previous registration, or -1. */
    struct kl_uuid incarnation_id;
    struct kl_uuid previous_id; /* The previous process's id, whose registration may commit late. */
    bool may_be_mount_point;    /* See kl_log_manager_note_replacement. */
};

struct kl_log_dir {
    struct kl_log_manager *manager;
    size_t index;
    char *path;
    struct kl_uuid id;
    bool holds_partitions;
    bool holds_metadata;
    bool is_new;
    struct kl_file lock;
    uint64_t device; /* The lock file's st_dev. */
    struct kl_executor *executors[KL_DISK_WORK_COUNT];

    char *cluster_id;         /* As read from meta.properties. */
    bool has_meta_properties; /* The file is complete. Guarded by the topology mutex. */

    bool was_clean;
    int64_t clean_broker_epoch;

    /* The contents of KL_DIR_LAST_OWNER_FILE when the directory was opened, and whether they show
     * that the directory is a copy. */
    bool is_copy;
    bool has_usage;
    struct kl_dir_usage usage;

    bool is_replacement; /* See kl_log_manager_note_replacement. */
    bool defers_usage;   /* See kl_log_manager_defer_usage. */
    bool has_next_usage; /* next_usage has not been written yet. */
    struct kl_dir_usage next_usage;

    atomic_size_t log_count;

    atomic_bool is_offline;
    atomic_bool is_full;
    atomic_bool is_cordoned;
    atomic_bool is_stalled;
    int64_t stall_seen_ms; /* When a job was last seen blocked. Used by the scheduler thread. */
    _Atomic int64_t total_bytes;
    _Atomic int64_t usable_bytes;
    _Atomic int64_t reserved_bytes;
    atomic_bool has_reserve; /* This process has created the .reserve file, and not deleted it. */
    /* The bytes that may be appended before the free space must be measured again. */
    _Atomic int64_t headroom_bytes;

    atomic_uint stale_checkpoints; /* A bit for each enum kl_checkpoint. */
    pthread_mutex_t checkpoint_mutex;

    /* The removed logs that may still have entries in the checkpoint files, by name. Entries carry
     * no topic id, so a new log with the same name would inherit them. This has its own mutex, so
     * that creating and deleting other logs does not wait for a checkpoint's fsync. */
    pthread_mutex_t removed_mutex;
    struct kl_map removed_names;
    uint64_t removal_count;

    pthread_mutex_t deletions_mutex;
    KL_VEC(struct kl_pending_deletion) deletions;
};

KL_MUST_USE enum kl_status kl_log_dir_read_usage(struct kl_log_dir *dir, struct kl_error *error);

/* Writes next_usage to KL_DIR_LAST_OWNER_FILE, unless it has already been written. Blocks. */
KL_MUST_USE enum kl_status kl_log_dir_write_usage(struct kl_log_dir *dir, struct kl_error *error);
