/* Decides which fetcher copies each partition that we follow: one of num.replica.fetchers for its
 * leader. If consumers may be sent here, one more for each Klamm leader listens for high
 * watermarks. Fetchers come and go with their partitions, and are spread over the processors.
 * Threads: the control loop. */
#pragma once

#include "manager/replica_manager.h"

/* Threads: any. */
struct kl_fetchers *kl_fetchers_new(struct kl_replica_manager *replicas);
void kl_fetchers_free(struct kl_fetchers *fetchers);

/* To be called whenever the partition's assignment, log or health has changed. */
void kl_fetchers_update(struct kl_fetchers *fetchers, struct kl_partition *partition);

/* Tells each fetcher of its updates, all at once. */
void kl_fetchers_flush(struct kl_fetchers *fetchers);
