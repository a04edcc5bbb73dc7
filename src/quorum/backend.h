/* The interface between the quorum and the backend that commits its batches. sole_voter.c is the
 * backend for one voter, and libraft/ is the backend for three or more.
 * Threads: the control loop, except where a function says otherwise. */
#pragma once

#include <stdint.h>

#include "context.h"
#include "klamm/base/buf.h"
#include "klamm/base/status.h"
#include "klamm/quorum/serve.h"
#include "replica_progress.h"

/* The sole-voter backend sets only start, submit and free. */
struct kl_quorum_backend {
    void (*start)(struct kl_quorum_backend *backend);

    /* Proposes batch, and consumes it. Allowed only between kl_quorum_become_leader and
     * kl_quorum_become_follower. The backend appends committed batches to the metadata log in
     * order. If a batch is not committed, no later batch of the same leadership is. */
    void (*submit)(struct kl_quorum_backend *backend, struct kl_buf *batch);

    /* Reports whether writes to the metadata log are stalled. A stalled leader should transfer
     * leadership to another voter. */
    void (*set_stalled)(struct kl_quorum_backend *backend, bool is_stalled);

    /* Fills in the progress of the other voter that progress->node_id names. Returns false if that
     * node is known to have no vote at present. */
    bool (*describe)(struct kl_quorum_backend *backend, struct kl_replica_progress *progress);

    /* Handle a QuorumGreeting request and a QuorumMessage request from another voter. */
    void (*handle_greeting)(struct kl_quorum_backend *backend, kl_quorum_reply_fn *on_reply,
                            void *arg);
    enum kl_wire_error (*receive)(struct kl_quorum_backend *backend,
                                  const struct kl_quorum_message_request *request);

    /* Both block until they are done. Threads: any that is neither an event loop nor a worker. */
    void (*transfer_leadership)(struct kl_quorum_backend *backend);
    void (*stop)(struct kl_quorum_backend *backend);

    /* Threads: any, once stopped. */
    void (*free)(struct kl_quorum_backend *backend);
};

/* Both retain context, whose metadata log must be open. Threads: any that may block. */
KL_MUST_USE enum kl_status kl_sole_voter_open(const struct kl_quorum_context *context,
                                              struct kl_quorum_backend **backend,
                                              struct kl_error *error);
KL_MUST_USE enum kl_status kl_libraft_backend_open(const struct kl_quorum_context *context,
                                                   struct kl_quorum_backend **backend,
                                                   struct kl_error *error);

/* A backend calls the functions below to report events to the quorum. */

/* This node has won the election for epoch. The backend has already queued every batch that was
 * committed in earlier epochs to the metadata log. */
void kl_quorum_become_leader(struct kl_quorum *quorum, int32_t epoch);

/* leader_id is the leader in epoch, or is -1 if no leader is known. */
void kl_quorum_become_follower(struct kl_quorum *quorum, int32_t leader_id, int32_t epoch);

/* A message has arrived from that voter. */
void kl_quorum_record_voter_contact(struct kl_quorum *quorum, int32_t node_id);

/* Reports a fatal error: this voter resigns, and the node stops with message. */
void kl_quorum_fail(struct kl_quorum *quorum, const char *message);
