/* Decides the leader's next change to libraft's configuration, so that the configuration comes to
 * match the live voters. A node with a new raft id needs three changes: its old id is removed, its
 * new id is added without a vote, and it is promoted to voter once it has caught up. This module
 * does no I/O.
 * Threads: any. */
#pragma once

#include <raft.h>
#include <stddef.h>
#include <stdint.h>

#include "membership/voter_registry.h"

enum kl_membership_change_action {
    KL_MEMBERSHIP_KEEP,
    KL_MEMBERSHIP_REMOVE,
    KL_MEMBERSHIP_ADD,
    KL_MEMBERSHIP_PROMOTE,
};

struct kl_membership_change {
    enum kl_membership_change_action action;
    int64_t raft_id;
};

/* alive holds the raft ids of the other nodes that have sent a message recently. The result never
 * removes the leader, and never leaves fewer than two voters, because libraft is not safe with
 * one. */
struct kl_membership_change
kl_membership_change_next(const struct raft_configuration *configuration, const int64_t *alive,
                          size_t alive_count);

/* Chooses a server to remove because its node is not among voters, or returns KL_MEMBERSHIP_KEEP.
 * A server with a vote is removed only if two or more voters remain, and the leader and the voters
 * in alive are a majority of them. */
struct kl_membership_change
kl_membership_change_next_removal(const struct raft_configuration *configuration,
                                  const struct kl_node_ids *voters, const int64_t *alive,
                                  size_t alive_count);
