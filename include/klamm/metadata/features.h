/* The features that a cluster can enable (KIP-584), and the levels of each that Klamm implements.
 * Threads: any. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "klamm/base/slice.h"
#include "klamm/base/uuid.h"

#define KL_FEATURE_METADATA KL_STR("metadata.version")
#define KL_FEATURE_KRAFT KL_STR("kraft.version")
#define KL_FEATURE_GROUP KL_STR("group.version")
#define KL_FEATURE_SHARE KL_STR("share.version") /* Level 2 adds dead-letter topics. */
#define KL_FEATURE_STREAMS KL_STR("streams.version")
#define KL_FEATURE_TRANSACTION KL_STR("transaction.version")
#define KL_FEATURE_ELR KL_STR("eligible.leader.replicas.version")

/* Listed in the registration of every Klamm node, and never enabled. It tells other nodes that this
 * node has Klamm's extensions, such as shorter broker sessions. Apache Kafka ignores it. */
#define KL_FEATURE_KLAMM KL_STR("klamm.version")

/* Listed in a Klamm broker's registration, with the broker's broker.session.timeout.ms, in seconds,
 * as the maximum level. The registration has no other field that could pass this value to every
 * future controller. */
#define KL_FEATURE_SESSION_SECONDS KL_STR("klamm.session.timeout.seconds")

/* Listed in the registration of a broker that records its registration in its log directories, and
 * that reports every replica which it recreates because the assigned directory is missing. */
#define KL_FEATURE_DIRECTORY_CHECKS KL_STR("klamm.directory.checks")

/* Listed in the registration of a broker that has a store for tiered topics. */
#define KL_FEATURE_TIERED_STORAGE KL_STR("klamm.tiered.storage")

/* A Klamm broker's incarnation id starts with this many bytes of kl_log_manager_lock_fingerprint.
 */
#define KL_INCARNATION_LOCK_BYTES 8

/* The first metadata.version level that has each capability. */
enum kl_metadata_version {
    KL_METADATA_MIN = 7,
    KL_METADATA_ZK_MIGRATION = 8,
    KL_METADATA_SCRAM = 11,
    /* From this level on, an ISR shrink does not bump the leader epoch. */
    KL_METADATA_ISR_SHRINK_KEEPS_EPOCH = 12,
    KL_METADATA_TRANSACTIONS = 13,
    KL_METADATA_DELEGATION_TOKENS = 14,
    KL_METADATA_CONTROLLER_REGISTRATION = 15,
    KL_METADATA_DIRECTORIES = 17,
    KL_METADATA_ELR = 23,
    KL_METADATA_CORDONS = 30, /* Level 31 affects only share groups, so it has no constant here. */
    KL_METADATA_CIDR_ACLS = 32,
    KL_METADATA_CONTROLLER_UNREGISTRATION = 33,

    KL_METADATA_DEFAULT = 29, /* The level of a new cluster. */
    KL_METADATA_MAX = 33,
};

struct kl_feature {
    const char *name;
    int16_t min_level;
    int16_t max_level;
    int16_t initial_level;        /* The level in a new cluster. */
    int16_t min_metadata_version; /* The metadata.version that any level above 0 requires. */
    bool is_registration_only;    /* The feature cannot be enabled, so ApiVersions omits it. */
};

/* The features that a node lists in its registration and in ApiVersions. metadata.version is
 * first. */
extern const struct kl_feature kl_features[];
extern const size_t kl_feature_count;

/* Returns NULL for a feature that Klamm does not know. */
const struct kl_feature *kl_feature_find(struct kl_str name);

struct kl_node_image;

/* Whether the broker or controller registered with KL_FEATURE_KLAMM. If not, it runs Apache
 * Kafka. */
bool kl_node_is_klamm(const struct kl_node_image *node);

/* Whether the broker registered with KL_FEATURE_DIRECTORY_CHECKS. */
bool kl_node_checks_directories(const struct kl_node_image *node);

/* Whether a new process's registration proves that the process registered as broker has ended.
 * There are two proofs: the incarnation id shows that the new process holds the same log directory
 * lock, or previous_broker_epoch shows that it found the old process's clean shutdown marker. An
 * equal directory id is no proof, because a copied directory has the same id. */
bool kl_node_has_ended(const struct kl_node_image *broker, struct kl_uuid new_incarnation_id,
                       int64_t previous_broker_epoch);
