/* An array of counters that every loop changes often, and that are compared with a limit. A loop
 * collects its changes in memory of its own, and adds them to the shared value in batches, so most
 * changes write no shared cache line.
 *
 * The shared value is therefore an estimate. It is off by less than an eighth of the limit even
 * with KL_MAX_LOOPS loops, and by proportionally less with fewer. Threads: any. A thread that is
 * not a loop changes the shared value directly. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

struct kl_batched_counters;

/* Every counter starts at zero. */
struct kl_batched_counters *kl_batched_counters_new(size_t count);
void kl_batched_counters_free(struct kl_batched_counters *counters);

/* amount may be negative. limit is what the counter is compared with, and sets the size of a batch.
 * Returns whether the estimate changed. */
bool kl_batched_counters_add(struct kl_batched_counters *counters, size_t index, int64_t amount,
                             size_t limit);

size_t kl_batched_counters_estimate(const struct kl_batched_counters *counters, size_t index);

/* Reads every loop's memory. It is exact unless the counter changes meanwhile. */
size_t kl_batched_counters_sum(const struct kl_batched_counters *counters, size_t index);
