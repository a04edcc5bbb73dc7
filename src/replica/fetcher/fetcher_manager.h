/* Assigns each follower partition to one of the num.replica.fetchers fetchers for its leader. With
 * replica.selector.class set, one more fetcher per Klamm leader fetches only high watermarks. A
 * fetcher is created for its first partition and freed after its last. Fetchers are spread over the
 * processor loops.
 * Threads: the control loop. */
#pragma once

#include "manager/replica_manager.h"

/* Threads: any. */
struct kl_fetcher_manager *kl_fetcher_manager_new(struct kl_replica_manager *replicas);
void kl_fetcher_manager_free(struct kl_fetcher_manager *manager);

/* To be called whenever the partition's assignment, log or health has changed. */
void kl_fetcher_manager_update(struct kl_fetcher_manager *manager, struct kl_partition *partition);

/* Sends each fetcher the commands that the updates have queued for it. */
void kl_fetcher_manager_flush(struct kl_fetcher_manager *manager);
