/* The connections to the other voters, and what was last heard from each.
 * Threads: libraft's loop. */
#pragma once

#include "context.h"
#include "klamm/protocol/messages/quorum_message.h"
#include "libraft/raft_dir.h"

struct kl_peer_voter {
    int32_t node_id;
    int64_t raft_id; /* That it speaks under; 0 while it is known to be down. */
    int64_t heard_at_ms;
    bool was_sent_to; /* Set by each send, and cleared by the owner. */

    /* Private. */
    struct kl_peers *peers;
    struct kl_client *client;
    int64_t paused_until_ms;
    int64_t next_warning_ms;

    /* Requests complete in order. The response to request number verify_from, or to a later one,
     * shows whether unverified_id is the process at this voter's address. */
    uint64_t sent_count;
    uint64_t completed_count;
    bool is_verifying;
    uint64_t verify_from;
    struct kl_uuid unverified_id;
};

struct kl_peers {
    struct kl_peer_voter items[KL_MAX_VOTERS];
    size_t count;
    int64_t liveness_timeout_ms; /* After which a peer counts as gone. */

    /* A voter that has found another process at this node's address, or -1. */
    int32_t duplicate_reported_by;

    /* Private. */
    const struct kl_quorum_context *context;
    const struct kl_membership *membership;
    struct kl_loop *loop;
    int64_t timeout_ms;
};

void kl_peers_open(struct kl_peers *peers, const struct kl_quorum_context *context,
                   const struct kl_membership *membership, struct kl_loop *loop,
                   int64_t liveness_timeout_ms);

/* peers must last until the loop next sleeps. */
void kl_peers_close(struct kl_peers *peers);

/* Signs request and sends it to that node. It is dropped if the node is down or far behind:
 * libraft repeats what matters. */
void kl_peers_send(struct kl_peers *peers, int32_t node_id,
                   struct kl_quorum_message_request *request);

/* A message has come from a process that is not known to be at that node's address. The next
 * request to the node settles it. Returns false if such a check is already under way. */
bool kl_peers_verify(struct kl_peers *peers, int32_t node_id, struct kl_uuid incarnation_id);

/* A node is taken to have a new raft id only once its old one has fallen silent. */
void kl_peers_record_contact(struct kl_peers *peers, int64_t raft_id);

/* Whether a peer has spoken under that id lately. */
bool kl_peers_is_alive(struct kl_peers *peers, int64_t raft_id);

/* Whether a connection to that node was lost or refused, and it has not spoken since. */
bool kl_peers_is_down(struct kl_peers *peers, int32_t node_id);
