/* Defines the state that consumer (KIP-848), share (KIP-932) and Streams (KIP-1071) groups have in
 * common. Kafka calls such a group "modern": its coordinator computes the assignment, and its
 * members send only heartbeats.
 *
 * A change in members, subscriptions or topics bumps the group epoch. The assignor then computes
 * each member's target assignment (target_assignment.h). Each heartbeat (heartbeat.h) moves the
 * member's current assignment towards its target (reconciliation.h). All of this state is stored in
 * records, and only replay (records.h) calls the functions here that modify it.
 *
 * A type's own structs start with struct kl_modern_group, kl_modern_member and kl_modern_metadata.
 * Its struct kl_modern_ops supplies what differs between the types. */
#pragma once

#include "group.h"
#include "klamm/config/group.h"
#include "modern/sets.h"

/* The member epochs with which a member leaves permanently, and a static member leaves
 * temporarily. */
#define KL_LEAVE_GROUP_EPOCH (-1)
#define KL_LEAVE_GROUP_STATIC_EPOCH (-2)

/* The memory for one owned partition: its entry in the member's assignment and in the owners
 * map. */
#define KL_OWNED_PARTITION_BYTES (sizeof(struct kl_assigned_partition) + 64)

/* A member's subscription and properties. A type leaves zeroed what its protocol lacks. */
struct kl_modern_metadata {
    struct kl_str instance_id; /* Null unless the member is static. */
    struct kl_str rack_id;
    struct kl_group_client client;
    struct kl_str_array topics; /* The subscribed topic names, sorted. */
    int32_t rebalance_timeout_ms;
    /* These two are set only for a member that uses the classic protocol. */
    bool is_classic;
    int32_t session_timeout_ms;
};

/* The values are stored in records. */
enum kl_member_state {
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
    enum kl_member_state state;
    struct kl_assignment_set assigned;
    struct kl_assignment_set pending_revocation;
};

/* metadata, target and current are each stored in a separate record. */
struct kl_modern_member {
    struct kl_group *group;
    struct kl_str id;
    struct kl_modern_metadata metadata;
    struct kl_assignment_set target;
    struct kl_current_assignment current;

    struct kl_coordinator_timer session_timer;
    /* Limits the time to revoke partitions, or for a classic member to send its next JoinGroup or
     * SyncGroup. */
    struct kl_coordinator_timer rebalance_timer;
    size_t metadata_bytes; /* The size of the metadata, including the type's own fields. */
    size_t charged_bytes;
};

struct kl_modern_members {
    struct kl_modern_member **items;
    size_t count;
};

struct kl_modern_group {
    int32_t epoch;
    int64_t metadata_hash; /* The hash of the topics when the epoch was bumped. */
    int64_t hashed_offset; /* The shard's topics_offset when the hash was last found current. */
    int32_t assignment_epoch;
    int64_t assigned_wall_ms; /* When the target assignment was computed; 0 if unknown. */

    struct kl_map members;   /* By member id. */
    struct kl_map instances; /* The static members, by instance id. */
    /* For each partition, the member that has been assigned it and has not revoked it yet. Empty if
     * the type has no is_unreleased. */
    struct kl_map owners;
    /* The topics that the metadata hash covers: the members' subscriptions, and any that the type
     * adds. */
    struct kl_name_counts topics;
    size_t charged_bytes;
};

/* The type numbers of the records that every modern group has. */
struct kl_modern_record_numbers {
    int epoch;
    int member;
    int assignment_epoch;
    int target;
    int current;
};

struct kl_modern_ops {
    size_t member_size; /* The size of the type's member struct. */
    enum kl_group_setting session_timeout;
    enum kl_group_setting heartbeat_interval;
    enum kl_group_setting assignment_interval;
    enum kl_setting max_size;
    struct kl_modern_record_numbers records;

    /* Each writes one record, and returns false if it is too large. metadata is the start of the
     * type's metadata struct. */
    bool (*write_epoch)(struct kl_coordinator_context *context, const struct kl_group *group,
                        int32_t epoch, int64_t metadata_hash);
    bool (*write_member)(struct kl_coordinator_context *context, const struct kl_group *group,
                         struct kl_str member_id, const struct kl_modern_metadata *metadata);
    bool (*write_target)(struct kl_coordinator_context *context,
                         const struct kl_modern_member *member, struct kl_assignment_set target);
    bool (*write_current)(struct kl_coordinator_context *context,
                          const struct kl_modern_member *member,
                          const struct kl_current_assignment *current);

    /* Runs the assignor. Fills in the empty targets[i] for members.items[i], sorted and allocated
     * in context->scratch. */
    void (*assign)(struct kl_coordinator_context *context, struct kl_group *group,
                   struct kl_modern_members members, struct kl_assignment_set *targets);

    /* The remaining fields may be NULL. */

    /* Whether the member may be assigned partitions of this topic. If NULL, it may be assigned all
     * of its target. */
    bool (*is_subscribed)(const struct kl_coordinator_context *context,
                          const struct kl_modern_member *member, struct kl_uuid topic_id);
    /* Whether the member must wait for another to revoke something before it is assigned entry. If
     * NULL, members can hold the same partition. */
    bool (*is_unreleased)(const struct kl_modern_member *member,
                          const struct kl_assigned_partition *entry);
    /* Whether an assigned entry that is not in the member's target needs no revocation, because an
     * entry of the target will replace it. */
    bool (*is_replaced_in_place)(const struct kl_modern_member *member,
                                 const struct kl_assigned_partition *entry);
    /* Adds to next->assigned, in context->scratch, after each step of reconciliation. */
    void (*amend_step)(struct kl_coordinator_context *context,
                       const struct kl_modern_member *member, struct kl_current_assignment *next);
    /* Frees the type's own fields of a member that is about to be freed. */
    void (*fini_member)(struct kl_modern_member *member);
    /* Called after members have left or been fenced. It must call kl_modern_bump_after_removals,
     * unless it changes the group's type. */
    void (*after_removals)(struct kl_coordinator_context *context, struct kl_group *group);
};

/* The common state of a group; NULL if group is NULL or a classic group. */
static inline struct kl_modern_group *kl_modern_of(const struct kl_group *group)
{
    return group && kl_group_ops(group)->modern ? group->type_state : NULL;
}

static inline const struct kl_modern_ops *kl_modern_ops(const struct kl_group *group)
{
    return kl_group_ops(group)->modern;
}

/* These two return NULL if there is no such member, or if group is NULL or a classic group. */
struct kl_modern_member *kl_modern_find(const struct kl_group *group, struct kl_str member_id);
struct kl_modern_member *kl_modern_find_static(const struct kl_group *group,
                                               struct kl_str instance_id);

/* Looks up a request's member, by instance id if there is one. Returns UNKNOWN_MEMBER_ID if there
 * is no such member, and FENCED_INSTANCE_ID, with *member set, if the instance has another member
 * id. */
enum kl_wire_error kl_modern_validate_member(const struct kl_group *group, struct kl_str member_id,
                                             struct kl_str instance_id,
                                             struct kl_modern_member **member);

/* Lists the static members by instance id, and then the others by member id. A static member thus
 * keeps its position when it restarts with a new member id. */
struct kl_modern_members kl_modern_sorted_members(const struct kl_group *group,
                                                  struct kl_arena *arena);

/* Returns the group's config override for the setting, or the broker's value if there is none. */
int32_t kl_modern_setting(const struct kl_coordinator_context *context,
                          const struct kl_group *group, enum kl_group_setting setting);

/* The same for a config that is not a number. The result is valid during the event. */
struct kl_str kl_modern_setting_text(const struct kl_coordinator_context *context,
                                     const struct kl_group *group, enum kl_group_setting setting);

/* Adds a value to a hash. Unlike kl_hash, the result is the same in every process. */
uint64_t kl_modern_mix(uint64_t hash, int64_t value);

bool kl_modern_metadata_equal(const struct kl_modern_metadata *a,
                              const struct kl_modern_metadata *b);

/* Estimates a member's size in memory, which is also an upper bound on the size of its record. */
size_t kl_modern_metadata_size(const struct kl_modern_metadata *metadata);

struct kl_modern_metadata kl_modern_metadata_copy(struct kl_arena *arena,
                                                  const struct kl_modern_metadata *metadata);

struct kl_modern_member *kl_modern_find_or_create_member(struct kl_group *group,
                                                         struct kl_str member_id);

/* size_bytes is kl_modern_metadata_size plus the size of the type's own fields. */
void kl_modern_set_metadata(struct kl_modern_member *member,
                            const struct kl_modern_metadata *metadata, size_t size_bytes);
void kl_modern_set_target(struct kl_modern_member *member, struct kl_assignment_set target);
void kl_modern_set_current_assignment(struct kl_modern_member *member,
                                      const struct kl_current_assignment *current);
void kl_modern_remove(struct kl_modern_member *member);

/* Updates the group's memory charge after a type has changed its topics. */
void kl_modern_charge(struct kl_group *group);

/* For kl_group_ops.init: allocates the type's zeroed group struct as group->type_state. */
void kl_modern_init(struct kl_group *group, size_t size_bytes);

/* For kl_group_ops.fini: frees the members, and then the type's group struct. A type whose
 * fini_member uses its own part of that struct calls kl_modern_remove_all before it frees that. */
void kl_modern_remove_all(struct kl_group *group);
void kl_modern_fini(struct kl_group *group);
