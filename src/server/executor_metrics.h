/* Reports the queues of a node's executors, those of its log directories included.
 * Threads: any. */
#pragma once

#include "klamm/api/services.h"

/* Retains services, whose executors and log manager must outlive the collector. */
struct kl_collector *kl_executor_collector_new(struct kl_services *services);
