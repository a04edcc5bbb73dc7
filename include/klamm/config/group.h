/* The configs that can be set on a group. Most override a broker setting, within a minimum and a
 * maximum that are broker settings too. The others have a default of their own.
 * Threads: any. */
#pragma once

#include "klamm/config/describe.h"

/* Kafka's number for the GROUP type of config resource. */
#define KL_GROUP_CONFIG 32

enum kl_group_setting {
    KL_GROUP_ASSIGNMENT_INTERVAL_MS,
    KL_GROUP_HEARTBEAT_INTERVAL_MS,
    KL_GROUP_SESSION_TIMEOUT_MS,
    KL_GROUP_SHARE_ASSIGNMENT_INTERVAL_MS,
    KL_GROUP_SHARE_HEARTBEAT_INTERVAL_MS,
    KL_GROUP_SHARE_SESSION_TIMEOUT_MS,
    KL_GROUP_SHARE_RECORD_LOCK_DURATION_MS,
    KL_GROUP_SHARE_DELIVERY_COUNT_LIMIT,
    KL_GROUP_SHARE_PARTITION_MAX_RECORD_LOCKS,
    KL_GROUP_SHARE_AUTO_OFFSET_RESET,
    KL_GROUP_SHARE_ISOLATION_LEVEL,
    KL_GROUP_SHARE_RENEW_ACKNOWLEDGE_ENABLE,
    KL_GROUP_DEAD_LETTER_TOPIC,
    KL_GROUP_DEAD_LETTER_COPY_RECORD_ENABLE,
    KL_GROUP_STREAMS_ASSIGNMENT_INTERVAL_MS,
    KL_GROUP_STREAMS_HEARTBEAT_INTERVAL_MS,
    KL_GROUP_STREAMS_SESSION_TIMEOUT_MS,
    KL_GROUP_STREAMS_INITIAL_REBALANCE_DELAY_MS,
    KL_GROUP_STREAMS_NUM_STANDBY_REPLICAS,
    KL_GROUP_STREAMS_RACK_AWARE_ASSIGNMENT_TAGS,
    KL_GROUP_STREAMS_ASSIGNOR_NAME,
    KL_GROUP_SETTING_COUNT,
};

/* The config's name, such as "consumer.session.timeout.ms". */
const char *kl_group_setting_name(enum kl_group_setting setting);

/* The effective value of a numeric config, for a group whose stored value is own, which may be
 * null. The minimum and maximum can change after a value is stored, so the result is clamped to
 * them. */
int32_t kl_group_config_value(const struct kl_config *config, enum kl_group_setting setting,
                              struct kl_str own);

/* Like kl_group_config_value, for a config of any other type. The result is trimmed, and may point
 * into own or config. */
struct kl_str kl_group_config_text(const struct kl_config *config, enum kl_group_setting setting,
                                   struct kl_str own);

enum kl_offset_reset_strategy {
    KL_RESET_LATEST,
    KL_RESET_EARLIEST,
    KL_RESET_BY_DURATION, /* Start at the first record that is at most duration_ms old. */
};

struct kl_offset_reset {
    enum kl_offset_reset_strategy strategy;
    int64_t duration_ms;
};

/* Parses a value of share.auto.offset.reset: "latest", "earliest", or "by_duration:" and an
 * ISO 8601 duration in days, hours, minutes and seconds, such as "P1DT12H". Leaves *reset unchanged
 * on failure. */
bool kl_offset_reset_parse(struct kl_str text, struct kl_offset_reset *reset);

/* Checks all the configs that a group would have after a change. Any failure maps to
 * INVALID_CONFIG, and its message can be sent to the client. */
KL_MUST_USE enum kl_status kl_group_config_validate(const struct kl_config *config,
                                                    struct kl_properties overrides,
                                                    struct kl_error *error);

/* Describes every group config, and any other key that a Kafka controller has stored for the
 * group. */
struct kl_config_entries kl_group_config_describe(const struct kl_config *config,
                                                  struct kl_properties overrides,
                                                  struct kl_arena *arena);
