/* Defines the state of a consumer group (KIP-848), in which the coordinator assigns the partitions.
 *
 * A change in subscriptions or topics bumps the group epoch. The assignor then computes each
 * member's target assignment (target_assignment.h). Each heartbeat moves the member's current
 * assignment towards its target, and a partition is assigned only after its previous owner has
 * revoked it (reconciliation.h). All of this state is stored in records, and only replay
 * (consumer_records.h) calls the functions here that modify it. */
#pragma once

#include "classic/protocols.h"
#include "consumer/sets.h"
#include "group.h"

/* The member epochs with which a member leaves permanently, and a static member leaves
 * temporarily. */
#define KL_LEAVE_GROUP_EPOCH (-1)
#define KL_LEAVE_GROUP_STATIC_EPOCH (-2)

/* The memory for one owned partition: its entry in the member's assignment and in the owners
 * map. */
#define KL_OWNED_PARTITION_BYTES (sizeof(struct kl_assigned_partition) + 64)

/* A member's subscription and properties, as stored in its ConsumerGroupMemberMetadata record. */
struct kl_consumer_metadata {
    struct kl_str instance_id; /* Null unless the member is static. */
    struct kl_str rack_id;
    struct kl_group_client client;
    struct kl_str_array topics; /* The subscribed topic names, sorted. */
    struct kl_str pattern;      /* The subscribed regular expression; empty or null if none. */
    struct kl_str assignor;     /* The preferred server-side assignor; null if none. */
    int32_t rebalance_timeout_ms;

    /* These two are set only for a member that uses the classic protocol. */
    struct kl_protocols protocols;
    int32_t session_timeout_ms;
};

static inline bool kl_consumer_is_classic(const struct kl_consumer_metadata *metadata)
{
    return metadata->protocols.count > 0;
}

/* The values are stored in records. */
enum kl_consumer_member_state {
    KL_MEMBER_STABLE,
    /* The member keeps its epoch until it has revoked some partitions. */
    KL_MEMBER_UNREVOKED_PARTITIONS,
    /* The member waits for other members to revoke partitions that are in its target. */
    KL_MEMBER_UNRELEASED_PARTITIONS,
};

/* A member's epoch and current assignment, which reconciliation moves towards its target. */
struct kl_current_assignment {
    int32_t epoch;
    int32_t previous_epoch;
    enum kl_consumer_member_state state;
    struct kl_assignment_set assigned;
    struct kl_assignment_set pending_revocation;
};

/* metadata, target and current are each stored in a separate record. */
struct kl_consumer_member {
    struct kl_group *group;
    struct kl_str id;
    struct kl_consumer_metadata metadata;
    struct kl_assignment_set target;
    struct kl_current_assignment current;

    struct kl_coordinator_timer session_timer;
    /* Limits the time to revoke partitions, or for a classic member to send its next JoinGroup or
     * SyncGroup. */
    struct kl_coordinator_timer rebalance_timer;
    size_t charged_bytes;
};

/* A subscribed regular expression. It exists while a member subscribes to it or a record stores its
 * matches. */
struct kl_consumer_pattern {
    struct kl_str text;
    size_t member_count;
    bool is_resolved;
    struct kl_str_array topics; /* The matching topics, sorted. */

    /* The metadata offset and the time of the latest matching. They are stored only when the
     * matching topics change. */
    int64_t image_offset;
    int64_t matched_wall_ms;
    /* Before this time, no other heartbeat is asked to match the pattern. */
    int64_t next_request_ms;
    size_t charged_bytes;
};

struct kl_consumer_group {
    int32_t epoch;
    int64_t metadata_hash; /* The hash of the subscribed topics when the epoch was bumped. */
    int64_t hashed_offset; /* The shard's topics_offset when the hash was last found current. */
    int32_t assignment_epoch;
    int64_t assigned_wall_ms; /* When the target assignment was computed; 0 if unknown. */

    struct kl_map members;   /* By member id. */
    struct kl_map instances; /* The static members, by instance id. */
    /* For each partition, the member that has been assigned it and has not revoked it yet. */
    struct kl_map owners;
    struct kl_map patterns;       /* By regular expression. */
    struct kl_name_counts topics; /* The topics subscribed to, by name or by regular expression. */
    struct kl_name_counts assignors;
    /* The number of classic members that support each protocol. */
    struct kl_name_counts protocol_counts;
    size_t classic_count;
    size_t charged_bytes;
};

/* The state of a consumer group, or NULL if the group has another type. */
static inline struct kl_consumer_group *kl_consumer_of(const struct kl_group *group)
{
    return group->type == KL_GROUP_TYPE_CONSUMER ? group->type_state : NULL;
}

/* These three return NULL if nothing is found, or if group is NULL or not a consumer group. */
struct kl_consumer_member *kl_consumer_find(const struct kl_group *group, struct kl_str member_id);
struct kl_consumer_member *kl_consumer_find_static(const struct kl_group *group,
                                                   struct kl_str instance_id);
struct kl_consumer_pattern *kl_consumer_find_pattern(const struct kl_group *group,
                                                     struct kl_str text);

/* Looks up a request's member, by instance id if there is one. Returns UNKNOWN_MEMBER_ID if there
 * is no such member, and FENCED_INSTANCE_ID, with *member set, if the instance has another member
 * id. */
enum kl_wire_error kl_consumer_validate_member(const struct kl_group *group,
                                               struct kl_str member_id, struct kl_str instance_id,
                                               struct kl_consumer_member **member);

enum kl_group_state kl_consumer_state(const struct kl_consumer_group *consumer);

struct kl_consumer_members {
    struct kl_consumer_member **items;
    size_t count;
};

/* Lists the static members by instance id, and then the others by member id. A static member thus
 * keeps its position when it restarts with a new member id. */
struct kl_consumer_members kl_consumer_sorted_members(const struct kl_consumer_group *consumer,
                                                      struct kl_arena *arena);

/* Returns the assignor in group.consumer.assignors that most members prefer; the first on a tie. */
struct kl_str kl_consumer_select_assignor(const struct kl_consumer_group *consumer,
                                          const struct kl_config *config);

/* Returns the topics that match the member's regular expression; empty if it has none. */
struct kl_str_array kl_consumer_matched_topics(const struct kl_consumer_member *member);

bool kl_consumer_metadata_equal(const struct kl_consumer_metadata *a,
                                const struct kl_consumer_metadata *b);

/* Estimates a member's size in memory, which is also an upper bound on the size of its record. */
size_t kl_consumer_metadata_size(const struct kl_consumer_metadata *metadata);

struct kl_consumer_metadata kl_consumer_metadata_copy(struct kl_arena *arena,
                                                      const struct kl_consumer_metadata *metadata);

/* Finds or creates the group, and makes it a consumer group if it has another type. */
struct kl_group *kl_consumer_find_or_create(struct kl_group_shard *shard, struct kl_str group_id);
struct kl_consumer_member *kl_consumer_find_or_create_member(struct kl_group *group,
                                                             struct kl_str member_id);

void kl_consumer_set_metadata(struct kl_consumer_member *member,
                              const struct kl_consumer_metadata *metadata);
void kl_consumer_set_target(struct kl_consumer_member *member, struct kl_assignment_set target);
void kl_consumer_set_current_assignment(struct kl_consumer_member *member,
                                        const struct kl_current_assignment *current);
void kl_consumer_remove(struct kl_consumer_member *member);

/* Sets the sorted topics that match a pattern, or removes them if topics is NULL. Returns the
 * pattern, or NULL if it is now unused and has been freed. */
struct kl_consumer_pattern *kl_consumer_set_matches(struct kl_group *group, struct kl_str text,
                                                    const struct kl_str_array *topics);

/* The init and fini of kl_group_ops. */
void kl_consumer_init(struct kl_group *group);
void kl_consumer_fini(struct kl_group *group);
