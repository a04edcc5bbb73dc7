/* Declares the types of group, and the table of operations that each type implements.
 *
 * Code outside a type's folder reaches the type only through its table. To add a type, write a
 * folder with its state, its records and its table, add a value to enum kl_group_type, and list
 * the table in group_type.c. Requests that only one type serves, such as ConsumerGroupHeartbeat,
 * are declared in klamm/group/calls.h and implemented in that type's folder. */
#pragma once

#include "klamm/group/calls.h"
#include "klamm/group/shard.h"
#include "records.h"

struct kl_group;
struct kl_modern_ops;
struct kl_subscriptions;

enum kl_group_type {
    KL_GROUP_TYPE_CLASSIC,
    KL_GROUP_TYPE_CONSUMER,
    KL_GROUP_TYPE_SHARE,
    KL_GROUP_TYPE_STREAMS,
    KL_GROUP_TYPE_COUNT,
};

/* Every field is required, except where its comment says otherwise. */
struct kl_group_ops {
    enum kl_group_type type;
    const char *name;                   /* The type's name in ListGroups and in metrics. */
    const struct kl_modern_ops *modern; /* See modern/modern_group.h. NULL for classic groups. */

    /* The type's records in __consumer_offsets, indexed by the record type in their keys. Entries
     * for the records of other group types are zeroed. */
    const struct kl_group_record_type *record_types;
    size_t record_type_count;

    /* Sets group->type_state to the state of a group with no members. */
    void (*init)(struct kl_group *group);
    /* Frees group->type_state. Writes no records and answers no waiting requests. */
    void (*fini)(struct kl_group *group);
    /* Restarts the members' timers when the shard is activated (see kl_state_machine). */
    void (*activate)(struct kl_coordinator_context *context, struct kl_group *group);
    /* Writes a tombstone for each of the group's records except its offsets. Replaying the
     * tombstones frees the group if it has no offsets. */
    void (*write_tombstones)(struct kl_coordinator_context *context, struct kl_group *group);

    /* May visit every member. To test for the Empty state, is_empty is cheaper. */
    enum kl_group_state (*state)(const struct kl_group *group);
    bool (*is_empty)(const struct kl_group *group);
    size_t (*member_count)(const struct kl_group *group);
    /* The protocol type that ListGroups reports. The string is borrowed from the group. */
    struct kl_str (*protocol_type)(const struct kl_group *group);
    /* Fills in the zeroed subscriptions with the topics that the members subscribe to. */
    void (*list_subscriptions)(const struct kl_group *group,
                               struct kl_subscriptions *subscriptions);

    /* Each returns the error that rejects the whole request, or KL_WIRE_NONE. */
    enum kl_wire_error (*validate_offset_commit)(struct kl_coordinator_context *context,
                                                 struct kl_group *group,
                                                 const struct kl_commit_call *call);
    enum kl_wire_error (*validate_offset_fetch)(const struct kl_group *group,
                                                const struct kl_offset_fetch_call *call);
    enum kl_wire_error (*validate_offset_delete)(const struct kl_group *group);

    /* False while expiration must keep the group and its offsets, as when its subscriptions are
     * changing. */
    bool (*can_expire_offsets)(const struct kl_group *group);
    /* For an empty group, the wall-clock time at which it became empty; at most 0 if unknown. */
    int64_t (*empty_since_ms)(const struct kl_group *group);
    /* Whether clients have been given member ids and have not yet joined with them (KIP-394). */
    bool (*has_pending_members)(const struct kl_group *group);

    /* Handles JoinGroup, and answers the call now or when the rebalance's join phase ends. */
    void (*join)(struct kl_coordinator_context *context, struct kl_group *group,
                 struct kl_join_call *call);
    /* Handles SyncGroup. If it returns an error, the caller answers the call with that error.
     * Otherwise the group answers the call, now or later. */
    enum kl_wire_error (*sync)(struct kl_coordinator_context *context, struct kl_group *group,
                               struct kl_sync_call *call);
    /* Handles Heartbeat, and returns the error code for the response. */
    enum kl_wire_error (*heartbeat)(struct kl_coordinator_context *context, struct kl_group *group,
                                    const struct kl_heartbeat_request *request);
    /* Handles LeaveGroup, and sets each listed member's error code. The caller answers the call. */
    void (*leave)(struct kl_coordinator_context *context, struct kl_group *group,
                  struct kl_leave_call *call);

    /* Called after topics have been deleted. May be NULL. */
    void (*on_topics_deleted)(struct kl_coordinator_context *context, struct kl_group *group);
    /* Handles DeleteGroups for a type that has state outside the shard, and fills in the call's
     * results. If NULL, an empty group is deleted at once. */
    void (*begin_deletion)(struct kl_coordinator_context *context, struct kl_group *group,
                           struct kl_delete_call *call);
};

extern const struct kl_group_ops kl_classic_group_ops;
extern const struct kl_group_ops kl_consumer_group_ops;
extern const struct kl_group_ops kl_share_group_ops;
extern const struct kl_group_ops kl_streams_group_ops;

/* The table of operations for each enum kl_group_type. */
extern const struct kl_group_ops *const kl_group_types[KL_GROUP_TYPE_COUNT];
