/* Stands between libraft 0.22 and its I/O, and keeps from it the inputs that it mishandles.
 * guards.c explains each. The other hazards are avoided elsewhere: libraft never runs with fewer
 * than two voters or removes its leader (roster.c), peers are found by id and never by the address
 * in a message (wire.c), and a directory is bootstrapped under another name (raft_dir.c).
 * Threads: libraft's. */
#pragma once

#include <raft.h>
#include <stdbool.h>

#include "klamm/base/status.h"
#include "libraft/raft_dir.h"

struct kl_workarounds {
    struct raft_io io;                /* What libraft is given. */
    bool has_dropped_damaged_segment; /* While it loaded. */

    /* Private. */
    const char *path;
    struct raft_io inner; /* The functions that io had. They are still called with io. */
    raft_io_tick_cb tick;
    raft_io_recv_cb receive;
    bool is_closing;
    struct kl_error failure;
    raft_io_snapshot_put_cb on_put; /* Set while a snapshot is being written. */
    struct raft_io_snapshot_put *outer_put;
    struct raft_io_snapshot_put put;
    raft_index loaded_index; /* Of the snapshot that snapshot_get gave last. */
    raft_term loaded_term;
    struct raft_request_vote vote_request; /* Our newest request for pre-votes. */
    raft_id unanswered[KL_MAX_VOTERS];     /* Who has yet to answer it; 0 for a free place. */
};

/* Wraps guarded->io, which is otherwise ready for raft_init. Retains path, its directory. */
void kl_workarounds_install(struct kl_workarounds *workarounds, const char *path);

/* Gives a message to libraft, which must have started. Consumes what the message points to. */
void kl_workarounds_receive(struct kl_workarounds *workarounds, struct raft_message *message);

/* Why libraft's files no longer match its memory, or NULL. From then on it hears and says nothing,
 * and the node must stop. */
const char *kl_workarounds_failure(struct kl_workarounds *workarounds);

/* Makes a follower or a candidate act as if its election timeout had just run out. */
void kl_workarounds_expire_election_timer(struct kl_workarounds *workarounds);

/* Frees what a received message points to. */
void kl_raft_message_fini(struct raft_message *message);

/* If not, the state machine must refuse to make one. libraft asks again at its next step. */
bool kl_workarounds_may_snapshot(const struct kl_workarounds *workarounds);
