/* The active controller's in-memory state that is not in the metadata log. Decisions may read and
 * change it. The sessions, the log ends, the token index, the balancer and the config cache are
 * cleared when the node loses leadership. Threads: the control loop. */
#pragma once

#include "balancer/balancer.h"
#include "brokers/sessions.h"
#include "configs/effective_config.h"
#include "klamm/base/random.h"
#include "klamm/quorum/raft_client.h"
#include "partitions/log_ends.h"
#include "security/token_index.h"

struct kl_soft_state {
    const char *cluster_id;
    struct kl_raft_client *raft_client;
    struct kl_sessions sessions;
    struct kl_log_ends log_ends;
    struct kl_token_index token_index;
    struct kl_balancer balancer;
    struct kl_rng rng;
    struct kl_effective_config_cache settings;
};
