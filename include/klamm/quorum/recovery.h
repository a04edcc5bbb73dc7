/* Recovers from the loss of a quorum's majority, by making one stopped voter the only voter.
 * Threads: a thread that is no event loop. The function blocks. */
#pragma once

#include "klamm/base/status.h"
#include "klamm/metadata/loader.h"
#include "klamm/metadata/voters.h"

struct kl_config;

/* What another controller answered. */
struct kl_surveyed_controller {
    struct kl_voter voter; /* The id is -1 for a bootstrap server that did not answer. */
    bool has_answered;
    bool has_refused;   /* A process runs there, but would not say what its state is. */
    bool is_voter;      /* It has a raft directory, or is a sole voter. */
    bool has_leader;    /* It is a voter, and knows a leader. */
    size_t voter_count; /* In its quorum. */
    struct kl_position end;
    struct kl_error cause; /* Why has_answered is false. */
};

struct kl_quorum_recovery {
    struct kl_surveyed_controller others[2 * KL_MAX_VOTERS];
    size_t other_count;
    struct kl_position end; /* Of this voter's log, with the entries that are only in raft/. */
    bool was_sole_voter;    /* So there was nothing to do. */
};

/* Asks the other controllers, and fails without changing the metadata if the quorum can still
 * recover by itself, or if one of them has a newer log or refuses to answer. Otherwise, unless
 * is_dry_run, makes this node the only voter. That can be repeated after a crash. Returns KL_BUSY
 * if this node is running. */
KL_MUST_USE enum kl_status kl_quorum_recover(struct kl_config *config, bool is_dry_run,
                                             struct kl_quorum_recovery *recovery,
                                             struct kl_error *error);
