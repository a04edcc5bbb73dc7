/* The controller's interface to the quorum, like Kafka's RaftClient. The controller proposes
 * batches of metadata records, and is told when they are committed and when it gains or loses
 * leadership. The quorum maintains the committed image and the snapshots, so an inactive controller
 * has nothing to do. Tests supply their own implementation, which injects delays and failures.
 * Threads: the control loop. A listener is never called from inside one of these functions. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "klamm/base/slice.h"
#include "klamm/base/uuid.h"

struct kl_image;
struct kl_voter_set;

/* The limit on one proposal: the sum of its values' sizes, plus KL_RAFT_CLIENT_RECORD_OVERHEAD for
 * each value. Kafka's brokers and controllers cannot read a metadata batch above 8 MiB. */
#define KL_RAFT_CLIENT_MAX_PROPOSAL_BYTES ((size_t)8 * 1024 * 1024 - 1024)
#define KL_RAFT_CLIENT_RECORD_OVERHEAD ((size_t)20)

struct kl_raft_client_listener {
    /* This node is now the active controller. committed, which is borrowed for the call, includes
     * every record of earlier epochs. The first record proposed will get next_offset. */
    void (*on_elected)(void *arg, int32_t epoch, const struct kl_image *committed,
                       int64_t next_offset);

    /* Every record below end_offset is committed. Only between on_elected and on_leadership_lost.
     */
    void (*on_committed)(void *arg, int64_t end_offset);

    /* This node has lost leadership. Proposals that on_committed has not covered may or may not be
     * committed, so the controller must fail their requests with NOT_CONTROLLER and discard all
     * state derived from them. */
    void (*on_leadership_lost)(void *arg);

    void *arg;

    /* The quorum has proposed records of its own, so the next record proposed will get next_offset.
     * Only between on_elected and on_leadership_lost. */
    void (*on_offsets_taken)(void *arg, int64_t next_offset);
};

struct kl_raft_client {
    /* Registers a copy of listener, or unregisters if it is NULL. If this node is already the
     * leader, on_elected is called later. */
    void (*listen)(struct kl_raft_client *raft_client,
                   const struct kl_raft_client_listener *listener);

    /* Copies count record values, at least one, into one batch that is committed atomically. Each
     * value is a framed metadata record and takes the next offset. Returns the offset after the
     * last record. Allowed only between on_elected and on_leadership_lost. A failure is reported by
     * on_leadership_lost. */
    int64_t (*propose)(struct kl_raft_client *raft_client, const struct kl_bytes *values,
                       size_t count);

    /* Whether a ControllerRegistration may be accepted. False if node_id is a voter and the process
     * at that voter's address has a different incarnation id. If this pointer is NULL, every
     * controller may register. */
    bool (*may_register)(struct kl_raft_client *raft_client, int32_t node_id,
                         struct kl_uuid incarnation_id);

    /* Fills in the current voters. If this pointer is NULL, they are the voters in the settings. */
    void (*get_voters)(struct kl_raft_client *raft_client, struct kl_voter_set *voters);
};
