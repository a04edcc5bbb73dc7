/* Collects the results of a share fetch, and builds its response from them.
 * Threads: owner only. */
#pragma once

#include "klamm/protocol/messages/share_fetch.h"
#include "leader/group.h"

/* The outcome of acknowledging or of fetching one partition. */
struct kl_share_result {
    struct kl_share_result *next;
    struct kl_uuid topic_id;
    struct kl_share_fetch_response_partition partition;
};

struct kl_share_results {
    struct kl_share_result *first;
    size_t count;
};

/* The result stays at its address. A partition may have several. */
struct kl_share_fetch_response_partition *kl_share_results_add(struct kl_share_results *results,
                                                               struct kl_arena *arena,
                                                               struct kl_share_partition_id id);

/* Lists each topic and each partition once, with the partition's results combined. */
struct kl_share_fetch_response_topic_array
kl_share_results_to_topics(const struct kl_share_results *results, struct kl_arena *arena);
