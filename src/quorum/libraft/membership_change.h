/* Decides how the leader brings libraft's configuration into line with the voters that it hears
 * from. A node under a new raft id takes three steps: the old id is removed, the new one is added
 * without a vote, and it gets the vote once it has caught up. It does no I/O.
 * Threads: any. */
#pragma once

#include <raft.h>
#include <stddef.h>
#include <stdint.h>

enum kl_roster_action {
    KL_ROSTER_KEEP,
    KL_ROSTER_REMOVE,
    KL_ROSTER_ADD,
    KL_ROSTER_PROMOTE,
};

struct kl_roster_step {
    enum kl_roster_action action;
    int64_t raft_id;
};

/* present holds the raft ids of the other nodes that were heard from lately. No step removes the
 * leader, or leaves fewer than two voters: libraft is not safe with one. */
struct kl_roster_step kl_roster_next(const struct raft_configuration *configuration,
                                     const int64_t *present, size_t present_count);
