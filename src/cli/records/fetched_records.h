/* Iterates over the records that a Fetch returned for one partition, leaving out those that a
 * consumer must not see: transaction markers, and the records of aborted transactions.
 * Threads: owner only. */
#pragma once

#include "klamm/protocol/messages/fetch.h"
#include "klamm/record/reader.h"

/* Calls visit for each record from *position on, until it returns false. *position becomes the
 * offset of the record that visit refused, or else the offset after the last whole batch. Only a
 * read_committed Fetch lists aborted transactions. Reorders that list. */
KL_MUST_USE enum kl_status
kl_fetched_records_visit(struct kl_fetch_response_partition *fetched, int64_t *position,
                         bool (*visit)(void *arg, const struct kl_record *record), void *arg,
                         struct kl_error *error);
