/* Works around bugs in libraft 0.22 by wrapping its raft_io and filtering the inputs that it
 * mishandles. workarounds.c describes each bug. Other libraft hazards are avoided elsewhere: the
 * configuration never has fewer than two voters and never loses its leader (membership_change.c),
 * peers are looked up by id and never by the address in a message (message_codec.c), and a new
 * directory is built under a temporary name (raft_dir.c).
 * Threads: the Raft thread. */
#pragma once

#include <raft.h>
#include <stdbool.h>

#include "klamm/base/status.h"
#include "libraft/raft_dir.h"

struct kl_workarounds {
    struct raft_io io;                /* The wrapped raft_io, to pass to raft_init. */
    bool has_dropped_damaged_segment; /* Set while libraft loads its files. */

    /* Private. */
    const char *path;
    /* The original functions of io. They are still called with io as their argument. */
    struct raft_io inner;
    raft_io_tick_cb tick;
    raft_io_recv_cb receive;
    bool is_closing;
    struct kl_error failure;
    raft_io_snapshot_put_cb on_put; /* Set while a snapshot is being written. */
    struct raft_io_snapshot_put *outer_put;
    struct raft_io_snapshot_put put;
    raft_index loaded_index; /* Of the snapshot that snapshot_get last returned. */
    raft_term loaded_term;
    struct raft_request_vote vote_request; /* This voter's latest vote or pre-vote request. */
    /* The voters that have not answered it; 0 for a free slot. */
    raft_id unanswered[KL_MAX_VOTERS];
};

/* Wraps the functions of workarounds->io, which must otherwise be ready for raft_init. Retains
 * path, which is libraft's directory. */
void kl_workarounds_install(struct kl_workarounds *workarounds, const char *path);

/* Passes a received message to libraft, which must have started. Takes ownership of the memory that
 * message points to. */
void kl_workarounds_receive(struct kl_workarounds *workarounds, struct raft_message *message);

/* The error message if libraft has failed to store its state, or NULL. After such a failure
 * libraft's memory is ahead of its files, so no message is sent or received, and the node must
 * stop. */
const char *kl_workarounds_failure(struct kl_workarounds *workarounds);

/* Makes a follower or a candidate act as if its election timeout had just run out. */
void kl_workarounds_expire_election_timer(struct kl_workarounds *workarounds);

/* Frees what a received message points to. */
void kl_raft_message_fini(struct raft_message *message);

/* Frees what raft_io's load returned. snapshot may be NULL. */
void kl_raft_loaded_free(struct raft_snapshot *snapshot, struct raft_entry *entries, size_t count);

/* Whether a snapshot may be taken now. If not, the state machine must return RAFT_BUSY, and libraft
 * tries again at its next step. */
bool kl_workarounds_may_snapshot(const struct kl_workarounds *workarounds);
