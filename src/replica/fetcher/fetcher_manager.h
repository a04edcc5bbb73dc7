/* Decides which fetcher copies each partition that we follow: one of num.replica.fetchers for its
 * leader. If consumers may be sent here, one more for each Klamm leader listens for high
 * watermarks. Fetchers come and go with their partitions, and are spread over the processors.
 * Threads: the control loop. */
#pragma once

#include "manager/replica_manager.h"

/* Threads: any. */
struct kl_fetcher_manager *kl_fetcher_manager_new(struct kl_replica_manager *replicas);
void kl_fetcher_manager_free(struct kl_fetcher_manager *manager);

/* To be called whenever the partition's assignment, log or health has changed. */
void kl_fetcher_manager_update(struct kl_fetcher_manager *manager, struct kl_partition *partition);

/* Tells each fetcher of its updates, all at once. */
void kl_fetcher_manager_flush(struct kl_fetcher_manager *manager);
