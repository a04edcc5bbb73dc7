/* Declares the pruner, which deletes the records of __share_group_state that newer snapshots have
 * replaced. The topic is neither compacted nor subject to retention, so nothing else shortens it.
 * Threads: any, except where a function says otherwise. */
#pragma once

#include "klamm/coordinator/coordinator.h"

struct kl_share_pruner;

/* Retains coordinator and every pointer in host. */
struct kl_share_pruner *kl_share_pruner_new(const struct kl_coordinator_host *host,
                                            struct kl_coordinator *coordinator);
void kl_share_pruner_start(struct kl_share_pruner *pruner);

/* Threads: any thread other than a loop or a worker, while the loops are still running. */
void kl_share_pruner_stop(struct kl_share_pruner *pruner);

/* Threads: any, once the loops have been freed. */
void kl_share_pruner_free(struct kl_share_pruner *pruner);
