/* Measures the lag of this broker's groups when a scrape or the status page asks for it, and at no
 * other time.
 * Threads: any but a loop. */
#pragma once

#include "lag/snapshot.h"

struct kl_lag_monitor;
struct kl_loop;

/* The connections to the partitions' leaders belong to loop. Retains both arguments. */
struct kl_lag_monitor *kl_lag_monitor_new(const struct kl_services *services, struct kl_loop *loop);

/* Waits for a measurement in progress. Call it before the coordinators stop. */
void kl_lag_monitor_close(struct kl_lag_monitor *monitor);

/* Returns a measurement that started after this call. Each leader that has just hung delays it by
 * KL_LAG_TIMEOUT_MS. */
const struct kl_lag_snapshot *kl_lag_measure(struct kl_lag_monitor *monitor);

/* For a caller that cannot wait so long. Returns a measurement from the last few seconds, or NULL
 * if the one that it starts is slow. */
const struct kl_lag_snapshot *kl_lag_recent(struct kl_lag_monitor *monitor);

/* Releases the result of either function. Accepts NULL. */
void kl_lag_snapshot_release(const struct kl_lag_snapshot *snapshot);
