/* Validates a topic's configs, and resolves them against the broker's settings.
 * Threads: any. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

#include "klamm/config/properties.h"

struct kl_config;

/* The codecs have the numbers that they have in a batch's attributes. */
enum kl_topic_compression {
    KL_TOPIC_UNCOMPRESSED,
    KL_TOPIC_GZIP,
    KL_TOPIC_SNAPPY,
    KL_TOPIC_LZ4,
    KL_TOPIC_ZSTD,
    KL_TOPIC_AS_PRODUCED,
};

/* The effective configs of one topic. It holds no pointers, so it can be copied freely. */
struct kl_topic_config {
    bool cleanup_delete;
    bool cleanup_compact;
    bool log_append_time; /* message.timestamp.type is LogAppendTime. */
    bool preallocate;
    bool unclean_leader_election_enable;

    enum kl_topic_compression compression;
    int32_t gzip_level;
    int32_t lz4_level;
    int32_t zstd_level;

    int32_t max_message_bytes;
    int32_t max_decompressed_message_bytes;
    int32_t min_insync_replicas;
    int32_t min_insync_racks;
    int64_t timestamp_before_max_ms;
    int64_t timestamp_after_max_ms;

    int32_t segment_bytes;
    int32_t segment_index_bytes;
    int32_t index_interval_bytes;
    int64_t segment_ms;
    int64_t segment_jitter_ms;
    int64_t flush_messages; /* INT64_MAX for never. */
    int64_t flush_ms;       /* INT64_MAX for never. */

    int64_t retention_ms;    /* Negative for no limit. */
    int64_t retention_bytes; /* Negative for no limit. */
    int64_t file_delete_delay_ms;

    int64_t delete_retention_ms;
    int64_t min_compaction_lag_ms;
    int64_t max_compaction_lag_ms;
    double min_cleanable_dirty_ratio;

    /* Tiered storage. The values -2 and -1 that stand for another config are already resolved, so
     * any negative number means no limit. */
    bool remote_storage_enable;
    bool remote_log_copy_disable;
    bool remote_log_delete_on_disable;
    int64_t local_retention_ms;
    int64_t local_retention_bytes;
    int64_t remote_copy_lag_ms;
    int64_t remote_copy_lag_bytes;
    int64_t tiered_max_lag_ms;
};

/* Applies a topic's overrides, which have topic-level names, to the broker's settings. An
 * override that is unknown or invalid is skipped, since a Kafka controller may have stored it. */
struct kl_topic_config kl_topic_config_resolve(const struct kl_config *config,
                                               struct kl_properties overrides);

/* Checks all the configs that a topic would have after a change: their names, their values, and
 * the rules between them. Any failure maps to INVALID_CONFIG, and its message can be sent to the
 * client. */
KL_MUST_USE enum kl_status kl_topic_config_validate(const struct kl_config *config,
                                                    struct kl_properties overrides,
                                                    struct kl_error *error);

/* The value after IncrementalAlterConfigs appends items to a list, or subtracts them from it.
 * current is the resource's own value, or null to start from the default. is_topic tells a
 * topic's key from a broker's. Fails (INVALID_CONFIG) if key is not a list. */
KL_MUST_USE enum kl_status kl_config_edit_list(bool is_topic, struct kl_str key,
                                               struct kl_str current, struct kl_str items,
                                               bool append, struct kl_arena *arena,
                                               struct kl_str *edited, struct kl_error *error);
