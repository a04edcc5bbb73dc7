/* Reading a log by offset and by time.
 * Threads: any. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "klamm/base/buf.h"
#include "klamm/base/chain.h"
#include "klamm/base/status.h"
#include "klamm/base/vec.h"
#include "klamm/log/log.h"

/* How far a reader may see. */
enum kl_read_bound {
    KL_READ_TO_END,
    KL_READ_TO_HIGH_WATERMARK,
    KL_READ_TO_LAST_STABLE,
};

static inline int64_t kl_read_bound_offset(struct kl_log_offsets offsets, enum kl_read_bound bound)
{
    if (bound == KL_READ_TO_END) {
        return offsets.end;
    }
    return bound == KL_READ_TO_HIGH_WATERMARK ? offsets.high_watermark : offsets.last_stable;
}

struct kl_read_request {
    int64_t offset;
    size_t max_bytes;
    enum kl_read_bound bound;
    bool at_least_one; /* Give the first batch even if it exceeds max_bytes. */
    bool list_aborted; /* Implied by KL_READ_TO_LAST_STABLE. */
    bool may_block;
};

struct kl_aborted_txn {
    int64_t producer_id;
    int64_t first_offset;
    int64_t last_offset; /* The marker's. */
    int64_t last_stable; /* As of that marker. */
};

struct kl_read_result {
    /* Whole batches from one segment, in the page cache, starting with the one that holds the
     * offset or else the next. The pin is NULL when the size is 0. */
    struct kl_extent extent;
    int64_t next_offset; /* Where the following read starts. */
    bool has_more;       /* Batches below the bound were left out. */

    /* The aborted transactions that overlap the extent, by first offset. */
    KL_VEC(struct kl_aborted_txn) aborted;

    struct kl_log_offsets offsets; /* As of the read; set with KL_NOT_FOUND too. */
};

/* Between the bound and the end there are no records and no error, and reading there takes only
 * the mutex. Recent batches are found without a system call.
 *
 * KL_NOT_FOUND: the offset is below the start or beyond the end.
 * KL_AGAIN: without may_block, the disk is needed; repeat the read on a worker with may_block. The
 *           first read to list aborted transactions among records from before a restart needs it.
 * KL_LIMIT: extents pin all the files that may be open; treat it as no records for now.
 * KL_CORRUPT: the segment is damaged there, which has been logged.
 *
 * result needs kl_read_result_fini only after KL_OK, and it is harmless otherwise. */
KL_MUST_USE enum kl_status kl_log_read(struct kl_log *log, const struct kl_read_request *read,
                                       struct kl_read_result *result, struct kl_error *error);

/* Releases the pin and the list. */
void kl_read_result_fini(struct kl_read_result *result);

/* kl_log_read for those who parse the batches: appends their bytes to out, and leaves the extent
 * with a size but no pin. */
KL_MUST_USE enum kl_status kl_log_read_into(struct kl_log *log, const struct kl_read_request *read,
                                            struct kl_buf *out, struct kl_read_result *result,
                                            struct kl_error *error);

/* All are -1 when there is no such record. */
struct kl_timed_offset {
    int64_t offset;
    int64_t timestamp;
    int32_t leader_epoch;
};

/* The first record between the start and the bound whose timestamp is at least the one given.
 * Blocks. */
KL_MUST_USE enum kl_status kl_log_find_time(struct kl_log *log, int64_t timestamp,
                                            enum kl_read_bound bound, struct kl_timed_offset *found,
                                            struct kl_error *error);

/* The first of the records with the largest timestamp between the start and the bound. Blocks. */
KL_MUST_USE enum kl_status kl_log_find_max_time(struct kl_log *log, enum kl_read_bound bound,
                                                struct kl_timed_offset *found,
                                                struct kl_error *error);
