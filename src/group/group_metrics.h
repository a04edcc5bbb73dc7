/* The metrics of groups and committed offsets.
 * Threads: the scraping thread. */
#pragma once

#include "klamm/coordinator/coordinator.h"
#include "klamm/metrics/metrics.h"

void kl_group_metrics_collect(struct kl_coordinator *coordinator,
                              struct kl_replica_manager *replicas, struct kl_scrape *scrape);
