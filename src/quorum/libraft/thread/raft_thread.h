/* Runs libraft on a thread of its own, the Raft thread. libraft syncs its term and vote with
 * blocking calls, which must not stall the control loop.
 * Threads: the control loop, except where a comment says otherwise. */
#pragma once

#include "context.h"
#include "klamm/base/latch.h"
#include "klamm/protocol/messages/quorum_message.h"
#include "libraft/raft_dir.h"

struct kl_raft_thread;

/* All callbacks run on the Raft thread, and their order matters: on_follower reports the end of
 * this node's leadership before on_committed delivers any batch of a later leader. The bytes are
 * borrowed. */
struct kl_raft_thread_events {
    void (*on_leader_ready)(void *arg, uint64_t leadership_id, int32_t epoch);
    void (*on_follower)(void *arg, int32_t leader_id, int32_t epoch);
    void (*on_committed)(void *arg, struct kl_bytes batch);
    void (*on_restored)(void *arg, struct kl_bytes state);
    /* libraft is taking a snapshot. Respond with kl_raft_thread_provide_state. */
    void (*on_state_needed)(void *arg);
    /* An earlier release needs a snapshot. Respond with kl_raft_thread_send_full_state. */
    void (*on_full_state_needed)(void *arg);
    /* Another controller reports that the quorum has gone on without this voter. */
    void (*on_removed)(void *arg, int32_t reported_by_id);
    void (*on_failed)(void *arg, const char *message);
    void (*on_closed)(void *arg); /* The last callback. */
    void *arg;
};

/* Starts libraft on loop. Retains context, path and membership. */
struct kl_raft_thread *kl_raft_thread_open(const struct kl_quorum_context *context,
                                           struct kl_loop *loop, const char *path,
                                           const struct kl_membership *membership,
                                           const struct kl_raft_thread_events *events);

/* Copies batch and proposes it. The batch is dropped if leadership_id is no longer current. */
void kl_raft_thread_propose(struct kl_raft_thread *thread, uint64_t leadership_id,
                            struct kl_bytes batch);

/* A decoded message from another voter. The first function returns NULL if the request is invalid.
 * The other two consume the delivery. */
struct kl_raft_delivery *kl_raft_delivery_new(const struct kl_quorum_message_request *request);
void kl_raft_delivery_free(struct kl_raft_delivery *delivery);
void kl_raft_thread_deliver(struct kl_raft_thread *thread, struct kl_raft_delivery *delivery);

/* active_leadership_id is the leadership in which this node is the active controller, or 0. Only
 * then does it know the latest VotersRecord, and may change libraft's configuration. While
 * reason_not_to_lead, a string literal, is not NULL, a leader tries to transfer leadership. */
void kl_raft_thread_set_controller_state(struct kl_raft_thread *thread,
                                         uint64_t active_leadership_id,
                                         const char *reason_not_to_lead);

/* These respond to on_state_needed and on_full_state_needed. Both copy state. The second sends
 * nothing if state is empty. */
void kl_raft_thread_provide_state(struct kl_raft_thread *thread, struct kl_bytes state);
void kl_raft_thread_send_full_state(struct kl_raft_thread *thread, struct kl_bytes state);

/* Opens done, which may be NULL, when the transfer has succeeded or failed. */
void kl_raft_thread_transfer_leadership(struct kl_raft_thread *thread, struct kl_latch *done);

/* Only kl_raft_thread_free may follow, and only after on_closed. */
void kl_raft_thread_close(struct kl_raft_thread *thread);
void kl_raft_thread_free(struct kl_raft_thread *thread);
