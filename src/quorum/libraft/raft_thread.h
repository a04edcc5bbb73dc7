/* Runs libraft, on a loop of its own: it syncs its term and vote in place, which the control loop
 * must not wait for, and its elections should not suffer from a busy controller.
 *
 * A reign is a stretch in which this node takes proposals. It begins once a barrier has shown that
 * everything earlier is applied, and ends at the first doubt, so no proposal can follow a lost one.
 *
 * Threads: any; each call only posts to the engine's loop, except where it says that it waits. */
#pragma once

#include "context.h"
#include "klamm/protocol/messages/quorum_message.h"
#include "libraft/raft_dir.h"

struct kl_raft_thread;

/* All run on the engine's loop, and their order matters: the end of a reign is told before any
 * batch of a later leader. The bytes are borrowed. */
struct kl_raft_thread_events {
    void (*on_leader_ready)(void *arg, uint64_t leadership_id, int32_t epoch);
    void (*on_follower)(void *arg, int32_t leader_id, int32_t epoch);
    void (*on_committed)(void *arg, struct kl_bytes batch);
    void (*on_restored)(void *arg, struct kl_bytes state);
    void (*on_state_needed)(void *arg); /* To be answered with kl_raft_thread_provide_state. */
    void (*on_failed)(void *arg, const char *message);
    void *arg;
};

/* Starts the thread. Retains quorum, path and membership. */
struct kl_raft_thread *kl_raft_thread_open(const struct kl_quorum_context *context,
                                           const char *path, const struct kl_membership *membership,
                                           const struct kl_raft_thread_events *events);

/* Copies batch, and drops it if the reign is over. */
void kl_raft_thread_propose(struct kl_raft_thread *thread, uint64_t leadership_id,
                            struct kl_bytes batch);

/* Consumes what message points to. request is what it was decoded from. */
void kl_raft_thread_receive(struct kl_raft_thread *thread, struct raft_message *message,
                            const struct kl_quorum_message_request *request);

/* Whether libraft's configuration had that raft id as a voter at the last tick. */
bool kl_raft_thread_is_voter(struct kl_raft_thread *thread, int64_t raft_id);

/* While this voter cannot store what is committed, it passes the lead on. */
void kl_raft_thread_set_stalled(struct kl_raft_thread *thread, bool is_stalled);

/* Copies state. */
void kl_raft_thread_provide_state(struct kl_raft_thread *thread, struct kl_bytes state);

/* Both wait. Threads: any that is neither a loop's nor a worker. No event follows closing, and
 * later calls do nothing. */
void kl_raft_thread_transfer_leadership(struct kl_raft_thread *thread);
void kl_raft_thread_close(struct kl_raft_thread *thread);

/* The engine is closed, and nobody calls it any more. */
void kl_raft_thread_free(struct kl_raft_thread *thread);
