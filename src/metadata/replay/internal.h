/* The functions that apply each type of metadata record to an image that is not yet published.
 * Threads: owner only. */
#pragma once

#include "klamm/base/status.h"
#include "klamm/metadata/records.h"

struct kl_replay_context {
    struct kl_image *image;
    struct kl_bytes encoded; /* The encoded record, including its frame. */
    struct kl_arena *scratch;
    struct kl_error *error;
};

/* message is the decoded record. A function that fails leaves the image unchanged. */
typedef enum kl_status kl_apply_fn(const struct kl_replay_context *context, const void *message);

/* nodes.c */
kl_apply_fn kl_apply_register_broker;
kl_apply_fn kl_apply_unregister_broker;
kl_apply_fn kl_apply_fence_broker;
kl_apply_fn kl_apply_unfence_broker;
kl_apply_fn kl_apply_broker_change;
kl_apply_fn kl_apply_register_controller;
kl_apply_fn kl_apply_unregister_controller;
kl_apply_fn kl_apply_feature_level;
kl_apply_fn kl_apply_producer_ids;

/* topics.c */
kl_apply_fn kl_apply_topic;
kl_apply_fn kl_apply_remove_topic;
kl_apply_fn kl_apply_partition;
kl_apply_fn kl_apply_partition_change;
kl_apply_fn kl_apply_clear_elr;

/* configs.c */
kl_apply_fn kl_apply_config;
kl_apply_fn kl_apply_client_quota;

/* security.c */
kl_apply_fn kl_apply_acl;
kl_apply_fn kl_apply_remove_acl;
kl_apply_fn kl_apply_scram;
kl_apply_fn kl_apply_remove_scram;
kl_apply_fn kl_apply_token;
kl_apply_fn kl_apply_remove_token;
