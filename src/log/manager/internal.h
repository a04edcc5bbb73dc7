/* The store's fields, for the files of this area. */
#pragma once

#include "dir/dir.h"
#include "manager/manager.h"
#include "partition/log.h"
#include "producer/state_table.h"
#include "segment/file_cache.h"

/* With more logs than this to make durable, one sync of the file system costs less than several
 * for each. */
#define KL_BULK_SYNC_LOGS 32

struct kl_log_manager {
    int32_t node_id;
    struct kl_workers *workers;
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

    /* Serialises creating and deleting logs, and the fields that follow. Taken before any other. */
    pthread_mutex_t topology_mutex;
    bool is_closed;
    struct kl_log *metadata_log;

    pthread_mutex_t mutex; /* Guards the next three. Taken before a log's mutex. */
    struct kl_map logs;    /* By directory name. */
    struct kl_log_manager_config config;
    char *cluster_id;

    atomic_bool is_loaded;
    atomic_bool is_load_cancelled;
    atomic_bool found_damage;
    atomic_size_t loaded_count;
    atomic_size_t load_total;
    _Atomic int64_t verified_bytes;

    _Atomic int64_t shortest_flush_ms; /* Of any log so far. */
    atomic_bool has_new_logs;          /* Whose directories are not yet durable. */
    atomic_bool has_moves;
    atomic_bool has_scrub_requests;
    atomic_bool has_compacted_logs; /* Now or earlier. */

    /* The background threads sleep on wakeup, under wakeup_mutex. */
    pthread_mutex_t wakeup_mutex;
    pthread_cond_t wakeup;
    uint64_t wakeup_count;
    atomic_bool is_stopping;
    bool is_started;
    pthread_t scheduler;
    pthread_t cleaner;
};

/* Consumes a reference to log and returns NULL, or changes nothing and returns the log that already
 * has its name. */
struct kl_log *kl_log_manager_insert(struct kl_log_manager *manager, struct kl_log *log);

/* Makes the background threads look at the settings again. */
void kl_log_manager_wake(struct kl_log_manager *manager);

/* Harmless if they are not running. */
void kl_log_manager_stop_threads(struct kl_log_manager *manager);

struct kl_collector *kl_log_manager_collector_new(struct kl_log_manager *manager);
