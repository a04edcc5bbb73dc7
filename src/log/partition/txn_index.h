/* Detects that a transaction index (.txnindex) has lost entries, and rebuilds it.
 *
 * A segment without aborted transactions has no .txnindex, so a missing or shortened file looks
 * valid. Only the batches show that entries are missing, and reading them all at startup would take
 * too long. So the offsets that recovery did not replay start out as unchecked. Before a read lists
 * aborted transactions at an unchecked offset, the log is scanned up to each transaction's marker,
 * and every abort is looked up in the index.
 *
 * Records after the last transactional batch need no check, and Klamm's producer snapshots record
 * that offset. The check needs no other stored state, so it also works on a directory that Kafka
 * wrote.
 * Threads: any, with the locks that each function names. */
#pragma once

#include "partition/internal.h"

/* txn_index_check.c */

/* Marks the records below offset as unchecked, except those after the last batch that may be
 * transactional. Hold the mutex, unless the log is being loaded. */
void kl_log_mark_txn_indexes_unchecked(struct kl_log *log, int64_t offset);

/* The first unchecked offset at or after offset, or INT64_MAX. Hold the mutex. */
int64_t kl_log_first_unchecked(const struct kl_log *log, int64_t offset);

/* Checks a few megabytes of the log from offset on, and rebuilds any transaction index that lacks
 * an aborted transaction from that range. After a concurrent truncation, offset may still be
 * unchecked. KL_CORRUPT if damage hides whether a transaction committed or aborted. Hold no lock.
 * Blocks. */
KL_MUST_USE enum kl_status kl_log_check_txn_indexes(struct kl_log *log, int64_t offset,
                                                    struct kl_error *error);

/* The same check for the transactions that began in the remote tier and ended in a local segment.
 * No local batch may show them, so they are taken from the first segment's producer snapshot.
 * KL_NOT_FOUND if that segment was deleted meanwhile. Hold no lock. Blocks. */
KL_MUST_USE enum kl_status kl_log_check_txns_begun_remotely(struct kl_log *log,
                                                            struct kl_error *error);

/* txn_index_rebuild.c */

/* Rebuilds the .txnindex of the segment that holds offset. With uses_snapshot, it replays the log
 * from the last producer snapshot at or before that segment; otherwise, from the first segment.
 * KL_CORRUPT, keeping the old index, if those batches are damaged. Hold no lock. Blocks. */
KL_MUST_USE enum kl_status kl_log_rebuild_txn_index(struct kl_log *log, int64_t offset,
                                                    bool uses_snapshot, struct kl_error *error);
