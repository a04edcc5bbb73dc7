/* One round of compaction of one log.
 *
 *     start            dirty_offset        mapped_offset      end_offset
 *       |--- clean ---------|--- keys mapped -----|--- kept -------|--- untouched ...
 *
 * The round first maps the keys from dirty_offset on, until the map is full. It then rewrites the
 * segments from the start, a group at a time, leaving out each record that has a newer one in the
 * map. It reads the log as any consumer does, and locks it only to swap a finished segment in.
 * Threads: owner only. Everything here blocks. */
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
    struct kl_error *error;

    int64_t mapped_offset;
    struct kl_offset_map keys;

    /* The producers that have a batch left of a transaction whose marker is still to come. Keys and
     * values are the same int64_t. */
    struct kl_map open_txns;
    bool saw_legacy;

    /* What was kept only for now; see the log's fields of these names. */
    int64_t last_horizon_ms;
    int64_t lowest_held_offset;

    int64_t throttled_until_ns; /* For the throttle. */
    int64_t read_bytes;
    int64_t freed_bytes;
};

/* A verified batch, as the cleaner meets it. */
struct kl_cleaner_batch {
    struct kl_stored_batch parsed;
    struct kl_bytes bytes;
    const struct kl_aborted_txn *aborted; /* The transaction that it belongs to, or ends. */
};

/* cleaner.c */

/* Needs the fields up to end_offset, except mapped_offset. KL_CANCELLED if the log changed under
 * it or the store is stopping. */
KL_MUST_USE enum kl_status kl_cleaner_run(struct kl_cleaner_round *round);

/* Calls visit with each batch that reaches from and starts below until. visit gives KL_AGAIN to
 * end the walk early. */
KL_MUST_USE enum kl_status
kl_cleaner_walk(struct kl_cleaner_round *round, int64_t from, int64_t until,
                enum kl_status (*visit)(void *arg, const struct kl_cleaner_batch *batch),
                void *arg);

/* Accounts for I/O, sleeping as the throttle demands. */
KL_MUST_USE enum kl_status kl_cleaner_throttle(struct kl_cleaner_round *round, size_t size);

/* cleaner_filter.c */

/* Maps the batch's keys. KL_AGAIN, with mapped_offset set, once the map is full. */
KL_MUST_USE enum kl_status kl_cleaner_map_batch(void *arg, const struct kl_cleaner_batch *batch);

/* Appends what is to remain of the batch to out: all of it, a new batch, or nothing. Batches must
 * come in order, from the log's start. */
KL_MUST_USE enum kl_status kl_cleaner_filter(struct kl_cleaner_round *round,
                                             const struct kl_cleaner_batch *batch,
                                             struct kl_buf *out);

/* cleaner_swap.c */

/* Rewrites the segments between those two boundaries as one, and puts it in their place. */
KL_MUST_USE enum kl_status kl_cleaner_rewrite(struct kl_cleaner_round *round, int64_t base_offset,
                                              int64_t end_offset);
