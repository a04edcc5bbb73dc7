/* The Raft thread's state, and the functions that its files offer one another.
 * Threads: the Raft thread, except for the atomic fields. */
#pragma once

#include <stdatomic.h>

#include "libraft/io.h"
#include "libraft/peers.h"
#include "libraft/thread/raft_thread.h"
#include "libraft/voter_recovery.h"

#define KL_HEARTBEATS_PER_ELECTION_TIMEOUT 5

enum kl_raft_instance_state {
    KL_RAFT_UNINITIALISED, /* raft_init has not succeeded. */
    KL_RAFT_INITIALISED,   /* raft_init has succeeded, so raft_close is needed. */
    KL_RAFT_RUNNING,       /* raft_start has succeeded too. */
    KL_RAFT_CLOSED,        /* Closing, or closed. */
};

struct kl_raft_thread {
    const struct kl_quorum_context *context;
    const char *path;
    const struct kl_membership *membership;
    struct kl_raft_thread_events events;
    struct kl_loop *loop;
    int64_t election_timeout_ms; /* As configured. */

    struct raft raft;
    struct raft_fsm fsm;
    struct kl_raft_io io;
    struct kl_peers peers;
    struct kl_voter_recovery recovery;
    struct kl_timer tick;
    enum kl_raft_instance_state state;

    /* Set by kl_raft_thread_set_controller_state. */
    _Atomic uint64_t active_leadership_id;
    _Atomic(const char *) reason_not_to_lead;

    /* state_machine.c: the role that was last reported through the events. */
    uint64_t leadership_id;
    bool accepts_proposals;
    raft_term notified_term;
    int32_t notified_leader_id;
    struct raft_barrier barrier;
    raft_term barrier_term; /* The term of the pending barrier, or 0 if none is pending. */

    /* messages.c: the most recent leader from which this voter, under its current raft id, received
     * AppendEntries. */
    raft_id leader_raft_id;
    raft_term leader_term;
    int64_t leader_heard_at_ms;

    /* messages.c: an InstallSnapshot that waits for on_full_state_needed's answer, or NULL. */
    struct kl_quorum_message_request *waiting_snapshot;
    struct kl_arena waiting_snapshot_arena;

    /* elections.c: until when libraft's election timeout is longer than the configured one. */
    int64_t extended_until_ms;

    /* membership.c */
    struct raft_change change;
    bool is_changing_membership;

    /* leadership_transfer.c */
    struct raft_transfer transfer;
    bool is_transfer_requested;
    struct kl_latch *transfer_done; /* May be NULL. */
    struct kl_timer transfer_timer;
    int64_t transfer_deadline_ms;
    int64_t next_unfit_transfer_ms; /* Slows the transfers down if no voter is fit to lead. */
};

static inline bool kl_raft_thread_is_leader(struct kl_raft_thread *thread)
{
    return thread->state == KL_RAFT_RUNNING && raft_state(&thread->raft) == RAFT_LEADER;
}

/* Bytes or a latch, posted to the Raft thread. */
struct kl_raft_task {
    struct kl_task task;
    struct kl_raft_thread *thread;
    struct raft_buffer buffer;
    uint64_t leadership_id;
    struct raft_apply request;
    struct kl_latch *done;
};

/* Posts a copy of work, which its run function must free. Threads: any. */
void kl_raft_thread_post(struct kl_raft_task work);

/* state_machine.c */

void kl_raft_thread_init_state_machine(struct kl_raft_thread *thread);
int32_t kl_raft_thread_epoch(struct kl_raft_thread *thread);

/* Stops accepting proposals, and calls on_follower if that changes anything. */
void kl_raft_thread_notify_follower(struct kl_raft_thread *thread, int32_t leader_id);

/* Reports a role change and, on a new leader, starts the barrier. Call it after anything that may
 * have changed libraft's state, but never from inside a libraft callback. */
void kl_raft_thread_update_role(struct kl_raft_thread *thread);

/* messages.c */

/* The send function of struct kl_raft_io. */
void kl_raft_thread_send(struct kl_raft_io *io, const struct raft_message *message);

/* Sends a message that carries only this voter's report to each voter that was sent nothing since
 * the last tick. These keep the reports current between followers, tell the leader about a new raft
 * id, and detect that the leader's process has exited. */
void kl_raft_thread_send_progress_reports(struct kl_raft_thread *thread);

/* elections.c */

/* The on_vote_synced function of struct kl_raft_io. */
void kl_raft_thread_on_vote_synced(struct kl_raft_io *io, int64_t duration_ms);
void kl_raft_thread_tick_elections(struct kl_raft_thread *thread);

/* leadership_transfer.c */

void kl_raft_thread_transfer_if_unfit(struct kl_raft_thread *thread);
void kl_raft_thread_end_transfer(struct kl_raft_thread *thread);

/* membership.c */

/* Gives libraft's configuration to the voter registry, and takes the list of peers from there. */
void kl_raft_thread_update_peers(struct kl_raft_thread *thread);

/* On the active controller, starts the next change that libraft's configuration needs. */
void kl_raft_thread_reconcile_membership(struct kl_raft_thread *thread);
