/* The configs that can be set on a consumer group. Each overrides a broker setting, within a
 * minimum and a maximum that are broker settings too.
 * Threads: any. */
#pragma once

#include "klamm/config/describe.h"

/* Kafka's number for the GROUP type of config resource. */
#define KL_GROUP_CONFIG 32

enum kl_group_setting {
    KL_GROUP_ASSIGNMENT_INTERVAL_MS,
    KL_GROUP_HEARTBEAT_INTERVAL_MS,
    KL_GROUP_SESSION_TIMEOUT_MS,
    KL_GROUP_SETTING_COUNT,
};

/* The config's name, such as "consumer.session.timeout.ms". */
const char *kl_group_setting_name(enum kl_group_setting setting);

/* The effective value for a group whose stored value is own, which may be null. The minimum and
 * maximum can change after a value is stored, so the result is clamped to them. */
int32_t kl_group_config_value(const struct kl_config *config, enum kl_group_setting setting,
                              struct kl_str own);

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
