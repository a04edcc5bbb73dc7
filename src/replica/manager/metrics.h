/* The metrics that are computed from the partitions and the session cache at each scrape.
 * Threads: any. */
#pragma once

#include "manager/replica_manager.h"

struct kl_collector *kl_replica_metrics_new(struct kl_replica_manager *replicas);
