/* All committed metadata as one run of bytes, a QuorumState message. It is what libraft stores as
 * a snapshot, and what a joining voter starts from.
 * Threads: the control loop. */
#pragma once

#include "context.h"

/* Embedded in whoever wants it. */
struct kl_state_export_request {
    /* Runs exactly once, never inside kl_state_export, and takes over state, which is empty if
     * the ledger has stopped. */
    void (*on_exported)(struct kl_state_export_request *request, struct kl_buf *state);

    /* Private. */
    const struct kl_quorum_context *context;
    struct kl_capture_request capture_request;
    struct kl_capture capture;
    struct kl_job job;
    struct kl_buf state;
};

/* The state after all that the ledger has been given so far. The quorum must not be stopping. */
void kl_state_export(const struct kl_quorum_context *context,
                     struct kl_state_export_request *request);

/* Gives the ledger a state, which it passes over if it is further on, unless is_forced. False if
 * the bytes are not a state. */
KL_MUST_USE bool kl_state_import(struct kl_metadata_log *metadata_log, struct kl_bytes state,
                                 bool is_forced);
