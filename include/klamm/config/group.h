/* A consumer group's own configs. Each overrides a broker setting, within bounds that two further
 * broker settings give.
 * Threads: any. */
#pragma once

#include "klamm/config/describe.h"

/* Kafka's code for the type of resource. */
#define KL_GROUP_CONFIG 32

enum kl_group_setting {
    KL_GROUP_ASSIGNMENT_INTERVAL_MS,
    KL_GROUP_HEARTBEAT_INTERVAL_MS,
    KL_GROUP_SESSION_TIMEOUT_MS,
    KL_GROUP_SETTING_COUNT,
};

/* "consumer.session.timeout.ms". */
const char *kl_group_setting_name(enum kl_group_setting setting);

/* The value in force for a group that has stored own, which may be null. The bounds can change
 * after a value is stored, so it is held within them. */
int32_t kl_group_config_value(const struct kl_config *config, enum kl_group_setting setting,
                              struct kl_str own);

/* Checks the whole set that a group would have. Any failure is Kafka's INVALID_CONFIG, and the
 * message is fit for the client. */
KL_MUST_USE enum kl_status kl_group_config_validate(const struct kl_config *config,
                                                    struct kl_properties overrides,
                                                    struct kl_error *error);

/* Every group config, and whatever else another controller has stored for the group. */
struct kl_config_entries kl_group_config_describe(const struct kl_config *config,
                                                  struct kl_properties overrides,
                                                  struct kl_arena *arena);
