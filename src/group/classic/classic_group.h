/* Defines the state of a group that uses the classic protocol, in which one member, the leader,
 * computes the assignment.
 *
 *     Empty -> PreparingRebalance -> CompletingRebalance -> Stable
 *                |   ^     ^                  |               |
 *       Empty <--+   |     +------------------+               |
 *                    +----------------------------------------+
 *
 * Only Stable and Empty are stored, as one GroupMetadata record for the whole group, and replaying
 * that record is what enters those states. A rebalance exists only in memory. If a failover loses
 * one, the members rejoin. */
#pragma once

#include "classic/protocols.h"
#include "group.h"
#include "klamm/base/map.h"
#include "klamm/protocol/messages/group_records.h"

struct kl_classic_member {
    struct kl_group *group;
    struct kl_list link;
    struct kl_str id;
    struct kl_str instance_id; /* Null unless the member is static (KIP-345). */
    struct kl_str client_id;
    struct kl_str client_host;
    int32_t rebalance_timeout_ms;
    int32_t session_timeout_ms;
    struct kl_protocols protocols; /* Never empty. */
    struct kl_bytes assignment;

    struct kl_join_call *join; /* The member's unanswered JoinGroup, or NULL. */
    struct kl_sync_call *sync; /* The member's unanswered SyncGroup, or NULL. */
    bool is_new;               /* The member has not been part of a generation yet. */
    bool is_sync_pending;      /* The member has not sent SyncGroup in this generation yet. */
    struct kl_coordinator_timer session_timer;
    size_t charged_bytes;
};

/* A member id that was returned with MEMBER_ID_REQUIRED and has not joined yet (KIP-394). */
struct kl_pending_member {
    struct kl_group *group;
    struct kl_list link;
    struct kl_str id;
    struct kl_coordinator_timer expiration_timer;
    size_t charged_bytes;
};

/* The first rebalance of an Empty group waits group.initial.rebalance.delay.ms for more members,
 * and waits again for as long as new members keep joining (KIP-134). */
enum kl_initial_delay {
    KL_INITIAL_DELAY_NONE,
    KL_INITIAL_DELAY_RUNNING, /* The join phase ends when the timer expires. */
    KL_INITIAL_DELAY_EXTEND,  /* A member has joined since the timer was set, so it is set again. */
};

struct kl_classic_group {
    struct kl_group *group;
    enum kl_group_state state;
    int64_t state_since_ms; /* Wall-clock time from the last record; -1 if unknown. */
    int32_t generation;
    struct kl_str protocol_type;
    struct kl_str protocol;           /* Null until a generation has members. */
    struct kl_classic_member *leader; /* NULL only if the group has no members. */

    struct kl_list members_by_age;         /* The members, oldest first. */
    struct kl_map members;                 /* By member id. */
    struct kl_map instances;               /* The static members, by instance id. */
    struct kl_name_counts protocol_counts; /* The number of members that support each protocol. */
    size_t awaiting_join_count;            /* The number of members with an unanswered JoinGroup. */
    size_t pending_sync_count;             /* The number of members with is_sync_pending set. */

    struct kl_list pending_by_age;
    struct kl_map pending_members;

    /* Times the current phase of a rebalance: the initial delay, the join phase or the sync
     * phase. */
    struct kl_coordinator_timer phase_timer;
    enum kl_initial_delay initial_delay;
    int64_t initial_delay_limit_ms; /* The initial delay is not extended past this time. */
    size_t charged_bytes;
};

/* The state of a group whose type must be classic. */
static inline struct kl_classic_group *kl_classic_of(const struct kl_group *group)
{
    KL_ASSERT(group->type == KL_GROUP_TYPE_CLASSIC);
    return group->type_state;
}

/* Iterates over the members, oldest first, declaring the variable member. The loop body may remove
 * the current member, but no other. */
#define KL_CLASSIC_EACH(member, classic)                                                 \
    for (struct kl_classic_member *member = kl_classic_next((classic), NULL),            \
                                  *member##_next = kl_classic_next((classic), (member)); \
         (member);                                                                       \
         (member) = member##_next, member##_next = kl_classic_next((classic), member##_next))

/* Returns the next member by age. Returns the oldest if member is NULL, and NULL after the
 * newest. */
struct kl_classic_member *kl_classic_next(const struct kl_classic_group *classic,
                                          const struct kl_classic_member *member);

/* The init and fini of kl_group_ops. */
void kl_classic_init(struct kl_group *group);
void kl_classic_fini(struct kl_group *group);

void kl_classic_set_protocol(struct kl_group *group, struct kl_str type, struct kl_str protocol);

/* These return NULL if there is no such member. */
struct kl_classic_member *kl_classic_find(const struct kl_group *group, struct kl_str member_id);
struct kl_classic_member *kl_classic_find_static(const struct kl_group *group,
                                                 struct kl_str instance_id);

/* Looks up a request's member, by instance id if there is one. Returns UNKNOWN_MEMBER_ID if there
 * is no such member, and FENCED_INSTANCE_ID, with *member set, if the instance has another member
 * id. */
enum kl_wire_error kl_classic_validate_member(const struct kl_group *group, struct kl_str member_id,
                                              struct kl_str instance_id,
                                              struct kl_classic_member **member);

/* The properties that a member sends in JoinGroup. */
struct kl_classic_member_metadata {
    struct kl_group_client client;
    int32_t rebalance_timeout_ms; /* If negative, the session timeout is used. */
    int32_t session_timeout_ms;
    struct kl_protocols protocols;
};

/* Adds a member. Call kl_classic_update on it before using it in any other way. */
struct kl_classic_member *kl_classic_add(struct kl_group *group, struct kl_str member_id,
                                         struct kl_str instance_id);
void kl_classic_update(struct kl_classic_member *member,
                       const struct kl_classic_member_metadata *metadata);
void kl_classic_set_member_id(struct kl_classic_member *member, struct kl_str member_id);
void kl_classic_remove(struct kl_classic_member *member);

/* Returns the member's metadata for the group's protocol, or empty bytes if the member does not
 * support that protocol. */
struct kl_bytes kl_classic_protocol_metadata(const struct kl_classic_member *member);

/* Selects the group's protocol. Each member votes for its first choice among the protocols that all
 * members support. */
struct kl_str kl_classic_select_protocol(const struct kl_group *group);

/* Adds a pending member, dropping the oldest at KL_GROUP_MAX_PENDING_IDS. The caller sets its
 * expiration timer. */
struct kl_pending_member *kl_classic_add_pending(struct kl_group *group, struct kl_str id);
struct kl_pending_member *kl_classic_find_pending(const struct kl_group *group, struct kl_str id);
void kl_classic_remove_pending(struct kl_pending_member *pending);

/* Builds a GroupMetadata value from the current state, in context->scratch, with the oldest member
 * first. */
struct kl_group_metadata_value kl_classic_to_record(struct kl_coordinator_context *context,
                                                    const struct kl_group *group);
KL_MUST_USE bool kl_classic_write(struct kl_coordinator_context *context,
                                  const struct kl_group *group,
                                  const struct kl_group_metadata_value *value);

/* Writes the GroupMetadata tombstone. Replaying it may free the group. */
void kl_classic_write_tombstone(struct kl_coordinator_context *context, struct kl_group *group);

/* Replays a GroupMetadata record or its tombstone. An existing member that is listed in the record
 * keeps the state that records omit: its session timer, its unanswered requests and its other
 * protocols. */
void kl_classic_replay(const struct kl_group_record *record);
