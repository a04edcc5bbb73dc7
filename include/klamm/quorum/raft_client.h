/* All that the controller knows of the quorum: it proposes batches of metadata records, and
 * hears when they are committed and when it may lead. The quorum keeps the committed image and
 * its snapshots, so a controller that does not lead has nothing to do. Tests supply a journal of
 * their own that delays and fails.
 * Threads: the control loop. No event is delivered inside a call. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "klamm/base/slice.h"
#include "klamm/base/uuid.h"

struct kl_image;

/* Bounds the values of one proposal, counting KL_RAFT_CLIENT_RECORD_OVERHEAD more for each. Kafka's
 * brokers and controllers read no metadata batch above 8 MiB. */
#define KL_RAFT_CLIENT_MAX_PROPOSAL_BYTES ((size_t)8 * 1024 * 1024 - 1024)
#define KL_RAFT_CLIENT_RECORD_OVERHEAD ((size_t)20)

struct kl_raft_client_listener {
    /* This node is now the active controller. committed, borrowed for the call, holds every
     * record of earlier epochs, and the first record proposed will get next_offset. */
    void (*on_elected)(void *arg, int32_t epoch, const struct kl_image *committed,
                       int64_t next_offset);

    /* Every record below end_offset is committed. Only between on_elected and on_deposed. */
    void (*on_committed)(void *arg, int64_t end_offset);

    /* The epoch is over. Proposals not yet reported may or may not be committed: answer their
     * requests with NOT_CONTROLLER and forget all that was built on them. */
    void (*on_deposed)(void *arg);

    void *arg;
};

struct kl_raft_client {
    /* Copies listener; NULL ends the events. If this node leads already, on_elected follows. */
    void (*listen)(struct kl_raft_client *raft_client,
                   const struct kl_raft_client_listener *listener);

    /* Copies count record values, at least one, into one batch that commits whole or not at
     * all. Each value is a framed metadata record and takes the next offset. Returns the offset
     * after the last. Allowed only between on_elected and on_deposed; a failure is reported as
     * on_deposed. */
    int64_t (*propose)(struct kl_raft_client *raft_client, const struct kl_bytes *values,
                       size_t count);

    /* False if node_id is a voter, and the process at its address has another incarnation id. NULL
     * allows every controller to register. */
    bool (*may_register)(struct kl_raft_client *raft_client, int32_t node_id,
                         struct kl_uuid incarnation_id);
};
