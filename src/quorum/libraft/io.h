/* The raft_io that Klamm gives libraft. It uses libraft's own file I/O, sends messages through
 * Klamm's connections, and is wrapped by the workarounds.
 * Threads: the Raft thread. */
#pragma once

#include "klamm/base/loop.h"
#include "klamm/base/vec.h"
#include "libraft/workarounds.h"

struct kl_raft_io {
    /* Set before kl_raft_io_open. */
    void (*send)(struct kl_raft_io *io, const struct raft_message *message);
    void (*before_truncation)(struct kl_raft_io *io); /* libraft is about to remove entries. */
    void (*on_state_needed)(void *arg);               /* libraft is taking a snapshot. */
    void (*on_vote_synced)(struct kl_raft_io *io, int64_t duration_ms); /* Or the term. */
    void *arg;

    struct kl_workarounds workarounds;

    /* Private. */
    struct raft_uv_transport transport;
    struct raft_io files; /* libraft's own file I/O functions. */
    bool is_closing;
    KL_VEC(struct raft_io_send *) sent; /* Sends whose completion callbacks have not yet run. */
    struct kl_timer sent_timer;

    /* A local snapshot that libraft has asked to store, while its data is being exported and
     * written. */
    struct raft_io_snapshot_put *put;
    raft_io_snapshot_put_cb on_put;
    struct raft_io_snapshot_put file_put;
    struct raft_snapshot snapshot;
    struct raft_buffer state; /* base is NULL until kl_raft_io_provide_state. */
    unsigned trailing;
};

KL_MUST_USE enum kl_status kl_raft_io_open(struct kl_raft_io *io, const char *path,
                                           struct kl_loop *loop, struct kl_error *error);

/* Stores the snapshot for which on_state_needed was called. Consumes state. */
KL_MUST_USE enum kl_status kl_raft_io_provide_state(struct kl_raft_io *io, struct raft_buffer state,
                                                    struct kl_error *error);

/* Call it after libraft has closed the I/O. It is also safe if kl_raft_io_open was never called.
 * Threads: any. */
void kl_raft_io_fini(struct kl_raft_io *io);
