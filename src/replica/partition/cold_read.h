/* Reads one partition for a fetch when the records are not in the page cache. The read runs on the
 * log directory's executor, apart from the fetch, so the fetch can respond with its other
 * partitions however long the disk takes.
 * Threads: any. Hold the partition's mutex, except for kl_cold_read_drop. */
#pragma once

#include "klamm/log/read.h"
#include "partition/partition.h"

struct kl_cold_read;

/* Starts the read, and notifies listener when it has ended. Returns NULL if the executor's queue is
 * full. */
struct kl_cold_read *kl_cold_read_start(struct kl_partition *partition,
                                        const struct kl_read_request *query,
                                        struct kl_partition_listener *listener, int64_t now_ms);

/* Whether the read answers query, given the partition's role and epoch now. */
bool kl_cold_read_matches(const struct kl_cold_read *read, const struct kl_read_request *query);

int64_t kl_cold_read_started_ms(const struct kl_cold_read *read);

/* KL_AGAIN while the read is running. Afterwards, what kl_log_read returned, any number of times.
 * Leaves result->offsets as they are. Records that do not fit query's limit are left out. */
KL_MUST_USE enum kl_status kl_cold_read_result(const struct kl_cold_read *read,
                                               const struct kl_read_request *query,
                                               struct kl_read_result *result,
                                               struct kl_error *error);

/* Both release *read, which may be NULL, and set it to NULL. The caller must have its own reference
 * to the partition. A read that is running goes on, so
 * that the next fetch finds its records in the page cache. */
void kl_cold_read_drop(struct kl_cold_read **read);
void kl_cold_read_drop_locked(struct kl_cold_read **read);
