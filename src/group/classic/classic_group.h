/* The membership of a group under the classic protocol, in which the members agree on a leader
 * and the leader assigns the work:
 *
 *     Empty -> PreparingRebalance -> CompletingRebalance -> Stable
 *                |   ^     ^                  |               |
 *       Empty <--+   |     +------------------+               |
 *                    +----------------------------------------+
 *
 * Only Stable and Empty are stored, each as one record of the whole group, and only replaying
 * that record enters them. A rebalance lives in memory: the members repeat one that was lost. */
#pragma once

#include "classic/protocols.h"
#include "group.h"
#include "klamm/base/map.h"
#include "klamm/protocol/messages/group_records.h"

struct kl_classic_member {
    struct kl_group *group;
    struct kl_list link;
    struct kl_str id;
    struct kl_str instance_id; /* Null unless it is static. */
    struct kl_str client_id;
    struct kl_str client_host;
    int32_t rebalance_timeout_ms;
    int32_t session_timeout_ms;
    struct kl_protocols protocols; /* At least one. */
    struct kl_bytes assignment;

    struct kl_join_call *join; /* Waiting for the other members. */
    struct kl_sync_call *sync; /* Waiting for the leader. */
    bool is_new;               /* It has not yet been part of a generation. */
    bool is_sync_pending;      /* In this generation. */
    struct kl_coordinator_timer session_timer;
    size_t charged_bytes;
};

/* An id that was given to a client to join with (KIP-394). */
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
    int64_t state_since_ms; /* By the wall clock, as last stored; -1 if unknown. */
    int32_t generation;
    struct kl_str protocol_type;
    struct kl_str protocol;           /* Null until a generation has members. */
    struct kl_classic_member *leader; /* NULL only without members. */

    struct kl_list members_by_age;         /* The members, oldest first. */
    struct kl_map members;                 /* By id. */
    struct kl_map instances;               /* The static ones, by instance id. */
    struct kl_name_counts protocol_counts; /* How many offer each protocol. */
    size_t awaiting_join_count;            /* Members with a waiting join. */
    size_t pending_sync_count;             /* Members that owe a sync. */

    struct kl_list pending_by_age;
    struct kl_map pending_members;

    /* Ends the wait for joins, or for syncs. */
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

/* Declares member. The body may remove that member, but no other. */
#define KL_CLASSIC_EACH(member, classic)                                                 \
    for (struct kl_classic_member *member = kl_classic_next((classic), NULL),            \
                                  *member##_next = kl_classic_next((classic), (member)); \
         (member);                                                                       \
         (member) = member##_next, member##_next = kl_classic_next((classic), member##_next))

/* The member after the given one, the oldest after NULL, and NULL after the youngest. */
struct kl_classic_member *kl_classic_next(const struct kl_classic_group *classic,
                                          const struct kl_classic_member *member);

/* The init and fini of kl_group_ops. */
void kl_classic_init(struct kl_group *group);
void kl_classic_fini(struct kl_group *group);

void kl_classic_set_protocol(struct kl_group *group, struct kl_str type, struct kl_str protocol);

/* NULL if there is none. */
struct kl_classic_member *kl_classic_find(const struct kl_group *group, struct kl_str member_id);
struct kl_classic_member *kl_classic_find_static(const struct kl_group *group,
                                                 struct kl_str instance_id);

/* Finds the member that a request speaks for, or says why there is none. */
enum kl_wire_error kl_classic_validate_member(const struct kl_group *group, struct kl_str member_id,
                                              struct kl_str instance_id,
                                              struct kl_classic_member **member);

/* What a member says about itself. */
struct kl_classic_member_metadata {
    struct kl_group_client client;
    int32_t rebalance_timeout_ms; /* Negative for the session timeout. */
    int32_t session_timeout_ms;
    struct kl_protocols protocols;
};

/* A new member needs kl_classic_update before anything else. */
struct kl_classic_member *kl_classic_add(struct kl_group *group, struct kl_str member_id,
                                         struct kl_str instance_id);
void kl_classic_update(struct kl_classic_member *member,
                       const struct kl_classic_member_metadata *metadata);
void kl_classic_set_member_id(struct kl_classic_member *member, struct kl_str member_id);
void kl_classic_remove(struct kl_classic_member *member);

/* What the member said for the group's protocol. Empty if it does not offer that. */
struct kl_bytes kl_classic_protocol_metadata(const struct kl_classic_member *member);

/* The protocol that most members like best, of those that all of them offer. */
struct kl_str kl_classic_select_protocol(const struct kl_group *group);

/* The oldest gives way if there are too many. The caller sets the alarm. */
struct kl_pending_member *kl_classic_add_pending(struct kl_group *group, struct kl_str id);
struct kl_pending_member *kl_classic_find_pending(const struct kl_group *group, struct kl_str id);
void kl_classic_remove_pending(struct kl_pending_member *pending);

/* The group's record as things stand, in the turn's scratch, with its members oldest first. */
struct kl_group_metadata_value kl_classic_to_record(struct kl_coordinator_context *context,
                                                    const struct kl_group *group);
KL_MUST_USE bool kl_classic_write(struct kl_coordinator_context *context,
                                  const struct kl_group *group,
                                  const struct kl_group_metadata_value *value);

/* May free the group. */
void kl_classic_write_tombstone(struct kl_coordinator_context *context, struct kl_group *group);

/* Members that the record confirms keep what it does not hold: their sessions, their waiting
 * calls and their other protocols. value is NULL for a tombstone. */
void kl_classic_replay(const struct kl_group_record *record);
