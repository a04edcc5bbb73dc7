/* Builds a Fetch response from the results of its partitions.
 * Threads: the thread that currently owns the results' kl_fetch_set. */
#pragma once

#include "fetch/partition_set.h"

/* Whether the result has an error, a preferred read replica or a diverging epoch. The client must
 * act on those, so the fetch does not wait. */
bool kl_fetch_result_needs_response(const struct kl_fetch_result *result);

/* The log start offset to report. A follower gets kept_start, because it gives up all below it. */
int64_t kl_fetch_result_start_offset(const struct kl_fetch_result *result);

/* Adds the results to response, and records in their entries which offsets the client was sent. An
 * incremental response includes only the results that changed (KIP-227). The results keep their
 * records pinned. */
void kl_fetch_response_fill(struct kl_fetch_response *response, struct kl_fetch_result *results,
                            bool is_incremental, struct kl_arena *arena);
