/* The configs of a client metrics subscription (KIP-714): which metrics clients should push, how
 * often, and which clients.
 * Threads: any. Results live in the arena, and borrow from the arguments. */
#pragma once

#include "klamm/config/describe.h"

/* Kafka's number for the CLIENT_METRICS type of config resource. */
#define KL_CLIENT_METRICS_CONFIG 16

#define KL_CLIENT_METRICS_DEFAULT_INTERVAL_MS 300000

/* The properties of a client that a subscription can match. */
enum kl_client_property {
    KL_CLIENT_INSTANCE_ID,
    KL_CLIENT_ID,
    KL_CLIENT_SOFTWARE_NAME,
    KL_CLIENT_SOFTWARE_VERSION,
    KL_CLIENT_SOURCE_ADDRESS,
    KL_CLIENT_SOURCE_PORT,
    KL_CLIENT_PROPERTY_COUNT,
};

struct kl_client_metrics_config {
    struct kl_str_list metrics; /* Prefixes of metric names. "*" stands for all. */
    int32_t interval_ms;
    /* The Java regular expression that each property must match in full, or null for any value. */
    struct kl_str patterns[KL_CLIENT_PROPERTY_COUNT];
};

/* KL_NOT_FOUND for an unknown key, KL_LIMIT for an interval out of range, and KL_INVALID for any
 * other fault. The message can be sent to the client. */
KL_MUST_USE enum kl_status kl_client_metrics_config_parse(struct kl_properties stored,
                                                          struct kl_arena *arena,
                                                          struct kl_client_metrics_config *config,
                                                          struct kl_error *error);

bool kl_client_metrics_config_matches(const struct kl_client_metrics_config *config,
                                      const struct kl_str client[KL_CLIENT_PROPERTY_COUNT]);

struct kl_config_entries kl_client_metrics_config_describe(struct kl_properties stored,
                                                           struct kl_arena *arena);
