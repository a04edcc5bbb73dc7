/* Turns the results of a fetch into its response.
 * Threads: whoever holds the results' set. */
#pragma once

#include "fetch/partition_set.h"

/* Whether the result sends the client elsewhere or back, so that waiting would gain nothing. */
bool kl_fetch_result_needs_response(const struct kl_fetch_result *result);

/* Lists the results in response: all of them, or for an incremental fetch those that tell the
 * client something new, and notes in their entries that it has been told. The pins of the records
 * stay with the results. */
void kl_fetch_response_fill(struct kl_fetch_response *response, struct kl_fetch_result *results,
                            bool is_incremental, struct kl_arena *arena);
