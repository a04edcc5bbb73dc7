/* Encodes and decodes QuorumState, the data of libraft's snapshots. It has two forms. A position
 * stands for the metadata log up to that point, which the voter has synced. A full state holds all
 * committed metadata; only earlier releases store it, and only they are sent it.
 * Threads: the control loop; any for the functions on positions. */
#pragma once

#include "context.h"

void kl_state_encode_position(struct kl_buf *out, struct kl_position end);

/* Whether state is a position. If so, *end_offset is set. */
bool kl_state_is_position(struct kl_bytes state, int64_t *end_offset);

/* Encodes the position at which a state of either form ends. Returns false if it cannot be decoded,
 * or ends inside a metadata transaction. */
bool kl_state_reduce_to_position(struct kl_bytes state, struct kl_buf *out);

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

/* Exports the full state that results from everything queued in the metadata log so far. The quorum
 * must not be stopping. */
void kl_state_export(const struct kl_quorum_context *context,
                     struct kl_state_export_request *request);

/* Imports a full state into the metadata log. The state's snapshot is installed only if it is ahead
 * of the log or is_forced is set. The batches after the snapshot are then appended. Returns false
 * if the bytes cannot be decoded. */
KL_MUST_USE bool kl_state_import(struct kl_metadata_log *metadata_log, struct kl_bytes state,
                                 bool is_forced);
