/* The fields of the log manager, and the functions that only the files of this folder call. */
#pragma once

#include "dir/dir.h"
#include "manager/manager.h"
#include "partition/log.h"
#include "producer/state_table.h"
#include "segment/file_cache.h"

/* When more logs than this must be made durable, one sync of the whole file system is cheaper than
 * several fsyncs for each log. */
#define KL_BULK_SYNC_LOGS 32

struct kl_log_manager {
    int32_t node_id;
    void (*on_dir_failed)(void *arg, size_t dir_index);
    void (*on_start_raised)(void *arg, struct kl_log *log);
    void (*on_log_changed)(void *arg, struct kl_log *log);
    struct kl_uuid (*assigned_directory)(void *arg, struct kl_str topic, int32_t partition);
    void *arg;

    struct kl_log_dir **dirs;
    size_t dir_count;
    bool has_partitions;

    struct kl_file_cache files;
    struct kl_producer_budget producer_budget;
    struct kl_collector *collector;

    /* Serialises creating, deleting and moving logs, and guards the next two fields. Taken before
     * any other lock. */
    pthread_mutex_t topology_mutex;
    bool is_closed;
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

    _Atomic int64_t shortest_flush_ms; /* The lowest flush.ms that any log has had. */
    atomic_bool has_new_logs;          /* Some log's directory is not yet durable. */
    atomic_bool has_moves;
    atomic_bool has_scrub_requests;
    atomic_bool has_compacted_logs; /* Some log has, or had, cleanup.policy=compact. */

    /* The background threads wait on this condition variable, with wakeup_mutex. */
    pthread_mutex_t wakeup_mutex;
    pthread_cond_t wakeup;
    uint64_t wakeup_count;
    atomic_bool is_stopping;
    bool is_started;
    pthread_t scheduler;
    pthread_t cleaner;
};

/* Adds the log to the table, consuming a reference, and returns NULL. If another log already has
 * the same name, changes nothing and returns that log. */
struct kl_log *kl_log_manager_insert(struct kl_log_manager *manager, struct kl_log *log);

/* Wakes the background threads, so that they reread the settings and look for work. */
void kl_log_manager_wake(struct kl_log_manager *manager);

/* Stops and joins the background threads, if they are running. */
void kl_log_manager_stop_threads(struct kl_log_manager *manager);

struct kl_collector *kl_log_manager_collector_new(struct kl_log_manager *manager);
