/* Exports and imports all committed metadata as one encoded QuorumState message. libraft stores
 * that message as its snapshot, and a joining voter receives it during bootstrap.
 * Threads: the control loop. */
#pragma once

#include "context.h"

/* The caller embeds this in a struct of its own. */
struct kl_state_export_request {
    /* Runs exactly once, never inside kl_state_export, and takes ownership of state. state is empty
     * if the metadata log has stopped. */
    void (*on_exported)(struct kl_state_export_request *request, struct kl_buf *state);

    /* Private. */
    const struct kl_quorum_context *context;
    struct kl_capture_request capture_request;
    struct kl_capture capture;
    struct kl_job job;
    struct kl_buf state;
};

/* Exports the state that results from everything queued in the metadata log so far. The quorum must
 * not be stopping. */
void kl_state_export(const struct kl_quorum_context *context,
                     struct kl_state_export_request *request);

/* Imports a state into the metadata log. The state's snapshot is installed only if it is ahead of
 * the log or is_forced is set. The batches after the snapshot are then appended. Returns false if
 * the bytes cannot be decoded. */
KL_MUST_USE bool kl_state_import(struct kl_metadata_log *metadata_log, struct kl_bytes state,
                                 bool is_forced);
