/* The state of one round of compaction of one log, shared by the files of the log cleaner.
 *
 *     start            dirty_offset        mapped_offset      end_offset
 *       |--- clean ---------|--- keys mapped -----|--- kept -------|--- untouched ...
 *
 * A round first builds the offset map from dirty_offset on, until the map is full. It then rewrites
 * the segments from the log start offset, one group at a time, and drops each record whose key has
 * a higher offset in the map. The cleaner reads the log as a consumer does, and blocks other users
 * of the log only to swap in a finished segment.
 * Threads: owner only. All functions block. */
#pragma once

#include "cleaner/offset_map.h"
#include "klamm/log/read.h"
#include "manager/manager.h"
#include "partition/compaction.h"
#include "partition/log.h"

struct kl_cleaner_round {
    struct kl_log *log;
    struct kl_compaction_plan plan;
    int64_t now_ms;
    bool follows_clock; /* now_ms is the wall-clock time, and is kept up to date. */
    struct kl_error *error;

    int64_t mapped_offset;
    struct kl_offset_map keys;
    int64_t keys_bytes; /* The memory that was acquired for keys. */

    /* The ids of the producers whose current transaction has a retained batch, and whose marker the
     * round has not reached yet. Each key and its value are the same int64_t. */
    struct kl_map open_txns;
    bool saw_legacy;
    KL_VEC(bool) is_kept; /* For each record of the batch that is being filtered. */

    /* Of the tombstones and markers that this round retained: the latest delete horizon, and the
     * lowest offset that was retained only because of plan.hold_offset. */
    int64_t last_horizon_ms;
    int64_t lowest_held_offset;

    int64_t read_bytes;
    int64_t freed_bytes;
};

/* A batch that the cleaner has read, and whose checksum it has verified. */
struct kl_cleaner_batch {
    struct kl_stored_batch parsed;
    struct kl_bytes bytes;
    /* The aborted transaction that the batch is part of, or NULL. */
    const struct kl_aborted_txn *aborted;
};

/* cleaner.c */

/* Runs the round. The caller sets log, plan, now_ms, follows_clock and error. KL_CANCELLED if the
 * log was truncated or lost segments meanwhile, or if the log manager is stopping. */
KL_MUST_USE enum kl_status kl_cleaner_run(struct kl_cleaner_round *round);

/* Calls visit for each batch that overlaps the offsets [from, until). visit returns KL_AGAIN to
 * stop early. */
KL_MUST_USE enum kl_status
kl_cleaner_walk(struct kl_cleaner_round *round, int64_t from, int64_t until,
                enum kl_status (*visit)(void *arg, const struct kl_cleaner_batch *batch),
                void *arg);

/* filter.c */

/* Adds the batch's keys to the offset map. Once the map is full, sets mapped_offset and returns
 * KL_AGAIN. */
KL_MUST_USE enum kl_status kl_cleaner_map_batch(void *arg, const struct kl_cleaner_batch *batch);

/* Appends what compaction retains of the batch to out: the whole batch, a rewritten batch, or
 * nothing. Batches must be passed in order, from the log start offset. */
KL_MUST_USE enum kl_status kl_cleaner_filter(struct kl_cleaner_round *round,
                                             const struct kl_cleaner_batch *batch,
                                             struct kl_buf *out);

/* rewrite.c */

/* Rewrites the segments from base_offset to end_offset as one segment, and swaps it in. */
KL_MUST_USE enum kl_status kl_cleaner_rewrite(struct kl_cleaner_round *round, int64_t base_offset,
                                              int64_t end_offset);
