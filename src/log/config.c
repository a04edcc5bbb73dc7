/* Builds the storage layer's settings from the topic and broker configs. */
#include "klamm/log/config.h"

#include <float.h>

#include "klamm/config/config.h"
#include "klamm/config/topic.h"

#define MINUTE_MS ((int64_t)60 * 1000)
#define DAY_MS (MINUTE_MS * 60 * 24)

struct kl_log_config kl_log_config_default(void)
{
    return (struct kl_log_config){
        .segment_bytes = 1024 * KL_MIB,
        .segment_index_bytes = 10 * KL_MIB,
        .index_interval_bytes = 4 * KL_KIB,
        .segment_ms = 7 * DAY_MS,
        .flush_messages = INT64_MAX,
        .flush_ms = INT64_MAX,
        .retention_ms = 7 * DAY_MS,
        .retention_bytes = -1,
        .local_retention_ms = -1,
        .local_retention_bytes = -1,
        .min_cleanable_dirty_ratio = 0.5,
        .max_compaction_lag_ms = INT64_MAX,
        .delete_retention_ms = DAY_MS,
    };
}

struct kl_log_config kl_log_config_of_topic(const struct kl_topic_config *topic)
{
    return (struct kl_log_config){
        .segment_bytes = topic->segment_bytes,
        .segment_index_bytes = topic->segment_index_bytes,
        .index_interval_bytes = topic->index_interval_bytes,
        .segment_ms = topic->segment_ms,
        .segment_jitter_ms = topic->segment_jitter_ms,
        .preallocate = topic->preallocate,
        .flush_messages = topic->flush_messages,
        .flush_ms = topic->flush_ms,
        .cleanup_delete = topic->cleanup_delete,
        .retention_ms = topic->retention_ms,
        .retention_bytes = topic->retention_bytes,
        .file_delete_delay_ms = topic->file_delete_delay_ms,
        .is_tiered = topic->remote_storage_enable,
        .is_copy_disabled = topic->remote_log_copy_disable,
        .local_retention_ms = topic->local_retention_ms,
        .local_retention_bytes = topic->local_retention_bytes,
        .cleanup_compact = topic->cleanup_compact,
        .min_cleanable_dirty_ratio = topic->min_cleanable_dirty_ratio,
        .min_compaction_lag_ms = topic->min_compaction_lag_ms,
        .max_compaction_lag_ms = topic->max_compaction_lag_ms,
        .delete_retention_ms = topic->delete_retention_ms,
    };
}

struct kl_log_manager_config kl_log_manager_config_default(void)
{
    return (struct kl_log_manager_config){
        .io_threads = 8,
        .recovery_threads_per_dir = 4,
        .checkpoint_interval_ms = 5000,
        .retention_check_interval_ms = 5 * MINUTE_MS,
        .reserved_bytes = -1,
        .producer_id_expiration_ms = DAY_MS,
        .producer_id_expiration_check_interval_ms = 10 * MINUTE_MS,
        .max_producer_states = 200000,
        .cleaner_enabled = true,
        .cleaner_threads = 1,
        .cleaner_backoff_ms = 15000,
        .cleaner_dedupe_buffer_bytes = 128 * KL_MIB,
        .stall_timeout_ms = 10000,
        .scrub_interval_ms = 7 * DAY_MS,
        .scrub_max_bytes_per_second = 4 * KL_MIB,
        .move_max_bytes_per_second = INT64_MAX,
        .cleaner_max_bytes_per_second = DBL_MAX,
    };
}

struct kl_log_manager_config kl_log_manager_config_of(const struct kl_config *config)
{
    return (struct kl_log_manager_config){
        .io_threads = (size_t)kl_config_int(config, KL_SET_NUM_IO_THREADS),
        .recovery_threads_per_dir = kl_config_int(config, KL_SET_NUM_RECOVERY_THREADS_PER_DATA_DIR),
        .checkpoint_interval_ms =
            kl_config_long(config, KL_SET_REPLICA_HIGH_WATERMARK_CHECKPOINT_INTERVAL_MS),
        .retention_check_interval_ms =
            kl_config_long(config, KL_SET_LOG_RETENTION_CHECK_INTERVAL_MS),
        .max_open_files = kl_config_int(config, KL_SET_KLAMM_LOG_MAX_OPEN_FILES),
        .reserved_bytes = kl_config_long(config, KL_SET_KLAMM_LOG_DIR_RESERVED_BYTES),
        .producer_id_expiration_ms = kl_config_long(config, KL_SET_PRODUCER_ID_EXPIRATION_MS),
        .producer_id_expiration_check_interval_ms =
            kl_config_long(config, KL_SET_PRODUCER_ID_EXPIRATION_CHECK_INTERVAL_MS),
        .max_producer_states = kl_config_long(config, KL_SET_KLAMM_MAX_PRODUCER_STATES),
        .cleaner_enabled = kl_config_bool(config, KL_SET_LOG_CLEANER_ENABLE),
        .cleaner_threads = (size_t)kl_config_int(config, KL_SET_LOG_CLEANER_THREADS),
        .cleaner_backoff_ms = kl_config_long(config, KL_SET_LOG_CLEANER_BACKOFF_MS),
        .cleaner_dedupe_buffer_bytes =
            kl_config_long(config, KL_SET_LOG_CLEANER_DEDUPE_BUFFER_SIZE),
        .stall_timeout_ms = kl_config_long(config, KL_SET_KLAMM_LOG_DIR_STALL_TIMEOUT_MS),
        .scrub_interval_ms = kl_config_long(config, KL_SET_KLAMM_LOG_SCRUB_INTERVAL_MS),
        .scrub_max_bytes_per_second =
            kl_config_long(config, KL_SET_KLAMM_LOG_SCRUB_MAX_BYTES_PER_SECOND),
        .move_max_bytes_per_second = kl_config_long(config, KL_SET_LOG_MOVE_MAX_BYTES_PER_SECOND),
        .cleaner_max_bytes_per_second =
            kl_config_double(config, KL_SET_LOG_CLEANER_IO_MAX_BYTES_PER_SECOND),
    };
}
