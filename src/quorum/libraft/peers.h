/* Manages the connections to the other voters, and tracks whether each voter is alive.
 * Threads: the Raft thread. */
#pragma once

#include "context.h"
#include "klamm/protocol/messages/quorum_message.h"
#include "libraft/raft_dir.h"

struct kl_peer_voter {
    int32_t node_id;
    int64_t raft_id; /* From its messages; 0 while the voter is known to be down. */
    int64_t heard_at_ms;
    bool was_sent_to; /* Set by each send, and cleared by each tick. */

    struct kl_client *client; /* NULL for a free slot. */

    /* Private. */
    struct kl_peers *peers;
    struct kl_voter_address address;
    bool has_failed; /* Since the last update. */
    unsigned failure_count;
    int8_t protocol_level;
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
    struct kl_peer_voter items[KL_MAX_PEERS];
    int64_t liveness_timeout_ms; /* A peer that is silent for this long is not alive. */

    /* The node id of a voter that has reported a different process at this node's address, or
     * -1. */
    int32_t duplicate_reported_by;

    /* The node id of a controller that has reported this voter's removal, or -1. removal_epoch is
     * INT32_MAX if that controller is in this quorum, and otherwise the epoch of its own quorum. */
    int32_t removal_reported_by;
    int32_t removal_epoch;

    /* Private. */
    const struct kl_quorum_context *context;
    const struct kl_membership *membership;
    struct kl_loop *loop;
    int64_t timeout_ms;
    struct kl_voter_address own_address; /* In the authoritative VotersRecord; else unknown. */
};

void kl_peers_open(struct kl_peers *peers, const struct kl_quorum_context *context,
                   const struct kl_membership *membership, struct kl_loop *loop,
                   int64_t liveness_timeout_ms);

/* Makes the nodes in ids the peers, at the addresses that the voter registry has for them. */
void kl_peers_update(struct kl_peers *peers, const struct kl_node_ids *ids);

/* Cancels the requests in flight. Their callbacks run later, so peers must stay valid until the
 * loop next waits for events. */
void kl_peers_close(struct kl_peers *peers);

/* Fills in the sender's fields of request, and sends it to that node. The request is dropped during
 * a reconnect backoff or if too many are in flight, which is safe because libraft retries. */
void kl_peers_send(struct kl_peers *peers, int32_t node_id,
                   struct kl_quorum_message_request *request);

/* Starts to verify a process that claims to be node_id, and is not known to be at that node's
 * address. The response to the next request to the node decides the matter. Returns false if a
 * verification is already in progress. */
bool kl_peers_verify(struct kl_peers *peers, int32_t node_id, struct kl_uuid incarnation_id);

/* Records a message from raft_id. A node's new raft id is accepted only once its old raft id is no
 * longer alive. Returns false if the node is not a peer. */
bool kl_peers_record_contact(struct kl_peers *peers, int64_t raft_id, int8_t protocol_level);

/* The protocol level of that node's last message, or 0. */
int8_t kl_peers_protocol_level(struct kl_peers *peers, int32_t node_id);

/* Whether a message from that raft id has arrived within liveness_timeout_ms. */
bool kl_peers_is_alive(struct kl_peers *peers, int64_t raft_id);

/* Whether the connection to that node was lost or refused, and no message has come from the node
 * since. */
bool kl_peers_is_down(struct kl_peers *peers, int32_t node_id);
