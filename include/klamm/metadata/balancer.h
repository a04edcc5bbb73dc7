/* The balancer's state in the metadata image: the current plan, its queued and running moves, and
 * the brokers that are drained or being decommissioned.
 *
 * The state is stored in ConfigRecords with a resource type that Kafka does not have. Apache Kafka
 * and earlier versions of Klamm replay such records without acting on them, and no config API can
 * read or change them. Each value is a message of klamm_balancer_records.schema in base64.
 * Threads: any. */
#pragma once

#include "klamm/base/arena.h"
#include "klamm/metadata/image.h"
#include "klamm/protocol/messages/klamm_balancer_records.h"

/* Listed in the registration of a broker that reports its load and throttles the balancer's moves.
 * Never enabled as a feature. */
#define KL_FEATURE_BALANCER KL_STR("klamm.balancer.version")

#define KL_IMAGE_BALANCER_STATE 100

/* The resource names, with their keys and values. */
#define KL_BALANCER_PLAN KL_STR("plan")       /* "plan": a kl_plan_record. */
#define KL_BALANCER_QUEUE KL_STR("queue")     /* A sequence number: several kl_move_records. */
#define KL_BALANCER_RUNNING KL_STR("running") /* kl_running_move_key: a kl_move_record. */
#define KL_BALANCER_MARKS KL_STR("marks")     /* A broker id: kl_broker_mark_name, as text. */

/* The values of these three enums are stored, and sent in responses. */
enum kl_plan_kind {
    KL_PLAN_BALANCE = 0,
    KL_PLAN_DECOMMISSION = 1,
    KL_PLAN_DRAIN = 2,
    KL_PLAN_UNDRAIN = 3,
    KL_PLAN_REPLICATE = 4,
    KL_PLAN_REASSIGN = 5,
    /* Only the controller asks for these two. */
    KL_PLAN_RESTORE = 6, /* Replaces the replicas of brokers that have been gone for too long. */
    KL_PLAN_RELIEVE = 7, /* Moves replicas off disks that are nearly full. */
    KL_PLAN_KIND_COUNT,
};

enum kl_plan_state {
    KL_PLAN_RUNNING = 0,
    KL_PLAN_DONE = 1,
    KL_PLAN_FAILED = 2, /* Every move has ended, and some have failed. */
    KL_PLAN_CANCELLED = 3,
};

/* Stored in place of the name of KL_MARK_DECOMMISSIONING, for a broker that was drained. */
#define KL_DECOMMISSIONING_AFTER_DRAIN "decommissioning-after-drain"

enum kl_broker_mark {
    KL_MARK_NONE = 0,
    KL_MARK_DRAINED = 1,         /* Leads only partitions that have no other possible leader. */
    KL_MARK_DECOMMISSIONING = 2, /* The same, and takes no new replicas. */
};

/* Terminated by NULL. */
extern const char *const kl_plan_kind_names[KL_PLAN_KIND_COUNT + 1];

/* Each returns one lower-case word, which is "unknown" for a value from a later version. */
const char *kl_plan_kind_name(enum kl_plan_kind kind);
const char *kl_plan_state_name(enum kl_plan_state state);
const char *kl_broker_mark_name(enum kl_broker_mark mark);

/* node may be NULL. */
static inline bool kl_node_has_balancer(const struct kl_node_image *node)
{
    return node && kl_node_image_feature(node, KL_FEATURE_BALANCER).max_level > 0;
}

/* Returns NULL if the resource has no entries. */
static inline const struct kl_config_image *kl_image_balancer_state(const struct kl_image *image,
                                                                    struct kl_str resource)
{
    return kl_image_config(image, KL_IMAGE_BALANCER_STATE, resource);
}

enum kl_broker_mark kl_image_broker_mark(const struct kl_image *image, int32_t broker_id);

/* The mark that a broker gets back if its decommission is cancelled. */
enum kl_broker_mark kl_image_mark_before_decommission(const struct kl_image *image,
                                                      int32_t broker_id);

/* Returns the running plan, or else the last one, or NULL if there has been none. */
struct kl_plan_record *kl_image_plan(const struct kl_image *image, struct kl_arena *arena);

struct kl_moves {
    struct kl_move_record *items;
    size_t count;
};

struct kl_moves kl_image_running_moves(const struct kl_image *image, struct kl_arena *arena);

/* Returns NULL unless a move of that partition is running. */
struct kl_move_record *kl_image_running_move(const struct kl_image *image, struct kl_uuid topic_id,
                                             int32_t partition, struct kl_arena *arena);

struct kl_str kl_running_move_key(struct kl_uuid topic_id, int32_t partition,
                                  struct kl_arena *arena);

/* Whether the partition's current reassignment is the one that the move started. */
bool kl_move_is_reassigning(const struct kl_move_record *move,
                            const struct kl_partition_image *partition);

/* Returns the directory that the move puts the broker's replica in, or NULL if it names none. */
const struct kl_uuid *kl_move_directory(const struct kl_move_record *move, int32_t broker_id);

/* These convert between messages and stored values. Decoding stops at a move that is not valid. */
struct kl_str kl_plan_encode(const struct kl_plan_record *plan, struct kl_arena *arena);
struct kl_str kl_moves_encode(struct kl_moves moves, struct kl_arena *arena);
struct kl_moves kl_moves_decode(struct kl_str value, struct kl_arena *arena);
