/* The topic and broker settings that the storage layer uses, as plain values.
 * Threads: any. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

struct kl_config;
struct kl_topic_config;

/* One log's settings. Each field has the meaning of the topic config with the same name. */
struct kl_log_config {
    int32_t segment_bytes;
    int32_t segment_index_bytes;
    int32_t index_interval_bytes;
    int64_t segment_ms;
    int64_t segment_jitter_ms;
    bool preallocate;

    int64_t flush_messages; /* INT64_MAX, here and in flush_ms, leaves flushing to the kernel. */
    int64_t flush_ms;

    bool cleanup_delete;
    int64_t retention_ms; /* Negative, here and in retention_bytes, for no limit. */
    int64_t retention_bytes;
    int64_t file_delete_delay_ms;

    bool is_tiered; /* remote.storage.enable. See tiered.h. */
    /* Whether an untiered log keeps the start and the epochs that it had while it was tiered. */
    bool keeps_remote_start;
    bool is_copy_disabled;
    int64_t local_retention_ms; /* Negative, here and in local_retention_bytes, for no limit. */
    int64_t local_retention_bytes;

    bool cleanup_compact;
    double min_cleanable_dirty_ratio;
    int64_t min_compaction_lag_ms;
    int64_t max_compaction_lag_ms;
    int64_t delete_retention_ms;
};

/* Kafka's defaults, but with neither cleanup policy, so that no record is ever removed. */
struct kl_log_config kl_log_config_default(void);

struct kl_log_config kl_log_config_of_topic(const struct kl_topic_config *topic);

/* The settings that all logs share. */
struct kl_log_manager_config {
    size_t io_threads; /* The thread limit of each executor of each directory. */
    int32_t recovery_threads_per_dir;
    int64_t checkpoint_interval_ms;
    int64_t retention_check_interval_ms;

    /* The most segment files to keep open; 0 for a quarter of the process's descriptor limit. */
    int32_t max_open_files;

    /* Appends by producers and followers are rejected once a log directory has less free space than
     * this. Negative means a twentieth of the disk, up to 256 MiB. */
    int64_t reserved_bytes;

    int64_t producer_id_expiration_ms;
    int64_t producer_id_expiration_check_interval_ms;

    /* The limit on (producer id, partition) entries across the broker. At the limit, leaders reject
     * producers that are new to a partition until existing entries expire. No entry is evicted. */
    int64_t max_producer_states;

    bool cleaner_enabled;
    size_t cleaner_threads;
    int64_t cleaner_backoff_ms;
    int64_t cleaner_dedupe_buffer_bytes;
    double cleaner_max_bytes_per_second;

    int64_t stall_timeout_ms;
    int64_t scrub_interval_ms;
    int64_t scrub_max_bytes_per_second;
    int64_t move_max_bytes_per_second;
};

struct kl_log_manager_config kl_log_manager_config_default(void);

struct kl_log_manager_config kl_log_manager_config_of(const struct kl_config *config);
