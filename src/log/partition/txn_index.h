/* Noticing that a .txnindex has lost entries, and rebuilding it.
 *
 * A segment without aborted transactions has no .txnindex, so a missing or shortened file looks
 * like a sound one. Only the batches can tell, and a start must not read them all. So the offsets
 * that recovery did not replay start out unchecked. Before a read lists aborted transactions there,
 * the log is read ahead to each transaction's marker, and every abort is looked up in the index.
 *
 * Records after the last transactional batch need no check, and our producer snapshots say where
 * that is. Nothing else is stored, so the check works whoever wrote the directory.
 * Threads: any, with the locks that each function names. */
#pragma once

#include "partition/internal.h"

/* txn_index_check.c */

/* Marks the records below offset as unchecked, up to the last that may be transactional. Hold the
 * mutex, or have the log to yourself. */
void kl_log_mark_txn_indexes_unchecked(struct kl_log *log, int64_t offset);

/* The first unchecked offset at or after offset, or INT64_MAX. Hold the mutex. */
int64_t kl_log_first_unchecked(const struct kl_log *log, int64_t offset);

/* Checks some megabytes from offset on, and rebuilds any index that lacks one of their aborted
 * transactions. After a concurrent truncation, offset may still be unchecked. KL_CORRUPT if damage
 * hides how a transaction ended. Hold no lock. Blocks. */
KL_MUST_USE enum kl_status kl_log_check_txn_indexes(struct kl_log *log, int64_t offset,
                                                    struct kl_error *error);

/* txn_index_rebuild.c */

/* Rebuilds the .txnindex of the segment that holds offset, by replaying the log from the last
 * producer snapshot before it, or else from the first segment. KL_CORRUPT, keeping the old index,
 * if those batches are damaged. Hold no lock. Blocks. */
KL_MUST_USE enum kl_status kl_log_rebuild_txn_index(struct kl_log *log, int64_t offset,
                                                    bool uses_snapshot, struct kl_error *error);
