/* The interface between the quorum and the backend that commits its batches. sole_voter.c is the
 * backend for one voter, and libraft/ is the backend for several.
 * Threads: the control loop, except where a function says otherwise. */
#pragma once

#include <stdint.h>

#include "context.h"
#include "klamm/base/buf.h"
#include "klamm/base/latch.h"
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

    /* The metadata log has advanced or stalled, or this node has become the active controller. */
    void (*poll)(struct kl_quorum_backend *backend);

    /* Fills in the progress of the other voter that progress->node_id names. Returns false if that
     * node is known to have no vote at present. */
    bool (*describe)(struct kl_quorum_backend *backend, struct kl_replica_progress *progress);

    /* Whether that voter's last message had a lower protocol level than this release's. */
    bool (*is_outdated)(struct kl_quorum_backend *backend, int32_t node_id);

    /* Handle a QuorumGreeting request and a QuorumMessage request from another controller. Both
     * complete a response that the quorum has begun. */
    void (*handle_greeting)(struct kl_quorum_backend *backend,
                            const struct kl_quorum_greeting_request *request,
                            struct kl_quorum_greeting_response *response,
                            kl_quorum_reply_fn *on_reply, void *arg);
    void (*receive)(struct kl_quorum_backend *backend,
                    const struct kl_quorum_message_request *request,
                    struct kl_quorum_message_response *response);

    /* If this node leads, starts to transfer leadership. Opens done, which may be NULL, when the
     * transfer has succeeded or failed. */
    void (*transfer_leadership)(struct kl_quorum_backend *backend, struct kl_latch *done);

    /* Stops libraft, deletes its directory, and calls kl_quorum_become_sole_voter. */
    void (*leave_as_last_voter)(struct kl_quorum_backend *backend);

    /* Starts to stop. The backend has stopped when the work that it has begun has ended. */
    void (*stop)(struct kl_quorum_backend *backend);

    /* Threads: any, once stopped. */
    void (*free)(struct kl_quorum_backend *backend);
};

/* Both retain context, whose metadata log must be open. The second returns NULL, and sets error, in
 * a build without libraft. Threads: any. */
struct kl_quorum_backend *kl_sole_voter_new(const struct kl_quorum_context *context);
struct kl_quorum_backend *kl_libraft_backend_new(const struct kl_quorum_context *context,
                                                 struct kl_error *error);

/* Checks that this node may start as the sole voter, and gives a new cluster its id.
 * Threads: any that may block. */
KL_MUST_USE enum kl_status kl_sole_voter_prepare(const struct kl_quorum_context *context,
                                                 struct kl_error *error);

/* A backend calls the functions below to report events to the quorum. */

/* This node has won the election for epoch. The backend has already queued every batch that was
 * committed in earlier epochs to the metadata log. */
void kl_quorum_become_leader(struct kl_quorum *quorum, int32_t epoch);

/* leader_id is the leader in epoch, or is -1 if no leader is known. */
void kl_quorum_become_follower(struct kl_quorum *quorum, int32_t leader_id, int32_t epoch);

/* This node has left a libraft quorum as its last voter. */
void kl_quorum_become_sole_voter(struct kl_quorum *quorum);

/* A message has arrived from that voter. */
void kl_quorum_record_voter_contact(struct kl_quorum *quorum, int32_t node_id);

/* Reports a fatal error: this voter resigns, and the node stops with message. */
void kl_quorum_fail(struct kl_quorum *quorum, const char *message);
