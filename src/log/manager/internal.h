/* The fields of the log manager, and the functions that only the files of this folder call. */
#pragma once

#include "dir/dir.h"
#include "manager/manager.h"
#include "partition/log.h"
#include "producer/state_table.h"
#include "scrubber/scrubber.h"
#include "segment/file_cache.h"

/* When more logs than this must be made durable, one sync of the whole file system is cheaper than
 * several fsyncs for each log. */
#define KL_BULK_SYNC_LOGS 32

struct kl_dir_task {
    struct kl_dir_tasks *tasks;
    enum kl_dir_task_kind kind;
    struct kl_job job;
    atomic_bool is_requested; /* Run it as soon as possible. */
    atomic_bool is_running;

    /* Monotonic times. The job owns them while is_running is set, and otherwise the scheduler. */
    int64_t ended_ms;
    int64_t again_ms; /* When the last run asked to be followed by another. */
};

struct kl_dir_tasks {
    struct kl_log_dir *dir;
    struct kl_dir_task of[KL_TASK_COUNT];
    atomic_bool has_new_logs; /* Some log's directory is not yet durable. */
    struct kl_scrubber scrubber;
};

struct kl_log_manager {
    int32_t node_id;
    void (*on_dir_failed)(void *arg, size_t dir_index);
    void (*on_start_raised)(void *arg, struct kl_log *log);
    void (*on_log_changed)(void *arg, struct kl_log *log);
    struct kl_uuid (*assigned_directory)(void *arg, struct kl_str topic, int32_t partition);
    void *arg;

    struct kl_log_dir **dirs;
    struct kl_dir_tasks *tasks; /* For each directory. */
    size_t dir_count;
    bool has_partitions;

    struct kl_file_cache files;
    struct kl_producer_budget producer_budget;
    struct kl_cleaner_budget *cleaner_budget;
    struct kl_collector *collector;

    /* Guards the next three fields, and keeps logs from being created while the directories are
     * set up. Taken before any other lock. */
    pthread_mutex_t topology_mutex;
    pthread_cond_t name_unlocked;
    struct kl_list locked_names; /* Of struct kl_name_lock. */
    atomic_bool is_closed;
    struct kl_log *metadata_log;

    pthread_mutex_t mutex; /* Guards the next three fields. Taken before a log's mutex. */
    struct kl_map logs;    /* Keyed by "<topic>-<partition>". */
    struct kl_log_manager_config config;
    char *cluster_id;

    atomic_bool is_loaded;
    atomic_bool is_load_cancelled;
    atomic_bool found_damage;
    atomic_size_t loaded_count;
    atomic_size_t load_total;
    _Atomic int64_t verified_bytes;
    _Atomic int64_t move_limit; /* See kl_log_manager_limit_moves. */

    _Atomic int64_t shortest_flush_ms; /* The lowest flush.ms that any log has had. */
    atomic_bool has_compacted_logs;    /* Some log has, or had, cleanup.policy=compact. */

    /* The scheduler and the throttled tasks wait on this condition variable, with wakeup_mutex. */
    pthread_mutex_t wakeup_mutex;
    pthread_cond_t wakeup;
    uint64_t wakeup_count;
    atomic_bool is_stopping;
    bool is_started;
    pthread_t scheduler;
};

/* Adds the log to the table, consuming a reference, and returns NULL. If another log already has
 * the same name, changes nothing and returns that log. */
struct kl_log *kl_log_manager_insert(struct kl_log_manager *manager, struct kl_log *log);

/* scheduler.c */

void kl_log_manager_init_tasks(struct kl_log_manager *manager, size_t dir_index);

/* Runs the task in each directory as soon as possible. */
void kl_log_manager_request_task(struct kl_log_manager *manager, enum kl_dir_task_kind kind);

/* Starts a sync of each log that has had a record unsynced for its flush.ms. */
void kl_log_manager_start_due_syncs(struct kl_log_manager *manager, int64_t monotonic_ms);

/* Stops the scheduler, if it was started, and waits for the running tasks. */
void kl_log_manager_stop_tasks(struct kl_log_manager *manager);

/* tasks.c */

/* Runs a task at wall-clock time now_ms. Returns the monotonic time at which it should run again
 * whatever its interval, or INT64_MAX. Blocks. */
int64_t kl_dir_task_run(struct kl_dir_tasks *tasks, enum kl_dir_task_kind kind, int64_t now_ms);

/* The time from the end of one run to the start of the next, or INT64_MAX for never. */
int64_t kl_dir_task_interval_ms(const struct kl_log_dir *dir, enum kl_dir_task_kind kind,
                                const struct kl_log_manager_config *config);

/* metrics.c */

struct kl_collector *kl_log_manager_collector_new(struct kl_log_manager *manager);
