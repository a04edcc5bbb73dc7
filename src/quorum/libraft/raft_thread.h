/* Runs libraft on its own thread and event loop. libraft syncs its term and vote with blocking
 * calls, which must not stall the control loop, and a busy controller must not delay heartbeats and
 * elections.
 *
 * A leadership id identifies one period in which this node accepts proposals. The period begins
 * when a Raft barrier shows that all earlier entries are applied. It ends as soon as the node loses
 * leadership, starts a transfer or fails to append a proposal. Proposals with an old id are
 * dropped, so a batch is never committed after an earlier batch of the same period was lost.
 *
 * Threads: any. Calls do not wait for the Raft thread, except where a comment says so. */
#pragma once

#include "context.h"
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
    void (*on_failed)(void *arg, const char *message);
    void *arg;
};

/* Starts the thread. Retains context, path and membership. */
struct kl_raft_thread *kl_raft_thread_open(const struct kl_quorum_context *context,
                                           const char *path, const struct kl_membership *membership,
                                           const struct kl_raft_thread_events *events);

/* Copies batch and proposes it. The batch is dropped if leadership_id is no longer current. */
void kl_raft_thread_propose(struct kl_raft_thread *thread, uint64_t leadership_id,
                            struct kl_bytes batch);

/* Delivers a message from another voter, and takes ownership of the memory that message points to.
 * request is the request that message was decoded from. */
void kl_raft_thread_receive(struct kl_raft_thread *thread, struct raft_message *message,
                            const struct kl_quorum_message_request *request);

/* Whether libraft's configuration had that raft id as a voter at the last tick. */
bool kl_raft_thread_is_voter(struct kl_raft_thread *thread, int64_t raft_id);

/* While stalled, that is, unable to write committed batches to its metadata log, a leader tries to
 * transfer leadership. */
void kl_raft_thread_set_stalled(struct kl_raft_thread *thread, bool is_stalled);

/* Responds to on_state_needed with the data for libraft's snapshot. Copies state. */
void kl_raft_thread_provide_state(struct kl_raft_thread *thread, struct kl_bytes state);

/* Both block until they are done. After closing, no callback runs, and proposals and messages are
 * dropped.
 * Threads: any that is neither an event loop nor a worker. */
void kl_raft_thread_transfer_leadership(struct kl_raft_thread *thread);
void kl_raft_thread_close(struct kl_raft_thread *thread);

/* The Raft thread must be closed, and no other thread may still use it. */
void kl_raft_thread_free(struct kl_raft_thread *thread);
