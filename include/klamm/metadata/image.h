/* The metadata image: an immutable view of the cluster's metadata as of one offset in the metadata
 * log. Everything reachable from an image lives as long as the image, and its strings are
 * NUL-terminated. Successive images share unchanged entries, so equal pointers imply equal
 * contents. kl_tree_same tests whether a whole section is unchanged, and kl_tree_diff lists a
 * section's changes. Lookups cost O(log n) and return NULL if there is no such entry.
 * Threads: immutable. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "klamm/base/address.h"
#include "klamm/base/ref.h"
#include "klamm/base/slice.h"
#include "klamm/base/uuid.h"
#include "klamm/metadata/tree.h"

#define KL_NO_LEADER (-1)

/* An ordered list of broker ids. KL_EACH works on this and on the other arrays in this file. */
struct kl_broker_ids {
    const int32_t *items;
    size_t count;
};

/* Returns the index of id in ids, or -1. */
int32_t kl_broker_ids_find(struct kl_broker_ids ids, int32_t id);

static inline bool kl_broker_ids_contain(struct kl_broker_ids ids, int32_t id)
{
    return kl_broker_ids_find(ids, id) >= 0;
}

/* Whether a and b have the same ids in the same order. */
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
    int16_t level; /* Never 0: a disabled feature has no entry. */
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

    /* The remaining fields, except zk_migration, are for brokers only. */
    int64_t epoch;
    struct kl_str rack; /* May be null. */
    bool fenced;
    bool in_controlled_shutdown;
    /* The online log directories. Empty below metadata.version 17. */
    struct kl_directory_ids directories;
    /* The log directories that accept no new partitions (KIP-1066). */
    struct kl_directory_ids cordoned;
    /* False if cordoned is not yet known, which Kafka's records distinguish from an empty list. */
    bool has_reported_cordons;

    /* From ZooKeeper migration: a broker's IsMigratingZkBroker, or a controller's
     * ZkMigrationReady. */
    bool zk_migration;
};

const struct kl_node_endpoint *kl_node_image_endpoint(const struct kl_node_image *node,
                                                      struct kl_str listener);

/* Returns the range of levels that the node supports, which is 0 to 0 for a feature that it did not
 * list. */
struct kl_node_feature kl_node_image_feature(const struct kl_node_image *node, struct kl_str name);

/* Whether the broker is registered, unfenced and not in controlled shutdown. broker may be NULL. */
static inline bool kl_broker_is_active(const struct kl_node_image *broker)
{
    return broker && !broker->fenced && !broker->in_controlled_shutdown;
}

/* Whether a replica that is assigned to directory on this broker counts as online. */
bool kl_broker_has_online_directory(const struct kl_node_image *broker, struct kl_uuid directory);

/* Whether every online log directory of the broker is cordoned. */
bool kl_broker_is_cordoned(const struct kl_node_image *broker);

enum kl_leader_recovery {
    KL_LEADER_RECOVERED = 0,
    /* The leader was elected uncleanly and has not yet reported that it has recovered (KIP-704). */
    KL_LEADER_RECOVERING = 1,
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
    /* During a reassignment, adding and removing are subsets of replicas. */
    struct kl_broker_ids adding;
    struct kl_broker_ids removing;
    struct kl_directory_ids directories; /* Parallel to replicas. */
};

static inline bool kl_partition_image_is_reassigning(const struct kl_partition_image *partition)
{
    return partition->adding.count > 0 || partition->removing.count > 0;
}

/* Returns the log directory of the broker's replica, or KL_DIRECTORY_UNASSIGNED if the broker has
 * no replica. */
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

/* Kafka's ConfigResource type codes for topics and brokers. */
#define KL_IMAGE_TOPIC_CONFIG 2
/* The resource name is the broker id in decimal, or "" for the cluster-wide default. */
#define KL_IMAGE_BROKER_CONFIG 4

/* The dynamic configs of one resource. Never empty. */
struct kl_config_image {
    struct kl_tree_entry entry;
    int8_t resource_type;
    struct kl_str resource_name;
    struct kl_tree entries; /* kl_config_entry_image by name. */
};

/* Returns the config's value, or a null string if it is not set. config may be NULL. */
struct kl_str kl_config_image_get(const struct kl_config_image *config, struct kl_str name);

enum kl_quota_dimension {
    KL_QUOTA_USER,
    KL_QUOTA_CLIENT_ID,
    KL_QUOTA_IP,
    KL_QUOTA_DIMENSION_COUNT,
};

/* Returns "user", "client-id" or "ip". */
const char *kl_quota_dimension_name(enum kl_quota_dimension dimension);
bool kl_quota_dimension_parse(struct kl_str name, enum kl_quota_dimension *dimension);

/* The entity that a quota applies to. A part that is present with a null name means the default
 * entity of that type. */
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

/* Returns false if the quota key is not set. quota may be NULL. */
bool kl_quota_image_get(const struct kl_quota_image *quota, struct kl_str key, double *value);

/* An ACL. The int8_t fields hold Kafka's wire codes. */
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
    struct kl_ip_range addresses; /* kl_acl_addresses(host). */
};

/* The key by which ACLs are found for a client's address: the range that an ACL's host denotes, or
 * every address if the host is the wildcard or a name. */
struct kl_ip_range kl_acl_addresses(struct kl_str host);

struct kl_scram_image {
    struct kl_tree_entry entry;
    struct kl_str user;
    int8_t mechanism; /* 1 is SCRAM-SHA-256, 2 is SCRAM-SHA-512. */
    int32_t iterations;
    struct kl_bytes salt;
    struct kl_bytes stored_key;
    struct kl_bytes server_key;
};

/* A delegation token. Its principals are text, such as "User:ann", and its times are wall-clock
 * times. */
struct kl_token_image {
    struct kl_tree_entry entry;
    struct kl_str id;
    struct kl_str owner;
    struct kl_str requester;
    struct {
        const struct kl_str *items;
        size_t count;
    } renewers;
    int64_t issue_ms;
    int64_t expiry_ms;
    int64_t max_ms; /* No renewal extends expiry_ms past this. */
};

struct kl_partition_counts {
    size_t total;
    size_t offline;    /* Without a leader. */
    size_t imbalanced; /* Not led by the first replica. */
    size_t reassigning;
};

struct kl_image {
    struct kl_ref ref;

    /* The offset, epoch and timestamp of the last record applied. All are -1 in the empty image. */
    int64_t offset;
    int32_t epoch;
    int64_t timestamp_ms;

    int16_t metadata_version; /* 0 in the empty image. */
    int64_t next_producer_id;
    struct kl_partition_counts partition_counts;
    /* Estimated memory used by the configs, quotas, ACLs and SCRAM credentials. */
    size_t stored_bytes;
    size_t token_bytes;                       /* The same for the delegation tokens. */
    struct kl_voters_image *voters;           /* May be NULL. Read it through voters.h. */
    struct kl_deleted_topics *deleted_topics; /* See kl_image_recalls_deletion. */

    struct kl_tree features;     /* kl_feature_image by name. */
    struct kl_tree brokers;      /* kl_node_image by id. */
    struct kl_tree controllers;  /* kl_node_image by id. */
    struct kl_tree topics;       /* kl_topic_image by name. */
    struct kl_tree topics_by_id; /* The same entries, ordered by id. */
    /* The same entries again, by a hash of the name, which is faster to look up than the name. */
    struct kl_tree topics_by_hash;
    struct kl_tree configs; /* kl_config_image by resource type, then name. */
    struct kl_tree quotas;  /* kl_quota_image by entity. */
    /* kl_acl_image by resource type, pattern type, name, principal, addresses and id. */
    struct kl_tree acls;
    struct kl_tree acls_by_id;        /* The same entries, ordered by id. */
    struct kl_tree scram_credentials; /* kl_scram_image by user, then mechanism. */
    struct kl_tree delegation_tokens; /* kl_token_image by id. */
};

/* Returns an image with no records applied. The caller owns one reference. */
const struct kl_image *kl_image_new_empty(void);

/* Returns image. */
const struct kl_image *kl_image_retain(const struct kl_image *image);

/* Accepts NULL. */
void kl_image_release(const struct kl_image *image);

/* Returns an RCU pointer for publishing images. It initially holds an empty image. */
struct kl_rcu_pointer *kl_image_rcu_new(void);

/* Returns 0 for a disabled feature. The feature names are in features.h. */
int16_t kl_image_feature_level(const struct kl_image *image, struct kl_str name);

/* Whether one of the latest RemoveTopicRecords that this process applied deleted that topic, and it
 * was or had been tiered. Snapshots do not hold this, so false proves nothing. */
bool kl_image_recalls_deletion(const struct kl_image *image, struct kl_uuid topic_id);

const struct kl_node_image *kl_image_broker(const struct kl_image *image, int32_t id);
const struct kl_node_image *kl_image_controller(const struct kl_image *image, int32_t id);
const struct kl_topic_image *kl_image_topic(const struct kl_image *image, struct kl_str name);
const struct kl_topic_image *kl_image_topic_by_id(const struct kl_image *image, struct kl_uuid id);
const struct kl_config_image *kl_image_config(const struct kl_image *image, int8_t resource_type,
                                              struct kl_str resource_name);

/* Returns one broker's dynamic configs, or the cluster-wide defaults if broker_id is negative. */
const struct kl_config_image *kl_image_broker_config(const struct kl_image *image,
                                                     int32_t broker_id);
const struct kl_quota_image *kl_image_quota(const struct kl_image *image,
                                            const struct kl_quota_entity *entity);
const struct kl_acl_image *kl_image_acl(const struct kl_image *image, struct kl_uuid id);
const struct kl_scram_image *kl_image_scram(const struct kl_image *image, struct kl_str user,
                                            int8_t mechanism);
const struct kl_token_image *kl_image_token(const struct kl_image *image, struct kl_str id);
