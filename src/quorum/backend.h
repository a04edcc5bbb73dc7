/* How batches come to be committed: by one voter alone, or by several through libraft.
 * Threads: the control loop, except where a function says otherwise. */
#pragma once

#include <stdint.h>

#include "klamm/base/buf.h"
#include "klamm/base/status.h"
#include "klamm/base/uuid.h"
#include "klamm/quorum/serve.h"

/* How far another node has come, as the leader sees it. Each number is -1 while unknown. */
struct kl_replica_progress {
    int32_t node_id;
    struct kl_uuid directory_id;
    int64_t end_offset;
    int64_t heard_at_ms; /* Both by the wall clock. */
    int64_t caught_up_at_ms;
};

static inline struct kl_replica_progress kl_replica_progress_unknown(int32_t node_id)
{
    return (struct kl_replica_progress){ node_id, .end_offset = -1, .heard_at_ms = -1,
                                         .caught_up_at_ms = -1 };
}

/* A sole voter has only start, submit and free. */
struct kl_quorum_backend {
    void (*start)(struct kl_quorum_backend *backend);

    /* Consumes batch. Allowed between kl_quorum_become_leader and kl_quorum_become_follower.
     * Committed batches go to the ledger in order; if one is not committed, no later one of this
     * lead is. */
    void (*submit)(struct kl_quorum_backend *backend, struct kl_buf *batch);

    /* Says whether the ledger is stalled, so that another voter should lead. */
    void (*set_stalled)(struct kl_quorum_backend *backend, bool is_stalled);

    /* Fills in what is known of the other voter that progress names. Returns false if that node is
     * known to have no vote at present. */
    bool (*describe)(struct kl_quorum_backend *backend, struct kl_replica_progress *progress);

    /* As kl_quorum_greet and kl_quorum_receive. */
    void (*handle_greeting)(struct kl_quorum_backend *backend, kl_quorum_reply_fn *on_reply,
                            void *arg);
    enum kl_wire_error (*receive)(struct kl_quorum_backend *backend,
                                  const struct kl_quorum_message_request *request);

    /* Threads: any that is neither a loop's nor a worker. Both return when done. */
    void (*transfer_leadership)(struct kl_quorum_backend *backend);
    void (*stop)(struct kl_quorum_backend *backend);

    /* Threads: any, once stopped. */
    void (*free)(struct kl_quorum_backend *backend);
};

/* The ledger is open. Threads: any that may block. */
KL_MUST_USE enum kl_status kl_sole_voter_open(struct kl_quorum *quorum,
                                              struct kl_quorum_backend **backend,
                                              struct kl_error *error);
KL_MUST_USE enum kl_status kl_libraft_backend_open(struct kl_quorum *quorum,
                                                   struct kl_quorum_backend **backend,
                                                   struct kl_error *error);

/* What a back end tells the quorum. */

/* This node has won epoch, and the ledger has been given all that was committed before. */
void kl_quorum_become_leader(struct kl_quorum *quorum, int32_t epoch);

/* Another node leads, or none that we know of if leader_id is -1. */
void kl_quorum_become_follower(struct kl_quorum *quorum, int32_t leader_id, int32_t epoch);

/* A message has come from that voter. */
void kl_quorum_record_voter_contact(struct kl_quorum *quorum, int32_t node_id);

void kl_quorum_fail(struct kl_quorum *quorum, const char *message);
