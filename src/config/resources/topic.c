/* Validates a topic's configs, and resolves them against the broker's settings. */
#include "klamm/config/topic.h"

#include <inttypes.h>

#include "snapshot.h"
#include "validation/value.h"

/* The broker's settings, with a topic's overrides applied. */
struct overlay {
    const struct kl_config *config;
    const struct kl_value *own[KL_SET_COUNT];
};

static const struct kl_value *value_of(const struct overlay *overlay, enum kl_setting id)
{
    return overlay->own[id] ? overlay->own[id] : kl_config_value(overlay->config, id);
}

static int64_t long_of(const struct overlay *overlay, enum kl_setting id)
{
    return value_of(overlay, id)->number;
}

static int32_t int_of(const struct overlay *overlay, enum kl_setting id)
{
    return (int32_t)long_of(overlay, id);
}

/* The config's value, or fallback if it has the special value that stands for another config. */
static int64_t long_or(const struct overlay *overlay, enum kl_setting id, int64_t special,
                       int64_t fallback)
{
    return long_of(overlay, id) == special ? fallback : long_of(overlay, id);
}

static void flatten_tiering(const struct overlay *overlay, struct kl_topic_config *topic)
{
    topic->remote_storage_enable = long_of(overlay, KL_SET_TOPIC_REMOTE_STORAGE_ENABLE) != 0;
    topic->remote_log_copy_disable = long_of(overlay, KL_SET_TOPIC_REMOTE_LOG_COPY_DISABLE) != 0;
    topic->remote_log_delete_on_disable =
        long_of(overlay, KL_SET_TOPIC_REMOTE_LOG_DELETE_ON_DISABLE) != 0;
    topic->local_retention_ms =
        long_or(overlay, KL_SET_LOG_LOCAL_RETENTION_MS, -2, topic->retention_ms);
    topic->local_retention_bytes =
        long_or(overlay, KL_SET_LOG_LOCAL_RETENTION_BYTES, -2, topic->retention_bytes);
    topic->remote_copy_lag_ms =
        long_or(overlay, KL_SET_LOG_REMOTE_COPY_LAG_MS, -1, topic->local_retention_ms);
    topic->remote_copy_lag_bytes =
        long_or(overlay, KL_SET_LOG_REMOTE_COPY_LAG_BYTES, -1, topic->local_retention_bytes);

    const bool is_delayed = topic->remote_copy_lag_ms != 0 && topic->remote_copy_lag_bytes != 0;
    const bool has_max_lag = overlay->own[KL_SET_KLAMM_TIERED_MAX_LAG_MS] ||
                             kl_config_is_set(overlay->config, KL_SET_KLAMM_TIERED_MAX_LAG_MS);
    topic->tiered_max_lag_ms =
        is_delayed && !has_max_lag ? -1 : long_of(overlay, KL_SET_KLAMM_TIERED_MAX_LAG_MS);
}

static struct kl_topic_config flatten(const struct overlay *overlay)
{
    const struct kl_str_list policy = value_of(overlay, KL_SET_LOG_CLEANUP_POLICY)->list;
    const enum kl_setting segment_bytes = overlay->own[KL_SET_TOPIC_INTERNAL_SEGMENT_BYTES]
                                              ? KL_SET_TOPIC_INTERNAL_SEGMENT_BYTES
                                              : KL_SET_LOG_SEGMENT_BYTES;
    struct kl_topic_config topic = {
        .cleanup_delete = kl_list_has_nocase(policy, "delete"),
        .cleanup_compact = kl_list_has_nocase(policy, "compact"),
        .log_append_time = strcmp(value_of(overlay, KL_SET_LOG_MESSAGE_TIMESTAMP_TYPE)->text,
                                  "LogAppendTime") == 0,
        .preallocate = long_of(overlay, KL_SET_LOG_PREALLOCATE) != 0,
        .unclean_leader_election_enable =
            long_of(overlay, KL_SET_UNCLEAN_LEADER_ELECTION_ENABLE) != 0,

        /* The row's choices are in the order of the enum. */
        .compression = (enum kl_topic_compression)long_of(overlay, KL_SET_COMPRESSION_TYPE),
        .gzip_level = int_of(overlay, KL_SET_COMPRESSION_GZIP_LEVEL),
        .lz4_level = int_of(overlay, KL_SET_COMPRESSION_LZ4_LEVEL),
        .zstd_level = int_of(overlay, KL_SET_COMPRESSION_ZSTD_LEVEL),

        .max_message_bytes = int_of(overlay, KL_SET_MESSAGE_MAX_BYTES),
        .max_decompressed_message_bytes = int_of(overlay, KL_SET_MAX_DECOMPRESSED_MESSAGE_BYTES),
        .min_insync_replicas = int_of(overlay, KL_SET_MIN_INSYNC_REPLICAS),
        .min_insync_racks = int_of(overlay, KL_SET_KLAMM_MIN_INSYNC_RACKS),
        .timestamp_before_max_ms = long_of(overlay, KL_SET_LOG_MESSAGE_TIMESTAMP_BEFORE_MAX_MS),
        .timestamp_after_max_ms = long_of(overlay, KL_SET_LOG_MESSAGE_TIMESTAMP_AFTER_MAX_MS),

        .segment_bytes = int_of(overlay, segment_bytes),
        .segment_index_bytes = int_of(overlay, KL_SET_LOG_INDEX_SIZE_MAX_BYTES),
        .index_interval_bytes = int_of(overlay, KL_SET_LOG_INDEX_INTERVAL_BYTES),
        .segment_ms = long_of(overlay, KL_SET_LOG_ROLL_MS),
        .segment_jitter_ms = long_of(overlay, KL_SET_LOG_ROLL_JITTER_MS),
        .flush_messages = long_of(overlay, KL_SET_LOG_FLUSH_INTERVAL_MESSAGES),
        .flush_ms = long_of(overlay, KL_SET_LOG_FLUSH_INTERVAL_MS),

        .retention_ms = long_of(overlay, KL_SET_LOG_RETENTION_MS),
        .retention_bytes = long_of(overlay, KL_SET_LOG_RETENTION_BYTES),
        .file_delete_delay_ms = long_of(overlay, KL_SET_LOG_SEGMENT_DELETE_DELAY_MS),

        .delete_retention_ms = long_of(overlay, KL_SET_LOG_CLEANER_DELETE_RETENTION_MS),
        .min_compaction_lag_ms = long_of(overlay, KL_SET_LOG_CLEANER_MIN_COMPACTION_LAG_MS),
        .max_compaction_lag_ms = long_of(overlay, KL_SET_LOG_CLEANER_MAX_COMPACTION_LAG_MS),
        .min_cleanable_dirty_ratio =
            value_of(overlay, KL_SET_LOG_CLEANER_MIN_CLEANABLE_RATIO)->real,
    };
    flatten_tiering(overlay, &topic);
    return topic;
}

static enum kl_status refuse_unknown(struct kl_str key, struct kl_error *error)
{
    const char *nearest = kl_key_nearest_topic(key);
    return kl_fail(error, KL_INVALID, "Unknown topic config name: %.*s%s%s", KL_STR_ARG(key),
                   nearest ? "; the nearest is " : "", nearest ? nearest : "");
}

static enum kl_status apply_topic_override(struct overlay *overlay,
                                           const struct kl_property *property,
                                           struct kl_arena *arena, struct kl_error *error)
{
    const enum kl_setting id = kl_setting_find_topic(property->key);
    if (id == KL_SET_NONE) {
        return error ? refuse_unknown(property->key, error) : KL_INVALID;
    }
    struct kl_value *value = KL_ARENA_NEW(arena, struct kl_value);
    const enum kl_status status = kl_setting_parse_exact(id, property->value, arena, value, error);
    if (status != KL_OK) {
        kl_error_prefix(error, "%.*s", KL_STR_ARG(property->key));
        return status;
    }
    overlay->own[id] = value;
    return KL_OK;
}

struct kl_topic_config kl_topic_config_resolve(const struct kl_config *config,
                                               struct kl_properties overrides)
{
    struct overlay overlay = { .config = config };
    struct kl_arena scratch = { 0 };
    KL_EACH(property, overrides) {
        (void)apply_topic_override(&overlay, property, &scratch, NULL);
    }
    struct kl_topic_config resolved = flatten(&overlay);
    kl_arena_fini(&scratch);
    /* A change of the brokers' default cleanup policy can make a tiered topic compacted. Its remote
     * segments must stay readable, and cannot be compacted, so the topic stays tiered. */
    resolved.cleanup_compact &= !resolved.remote_storage_enable;
    return resolved;
}

/* Fails if the limit called name is looser than the one called bound_name. Negative is no limit. */
static enum kl_status check_within(const char *name, int64_t limit, const char *bound_name,
                                   int64_t bound, struct kl_error *error)
{
    if (bound >= 0 && (limit < 0 || limit > bound)) {
        return kl_fail(error, KL_INVALID, "%s: must not be %s %s, which is %" PRId64, name,
                       limit < 0 ? "unlimited, and so above" : "above", bound_name, bound);
    }
    return KL_OK;
}

static enum kl_status check_tiering(const struct kl_topic_config *topic, struct kl_error *error)
{
    if (topic->cleanup_compact) {
        return kl_fail(error, KL_INVALID,
                       "remote.storage.enable: a topic whose cleanup.policy has compact cannot be "
                       "tiered");
    }
    const struct {
        const char *unit;
        int64_t total, local, copy_lag;
    } limits[] = {
        { "ms", topic->retention_ms, topic->local_retention_ms, topic->remote_copy_lag_ms },
        { "bytes", topic->retention_bytes, topic->local_retention_bytes,
          topic->remote_copy_lag_bytes },
    };
    struct kl_arena names = { 0 };
    enum kl_status status = KL_OK;
    for (size_t i = 0; i < KL_COUNT_OF(limits) && status == KL_OK; i++) {
        const char *total = kl_arena_format(&names, "retention.%s", limits[i].unit).data;
        const char *local = kl_arena_format(&names, "local.%s", total).data;
        const char *lag = kl_arena_format(&names, "remote.copy.lag.%s", limits[i].unit).data;
        status = check_within(local, limits[i].local, total, limits[i].total, error);
        if (status == KL_OK) {
            status = check_within(lag, limits[i].copy_lag, local, limits[i].local, error);
        }
        if (status == KL_OK && topic->remote_log_copy_disable &&
            limits[i].local != limits[i].total) {
            status = kl_fail(error, KL_INVALID,
                             "%s: must be -2 or equal %s while remote.log.copy.disable is true, "
                             "because new segments then exist only on the local disk",
                             local, total);
        }
    }
    kl_arena_fini(&names);
    return status;
}

enum kl_status kl_topic_config_validate(const struct kl_config *config,
                                        struct kl_properties overrides, struct kl_error *error)
{
    struct overlay overlay = { .config = config };
    struct kl_arena scratch = { 0 };
    enum kl_status status = KL_OK;
    for (size_t i = 0; i < overrides.count && status == KL_OK; i++) {
        status = apply_topic_override(&overlay, &overrides.items[i], &scratch, error);
    }
    const struct kl_topic_config resolved = flatten(&overlay);
    kl_arena_fini(&scratch);

    if (status == KL_OK && resolved.min_compaction_lag_ms > resolved.max_compaction_lag_ms) {
        return kl_fail(error, KL_INVALID,
                       "min.compaction.lag.ms: must not be above max.compaction.lag.ms, which is "
                       "%" PRId64,
                       resolved.max_compaction_lag_ms);
    }
    return status == KL_OK && resolved.remote_storage_enable ? check_tiering(&resolved, error)
                                                             : status;
}
