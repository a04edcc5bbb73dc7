/* The membership of a group under KIP-848, in which the coordinator assigns the partitions.
 *
 * A change of subscriptions or topics raises the group's epoch. The assignor then computes a
 * target for each member (target.h), and each member moves towards its own with every heartbeat,
 * getting a partition only after its last owner has let go (reconcile.h). All of it is stored,
 * and only replay (consumer_records.h) calls the functions here that change something. */
#pragma once

#include "classic/protocols.h"
#include "consumer/sets.h"
#include "group.h"

/* The epochs with which a member leaves for good, and a static one for a while. */
#define KL_LEAVE_GROUP_EPOCH (-1)
#define KL_LEAVE_GROUP_STATIC_EPOCH (-2)

/* A partition that a member has: its slot, and its entry among the group's owners. */
#define KL_OWNED_PARTITION_BYTES (sizeof(struct kl_assigned_partition) + 64)

/* What a member says about itself. */
struct kl_consumer_metadata {
    struct kl_str instance_id; /* Null unless it is static. */
    struct kl_str rack_id;
    struct kl_group_client client;
    struct kl_str_array topics; /* Sorted. */
    struct kl_str pattern;      /* Empty or null for none. */
    struct kl_str assignor;     /* Null for any. */
    int32_t rebalance_timeout_ms;

    /* Only for a member that speaks the classic protocol. */
    struct kl_protocols protocols;
    int32_t session_timeout_ms;
};

static inline bool kl_consumer_is_classic(const struct kl_consumer_metadata *metadata)
{
    return metadata->protocols.count > 0;
}

/* The values are stored. */
enum kl_consumer_member_state {
    KL_MEMBER_STABLE,
    KL_MEMBER_UNREVOKED_PARTITIONS, /* It keeps its epoch until it has let go of some partitions. */
    KL_MEMBER_UNRELEASED_PARTITIONS, /* For other members to let go of some. */
};

/* How far a member has come towards its target. */
struct kl_current_assignment {
    int32_t epoch;
    int32_t previous_epoch;
    enum kl_consumer_member_state state;
    struct kl_assignment_set assigned;
    struct kl_assignment_set pending_revocation;
};

/* Each of its three parts has a record of its own. */
struct kl_consumer_member {
    struct kl_group *group;
    struct kl_str id;
    struct kl_consumer_metadata metadata;
    struct kl_assignment_set target;
    struct kl_current_assignment current;

    struct kl_coordinator_timer session_timer;
    struct kl_coordinator_timer
        rebalance_timer; /* For revoking, or for a classic member's next join or sync. */
    size_t charged_bytes;
};

/* Exists while a member subscribes to it or its matches are stored. */
struct kl_consumer_pattern {
    struct kl_str text;
    size_t member_count;
    bool is_resolved;
    struct kl_str_array topics; /* Sorted. */

    /* Of the latest matching, which is stored only if it changed the topics. */
    int64_t image_offset;
    int64_t matched_wall_ms;
    int64_t next_request_ms; /* Until then no other member is asked to match it. */
    size_t charged_bytes;
};

struct kl_consumer_group {
    int32_t epoch;
    int64_t metadata_hash; /* Of the subscribed topics, as of that epoch. */
    int64_t hashed_offset; /* The shard's topics_offset when the hash was last checked. */
    int32_t assignment_epoch;
    int64_t assigned_wall_ms; /* 0 if unknown. */

    struct kl_map members;        /* By id. */
    struct kl_map instances;      /* The static ones, by instance id. */
    struct kl_map owners;         /* Who has been given each partition and not yet let go of it. */
    struct kl_map patterns;       /* By text. */
    struct kl_name_counts topics; /* Subscribed to by name or by pattern. */
    struct kl_name_counts assignors;
    struct kl_name_counts protocol_counts; /* Of the classic members. */
    size_t classic_count;
    size_t charged_bytes;
};

/* The state of a consumer group, or NULL if the group has another type. */
static inline struct kl_consumer_group *kl_consumer_of(const struct kl_group *group)
{
    return group->type == KL_GROUP_TYPE_CONSUMER ? group->type_state : NULL;
}

/* These take a group of any kind, and return NULL if it has no such thing. */
struct kl_consumer_member *kl_consumer_find(const struct kl_group *group, struct kl_str member_id);
struct kl_consumer_member *kl_consumer_find_static(const struct kl_group *group,
                                                   struct kl_str instance_id);
struct kl_consumer_pattern *kl_consumer_find_pattern(const struct kl_group *group,
                                                     struct kl_str text);

/* Finds the member that a request speaks for, or says why there is none. */
enum kl_wire_error kl_consumer_validate_member(const struct kl_group *group,
                                               struct kl_str member_id, struct kl_str instance_id,
                                               struct kl_consumer_member **member);

enum kl_group_state kl_consumer_state(const struct kl_consumer_group *consumer);

struct kl_consumer_members {
    struct kl_consumer_member **items;
    size_t count;
};

/* Static members by instance id, and then the others by id: an order that restarts keep. */
struct kl_consumer_members
kl_consumer_sorted_members(const struct kl_consumer_group *consumer, struct kl_arena *arena);

/* Of the configured assignors, the one that most members ask for. */
struct kl_str kl_consumer_select_assignor(const struct kl_consumer_group *consumer,
                                          const struct kl_config *config);

/* What the member's pattern matches; empty without one. */
struct kl_str_array kl_consumer_matched_topics(const struct kl_consumer_member *member);

bool kl_consumer_metadata_equal(const struct kl_consumer_metadata *a,
                                const struct kl_consumer_metadata *b);

/* More than it takes in a record, and about what it takes in memory. */
size_t kl_consumer_metadata_size(const struct kl_consumer_metadata *metadata);

struct kl_consumer_metadata kl_consumer_metadata_copy(struct kl_arena *arena,
                                                      const struct kl_consumer_metadata *metadata);

/* Finds or makes the group, which stops being a classic one. */
struct kl_group *kl_consumer_find_or_create(struct kl_group_shard *shard, struct kl_str group_id);
struct kl_consumer_member *kl_consumer_find_or_create_member(struct kl_group *group,
                                                             struct kl_str member_id);

void kl_consumer_set_metadata(struct kl_consumer_member *member,
                              const struct kl_consumer_metadata *metadata);
void kl_consumer_set_target(struct kl_consumer_member *member, struct kl_assignment_set target);
void kl_consumer_set_current_assignment(struct kl_consumer_member *member,
                                        const struct kl_current_assignment *current);
void kl_consumer_remove(struct kl_consumer_member *member);

/* topics is sorted, or NULL to forget them. Returns the pattern, unless that freed it. */
struct kl_consumer_pattern *kl_consumer_set_matches(struct kl_group *group, struct kl_str text,
                                                    const struct kl_str_array *topics);

/* The init and fini of kl_group_ops. */
void kl_consumer_init(struct kl_group *group);
void kl_consumer_fini(struct kl_group *group);
