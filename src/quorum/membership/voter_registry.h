/* Answers who the voters are and where they listen, from the quorum's own records. The properties
 * file counts only where the quorum has recorded nothing:
 *
 * - After the first live change, the metadata log has an authoritative VotersRecord. It lists the
 *   voters and their addresses, and the leader makes libraft's configuration match it.
 * - Before that, libraft's configuration lists the voters. Their addresses come from
 *   controller.quorum.voters, from Kafka's VotersRecord, or from the controllers' registrations.
 * - A node that is in no quorum yet expects the voters in its file, or in Kafka's VotersRecord.
 *
 * Threads: any. */
#pragma once

#include "klamm/config/node.h"
#include "klamm/metadata/image.h"
#include "klamm/metadata/voters.h"

/* A voter set and libraft's configuration differ by the voters that are joining or leaving. */
#define KL_MAX_PEERS (2 * KL_MAX_VOTERS)

struct kl_node_ids {
    int32_t items[KL_MAX_PEERS];
    size_t count;
};

bool kl_node_ids_contain(const struct kl_node_ids *ids, int32_t id);

/* Keeps the ids sorted. Does nothing if the list is full, or already has that id. */
void kl_node_ids_add(struct kl_node_ids *ids, int32_t id);

/* Where the settings say that the other controllers reach this one. Unknown if it has no controller
 * listener, or if that listener takes any free port. */
struct kl_voter_address kl_node_controller_address(const struct kl_node_config *node);

/* What libraft's latest configuration and its committed one say. */
struct kl_raft_membership {
    struct kl_node_ids nodes;        /* In either configuration, with or without a vote. */
    struct kl_node_ids voting_nodes; /* With a vote in both. */
    struct {
        int64_t items[KL_MAX_PEERS];
        size_t count;
    } voter_raft_ids; /* With a vote in the latest. */
};

struct kl_voter_registry;

/* Retains node. */
struct kl_voter_registry *kl_voter_registry_new(const struct kl_node_config *node);
void kl_voter_registry_free(struct kl_voter_registry *registry);

/* Gives the registry the newest committed image. */
void kl_voter_registry_set_image(struct kl_voter_registry *registry, const struct kl_image *image);

/* This node is now a member of the libraft quorum that these voters began, or of none if
 * initial_voters is NULL. */
void kl_voter_registry_set_member(struct kl_voter_registry *registry,
                                  const struct kl_voter_set *initial_voters);

void kl_voter_registry_set_raft_membership(struct kl_voter_registry *registry,
                                           const struct kl_raft_membership *membership);
struct kl_raft_membership kl_voter_registry_raft_membership(struct kl_voter_registry *registry);

/* Notes the address that a voter's own copy of the log, which ends at end_offset, records for it.
 * That address is preferred until this node's log is as long. A voter that was down while the
 * voters changed could otherwise not answer the leader. */
void kl_voter_registry_note_address(struct kl_voter_registry *registry, int32_t node_id,
                                    const struct kl_voter_address *address, int64_t end_offset);

/* Whether the voters come from an authoritative VotersRecord. */
bool kl_voter_registry_is_authoritative(struct kl_voter_registry *registry);

/* Whether the voters come from any VotersRecord. */
bool kl_voter_registry_is_recorded(struct kl_voter_registry *registry);

/* The set is empty on a node that has only bootstrap servers and an empty log. */
void kl_voter_registry_voters(struct kl_voter_registry *registry, struct kl_voter_set *voters);
struct kl_node_ids kl_voter_registry_ids(struct kl_voter_registry *registry);
bool kl_voter_registry_is_voter(struct kl_voter_registry *registry, int32_t node_id);

/* Whether the node should have a vote. Until the first live change, that includes a node that was
 * added to controller.quorum.voters. */
bool kl_voter_registry_admits(struct kl_voter_registry *registry, int32_t node_id);

/* The other nodes with which this one exchanges Raft messages. */
struct kl_node_ids kl_voter_registry_peers(struct kl_voter_registry *registry);

/* Finds a node's address, and returns false if none is known. A recorded voter may have another
 * address in controller.quorum.voters, and the two alternate as failure_count rises. */
bool kl_voter_registry_address(struct kl_voter_registry *registry, int32_t node_id,
                               unsigned failure_count, struct kl_voter_address *address);
