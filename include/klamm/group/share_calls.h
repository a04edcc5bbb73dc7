/* Declares the group state machine's operations on share groups (KIP-932). They follow the rules in
 * calls.h.
 *
 * A share group's offsets are not in the group's shard but with the share coordinators. An
 * operation that affects them therefore only begins a state change. Once the operation is done, its
 * caller passes the change to kl_share_change_run, which calls the share coordinators and then ends
 * the change on the shard. A group has one change at a time, so that a slow deletion cannot remove
 * state that a later change has created.
 * Threads: the shard's loop, except where a function says otherwise. */
#pragma once

#include "klamm/group/calls.h"
#include "klamm/protocol/messages/share_group_describe.h"
#include "klamm/protocol/messages/share_group_heartbeat.h"
#include "klamm/share/state.h"

struct kl_group_coordinator;
struct kl_persister;

/* How long the share coordinators are retried for one change. */
#define KL_SHARE_CHANGE_TIMEOUT_MS 10000

enum kl_share_change_kind {
    KL_SHARE_CHANGE_NONE,
    KL_SHARE_CHANGE_INITIALIZE, /* Creates the state of newly subscribed partitions. */
    KL_SHARE_CHANGE_VERIFY,     /* Checks that the initialized partitions still have their state. */
    KL_SHARE_CHANGE_ALTER_OFFSETS,
    KL_SHARE_CHANGE_DELETE_OFFSETS,
    KL_SHARE_CHANGE_DELETE_GROUP,
};

struct kl_share_change {
    enum kl_share_change_kind kind;
    struct kl_str group_id;
    int64_t id; /* Tells the group's changes apart. */
    struct kl_share_requests requests;
};

struct kl_share_heartbeat_call {
    struct kl_coordinator_op op;
    struct kl_group_client client;
    const struct kl_share_group_heartbeat_request *request;
    struct kl_share_group_heartbeat_response response;
    struct kl_share_change change; /* May be set even if the response is an error. */
};
void kl_group_share_heartbeat(struct kl_coordinator_op *op, struct kl_coordinator_context *context);

/* ShareGroupDescribe for one group. The caller sets result->group_id. */
struct kl_share_describe_call {
    struct kl_coordinator_op op;
    struct kl_share_group_describe_response_group *result;
};
void kl_group_share_describe(struct kl_coordinator_op *op, struct kl_coordinator_context *context);

/* An operation on a share group's offsets. The caller sets change.group_id. */
struct kl_share_offsets_call {
    struct kl_coordinator_op op;
    struct kl_share_change change;
    enum kl_wire_error error; /* If set, no change has begun. */
    const char *message;
};

/* Sets change.requests to a ReadSummary of each initialized partition, and begins no change. */
void kl_group_share_list_partitions(struct kl_coordinator_op *op,
                                    struct kl_coordinator_context *context);

/* Begins to set start offsets, and creates the group if necessary. change.requests must have the
 * keys and start offsets of distinct partitions. */
void kl_group_share_alter_offsets(struct kl_coordinator_op *op,
                                  struct kl_coordinator_context *context);

/* Begins to delete the offsets of topics. change.requests must have one key for each of those
 * topics. It is replaced by the partitions of the topics for which the group has offsets. */
void kl_group_share_delete_offsets(struct kl_coordinator_op *op,
                                   struct kl_coordinator_context *context);

/* Ends a change whose requests have their outcomes. */
struct kl_share_end_call {
    struct kl_coordinator_op op;
    const struct kl_share_change *change;
    enum kl_wire_error error; /* Set if the change has not taken effect, and should be retried. */
};
void kl_group_share_end_change(struct kl_coordinator_op *op,
                               struct kl_coordinator_context *context);

/* Carries out a change, and ends it. Each request gets its outcome, with messages allocated in
 * arena. on_done runs once, on the calling loop and after this call has returned; its error is as
 * in kl_share_end_call. Retains change and arena until then. Threads: any processor loop. */
void kl_share_change_run(struct kl_group_coordinator *groups, struct kl_persister *persister,
                         const struct kl_share_change *change, struct kl_arena *arena,
                         void (*on_done)(void *arg, enum kl_wire_error error), void *arg);

/* Like kl_share_change_run, for a change whose outcome no client waits for. Copies change. */
void kl_share_change_run_detached(struct kl_group_coordinator *groups,
                                  struct kl_persister *persister,
                                  const struct kl_share_change *change);
