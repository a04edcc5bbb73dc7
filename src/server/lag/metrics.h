/* The metrics of groups, their offsets and their lag.
 * Threads: any but a loop. */
#pragma once

#include "klamm/metrics/metrics.h"
#include "lag/monitor.h"

/* Returns a collector that takes a measurement at each scrape. Retains monitor. */
struct kl_collector *kl_lag_collector_new(struct kl_lag_monitor *monitor);
