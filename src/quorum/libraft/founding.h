/* Decides, from the voters' responses to QuorumGreeting, whether this node creates the quorum.
 * This module does no I/O.
 * Threads: any. */
#pragma once

#include "klamm/metadata/loader.h"
#include "libraft/raft_dir.h"

/* What a controller that is not a member has reported about itself. */
struct kl_founder {
    int64_t raft_id;
    struct kl_voter_address address;
    char cluster_id[256]; /* Empty if it has none yet. */
    struct kl_position end;
    int32_t highest_epoch;
    bool has_partitions;
};

struct kl_founders {
    struct kl_founder items[KL_MAX_VOTERS];
    size_t count;
};

struct kl_founding {
    int32_t creator_id;     /* The voter with the most up-to-date log, or the lowest such id. */
    const char *cluster_id; /* Points into the founders. NULL for a new cluster. */
    struct kl_bootstrap_config bootstrap_config;
};

/* Fails if the founders' directories do not belong together. With records_addresses, the bootstrap
 * config gets the founders' addresses, because no file has them by id. */
KL_MUST_USE enum kl_status kl_founding_plan(const struct kl_founders *founders,
                                            bool records_addresses, struct kl_founding *founding,
                                            struct kl_error *error);
