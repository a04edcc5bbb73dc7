/* The I/O that libraft is given: its own for files, ours for messages, and the guards on top.
 * Threads: libraft's loop. */
#pragma once

#include "klamm/base/loop.h"
#include "klamm/base/vec.h"
#include "libraft/workarounds.h"

struct kl_raft_io {
    /* Set before kl_raft_io_open. */
    void (*send)(struct kl_raft_io *io, const struct raft_message *message);
    void (*before_truncation)(struct kl_raft_io *io); /* libraft is about to remove entries. */
    void (*on_state_needed)(void *arg);               /* libraft is taking a snapshot. */
    void *arg;

    struct kl_workarounds workarounds;

    /* Private. */
    struct raft_uv_transport transport;
    struct raft_io files; /* libraft's own functions. */
    bool is_closing;
    KL_VEC(struct raft_io_send *) sent; /* Yet to be told so. */
    struct kl_timer sent_timer;

    /* A snapshot of our own, which libraft hands over without its data. */
    struct raft_io_snapshot_put *put;
    raft_io_snapshot_put_cb on_put;
    struct raft_io_snapshot_put file_put;
    struct raft_snapshot snapshot;
    struct raft_buffer state; /* The base is NULL until it is given. */
    unsigned trailing;
};

KL_MUST_USE enum kl_status kl_raft_io_open(struct kl_raft_io *io, const char *path,
                                           struct kl_loop *loop, struct kl_error *error);

/* Answers on_state_needed. Consumes state. */
KL_MUST_USE enum kl_status kl_raft_io_provide_state(struct kl_raft_io *io, struct raft_buffer state,
                                                    struct kl_error *error);

/* After libraft has closed it. Harmless if it was never opened. Threads: any. */
void kl_raft_io_fini(struct kl_raft_io *io);
