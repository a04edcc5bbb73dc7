/* Decides how the leader brings libraft's configuration into line with the voters that it hears
 * from. A node under a new raft id takes three steps: the old id is removed, the new one is added
 * without a vote, and it gets the vote once it has caught up. It does no I/O.
 * Threads: any. */
#pragma once

#include <raft.h>
#include <stddef.h>
#include <stdint.h>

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

/* present holds the raft ids of the other nodes that were heard from lately. No step removes the
 * leader, or leaves fewer than two voters: libraft is not safe with one. */
struct kl_membership_change
kl_membership_change_next(const struct raft_configuration *configuration, const int64_t *alive,
                          size_t alive_count);
