/* The cluster's metadata as of one offset in the metadata log. Everything reached through an
 * image lives as long as the image does, and its text is terminated. Successive images share
 * what did not change, so equal pointers mean equal contents; kl_tree_same tests a whole section
 * and kl_tree_diff lists its changes. Look-ups cost O(log n) and return NULL for what is absent.
 * Threads: immutable. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "klamm/base/ref.h"
#include "klamm/base/slice.h"
#include "klamm/base/uuid.h"
#include "klamm/metadata/tree.h"

#define KL_NO_LEADER (-1)

/* Broker ids, in an order that matters. KL_EACH works on this and the other arrays here. */
struct kl_broker_ids {
    const int32_t *items;
    size_t count;
};

/* The position of id, or -1. */
int32_t kl_broker_ids_find(struct kl_broker_ids ids, int32_t id);

static inline bool kl_broker_ids_contain(struct kl_broker_ids ids, int32_t id)
{
    return kl_broker_ids_find(ids, id) >= 0;
}

/* The same ids in the same order. */
bool kl_broker_ids_equal(struct kl_broker_ids a, struct kl_broker_ids b);

struct kl_directory_ids {
    const struct kl_uuid *items;
    size_t count;
};

bool kl_directory_ids_contain(struct kl_directory_ids ids, struct kl_uuid id);

/* Kafka's reserved directory ids (KIP-858). */
#define KL_DIRECTORY_MIGRATING ((struct kl_uuid){ { 0 } })
#define KL_DIRECTORY_UNASSIGNED ((struct kl_uuid){ { [15] = 1 } })
#define KL_DIRECTORY_LOST ((struct kl_uuid){ { [15] = 2 } })

struct kl_feature_image {
    struct kl_tree_entry entry;
    struct kl_str name;
    int16_t level; /* Never 0: a feature that is off is absent. */
};

struct kl_node_endpoint {
    struct kl_str listener;
    struct kl_str host;
    uint16_t port;
    int16_t security_protocol;
};

struct kl_node_feature {
    struct kl_str name;
    int16_t min_level;
    int16_t max_level;
};

/* The registration of a broker or a controller. */
struct kl_node_image {
    struct kl_tree_entry entry;
    int32_t id;
    struct kl_uuid incarnation_id;
    struct {
        const struct kl_node_endpoint *items;
        size_t count;
    } endpoints;
    struct {
        const struct kl_node_feature *items;
        size_t count;
    } features;

    /* Brokers only. */
    int64_t epoch;
    struct kl_str rack; /* May be null. */
    bool fenced;
    bool in_controlled_shutdown;
    struct kl_directory_ids directories; /* The online ones; empty below metadata.version 17. */
    struct kl_directory_ids cordoned;    /* Those that take no new partitions (KIP-1066). */
    bool has_reported_cordons;           /* Kafka's records tell "none" from "not yet known". */

    /* Left from ZooKeeper: a broker's IsMigratingZkBroker, a controller's ZkMigrationReady. */
    bool zk_migration;
};

const struct kl_node_endpoint *kl_node_image_endpoint(const struct kl_node_image *node,
                                                      struct kl_str listener);

/* The levels that the node supports; 0 to 0 for a feature that it did not name. */
struct kl_node_feature kl_node_image_feature(const struct kl_node_image *node, struct kl_str name);

/* Registered, unfenced and not shutting down. broker may be NULL. */
static inline bool kl_broker_is_active(const struct kl_node_image *broker)
{
    return broker && !broker->fenced && !broker->in_controlled_shutdown;
}

/* Whether a replica that the metadata places in directory is on a working disk. */
bool kl_broker_has_online_directory(const struct kl_node_image *broker, struct kl_uuid directory);

/* Whether every working directory of the broker is cordoned. */
bool kl_broker_is_cordoned(const struct kl_node_image *broker);

enum kl_leader_recovery {
    KL_LEADER_RECOVERED = 0,
    KL_LEADER_RECOVERING = 1, /* Elected uncleanly, and has not yet said that it is ready. */
};

struct kl_partition_image {
    struct kl_tree_entry entry;
    int32_t index;
    int32_t leader; /* Or KL_NO_LEADER. */
    int32_t leader_epoch;
    int32_t partition_epoch;
    enum kl_leader_recovery leader_recovery;
    struct kl_broker_ids replicas; /* The preferred leader comes first. */
    struct kl_broker_ids isr;
    struct kl_broker_ids elr; /* Eligible leader replicas (KIP-966). */
    struct kl_broker_ids last_known_elr;
    struct kl_broker_ids adding; /* Both are parts of replicas, during a reassignment. */
    struct kl_broker_ids removing;
    struct kl_directory_ids directories; /* One for each replica. */
};

static inline bool kl_partition_image_is_reassigning(const struct kl_partition_image *partition)
{
    return partition->adding.count > 0 || partition->removing.count > 0;
}

/* Where a broker keeps its replica; KL_DIRECTORY_UNASSIGNED if it has none. */
struct kl_uuid kl_partition_image_directory(const struct kl_partition_image *partition,
                                            int32_t broker_id);

struct kl_topic_image {
    struct kl_tree_entry entry;
    struct kl_str name;
    struct kl_uuid id;
    struct kl_tree partitions; /* kl_partition_image by index; partitions.count is how many. */
};

const struct kl_partition_image *kl_topic_image_partition(const struct kl_topic_image *topic,
                                                          int32_t index);

struct kl_config_entry_image {
    struct kl_tree_entry entry;
    struct kl_str name;
    struct kl_str value; /* Never null. */
};

/* Kafka's codes for the resource types that this area has to tell apart. */
#define KL_IMAGE_TOPIC_CONFIG 2
#define KL_IMAGE_BROKER_CONFIG 4 /* Named by the id in decimal; the cluster's default by "". */

/* The settings that were set on one resource; never empty. */
struct kl_config_image {
    struct kl_tree_entry entry;
    int8_t resource_type;
    struct kl_str resource_name;
    struct kl_tree entries; /* kl_config_entry_image by name. */
};

/* The null slice if it is not set. config may be NULL. */
struct kl_str kl_config_image_get(const struct kl_config_image *config, struct kl_str name);

enum kl_quota_dimension {
    KL_QUOTA_USER,
    KL_QUOTA_CLIENT_ID,
    KL_QUOTA_IP,
    KL_QUOTA_DIMENSION_COUNT,
};

/* "user", "client-id" or "ip". */
const char *kl_quota_dimension_name(enum kl_quota_dimension dimension);
bool kl_quota_dimension_parse(struct kl_str name, enum kl_quota_dimension *dimension);

/* Whom a quota is for. A part that is present with a null name is that dimension's default. */
struct kl_quota_entity {
    struct {
        bool present;
        struct kl_str name;
    } parts[KL_QUOTA_DIMENSION_COUNT];
};

struct kl_quota_value_image {
    struct kl_tree_entry entry;
    struct kl_str key;
    double value;
};

struct kl_quota_image {
    struct kl_tree_entry entry;
    struct kl_quota_entity entity;
    struct kl_tree values; /* kl_quota_value_image by key; never empty. */
};

/* False if it is not set. quota may be NULL. */
bool kl_quota_image_get(const struct kl_quota_image *quota, struct kl_str key, double *value);

/* The small integers are Kafka's codes. */
struct kl_acl_image {
    struct kl_tree_entry entry;
    struct kl_uuid id;
    int8_t resource_type;
    int8_t pattern_type;
    struct kl_str resource_name;
    struct kl_str principal;
    struct kl_str host;
    int8_t operation;
    int8_t permission_type;
};

struct kl_scram_image {
    struct kl_tree_entry entry;
    struct kl_str user;
    int8_t mechanism; /* 1 is SCRAM-SHA-256, 2 is SCRAM-SHA-512. */
    int32_t iterations;
    struct kl_bytes salt;
    struct kl_bytes stored_key;
    struct kl_bytes server_key;
};

/* Klamm does not use delegation tokens, but keeps those of a cluster that it joins. */
struct kl_token_image {
    struct kl_tree_entry entry;
    struct kl_str id;
    struct kl_bytes record; /* As it was in the log. */
};

struct kl_partition_counts {
    size_t total;
    size_t offline;    /* Without a leader. */
    size_t imbalanced; /* Not led by the first replica. */
    size_t reassigning;
};

struct kl_image {
    struct kl_ref ref;

    /* Of the last record applied; -1 in the empty image. */
    int64_t offset;
    int32_t epoch;
    int64_t timestamp_ms;

    int16_t metadata_version; /* The level of that feature; 0 in the empty image. */
    int64_t next_producer_id;
    struct kl_partition_counts partition_counts;
    size_t stored_bytes; /* About what the configs, quotas, ACLs and SCRAM credentials take. */

    struct kl_tree features;          /* kl_feature_image by name. */
    struct kl_tree brokers;           /* kl_node_image by id. */
    struct kl_tree controllers;       /* kl_node_image by id. */
    struct kl_tree topics;            /* kl_topic_image by name. */
    struct kl_tree topics_by_id;      /* The same entries. */
    struct kl_tree configs;           /* kl_config_image by resource type, then name. */
    struct kl_tree quotas;            /* kl_quota_image by entity. */
    struct kl_tree acls;              /* kl_acl_image by resource type, pattern type, name, id. */
    struct kl_tree acls_by_id;        /* The same entries. */
    struct kl_tree scram_credentials; /* kl_scram_image by user, then mechanism. */
    struct kl_tree delegation_tokens; /* kl_token_image by id. */
};

/* The image before any record, with one reference. */
const struct kl_image *kl_image_new_empty(void);

/* Returns image. */
const struct kl_image *kl_image_retain(const struct kl_image *image);

/* Accepts NULL. */
void kl_image_release(const struct kl_image *image);

/* A kl_rcu_pointer that holds the empty image at first. */
struct kl_rcu_pointer *kl_image_rcu_new(void);

/* 0 for a feature that is off. features.h has the names. */
int16_t kl_image_feature_level(const struct kl_image *image, struct kl_str name);

const struct kl_node_image *kl_image_broker(const struct kl_image *image, int32_t id);
const struct kl_node_image *kl_image_controller(const struct kl_image *image, int32_t id);
const struct kl_topic_image *kl_image_topic(const struct kl_image *image, struct kl_str name);
const struct kl_topic_image *kl_image_topic_by_id(const struct kl_image *image, struct kl_uuid id);
const struct kl_config_image *kl_image_config(const struct kl_image *image, int8_t resource_type,
                                              struct kl_str resource_name);

/* The dynamic settings of one broker, or the cluster's defaults if broker_id is negative. */
const struct kl_config_image *kl_image_broker_config(const struct kl_image *image,
                                                     int32_t broker_id);
const struct kl_quota_image *kl_image_quota(const struct kl_image *image,
                                            const struct kl_quota_entity *entity);
const struct kl_acl_image *kl_image_acl(const struct kl_image *image, struct kl_uuid id);
const struct kl_scram_image *kl_image_scram(const struct kl_image *image, struct kl_str user,
                                            int8_t mechanism);
