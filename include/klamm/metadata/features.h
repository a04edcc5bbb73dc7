/* The features that a cluster can turn on, and the levels of each that Klamm implements.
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
#define KL_FEATURE_TRANSACTION KL_STR("transaction.version")
#define KL_FEATURE_ELR KL_STR("eligible.leader.replicas.version")

/* Claimed in the registration of every Klamm node, and never turned on. It tells the others that
 * the node has Klamm's extensions, such as shorter sessions; Apache Kafka ignores it. */
#define KL_FEATURE_KLAMM KL_STR("klamm.version")

/* Claimed by a Klamm broker, with its own broker.session.timeout.ms, in seconds, as the highest
 * level. A registration has no other field that every later controller can read it from. */
#define KL_FEATURE_SESSION_SECONDS KL_STR("klamm.session.timeout.seconds")

/* Claimed by a broker that records its registration in its log directories, and that reports each
 * replica which it creates in place of one in a missing directory. */
#define KL_FEATURE_DIRECTORY_CHECKS KL_STR("klamm.directory.checks")

/* A Klamm broker's incarnation id starts with this many bytes of kl_log_manager_lock_fingerprint.
 */
#define KL_INCARNATION_LOCK_BYTES 8

/* The metadata.version at which each thing began. */
enum kl_metadata_version {
    KL_METADATA_MIN = 7,
    KL_METADATA_ZK_MIGRATION = 8,
    KL_METADATA_SCRAM = 11,
    KL_METADATA_ISR_SHRINK_KEEPS_EPOCH = 12, /* A shrinking ISR no longer bumps the leader epoch. */
    KL_METADATA_TRANSACTIONS = 13,
    KL_METADATA_CONTROLLER_REGISTRATION = 15,
    KL_METADATA_DIRECTORIES = 17,
    KL_METADATA_ELR = 23,
    KL_METADATA_CORDONS = 30, /* 31 serves only share groups. */
    KL_METADATA_CIDR_ACLS = 32,
    KL_METADATA_CONTROLLER_UNREGISTRATION = 33,

    KL_METADATA_DEFAULT = 29, /* Of a new cluster. */
    KL_METADATA_MAX = 33,
};

struct kl_feature {
    const char *name;
    int16_t min_level;
    int16_t max_level;
    int16_t initial_level;        /* In a new cluster. */
    int16_t min_metadata_version; /* What any level above 0 needs. */
    bool is_registration_only;    /* It cannot be turned on, so ApiVersions leaves it out. */
};

/* What a node claims in its registration and in ApiVersions; metadata.version comes first. */
extern const struct kl_feature kl_features[];
extern const size_t kl_feature_count;

/* NULL if Klamm does not know it. */
const struct kl_feature *kl_feature_find(struct kl_str name);

struct kl_node_image;

/* Whether that broker or controller claims KL_FEATURE_KLAMM; if not, it is Apache Kafka's. */
bool kl_node_is_klamm(const struct kl_node_image *node);

/* Whether that broker claims KL_FEATURE_DIRECTORY_CHECKS. */
bool kl_node_checks_directories(const struct kl_node_image *node);

/* Whether a new process's incarnation id and previous broker epoch prove that the process which
 * registered as broker has ended: the new one holds the same file lock, or has the marker of its
 * clean shutdown. A shared directory id proves nothing, since a copy has it too. */
bool kl_node_has_ended(const struct kl_node_image *broker, struct kl_uuid new_incarnation_id,
                       int64_t previous_broker_epoch);
