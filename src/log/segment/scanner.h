/* Reads the batches of a segment file in order, and validates each one.
 * Threads: owner only. All functions block. */
#pragma once

#include "klamm/base/file.h"
#include "klamm/log/stored_batch.h"

struct kl_scanner {
    struct kl_file file;
    int64_t size;     /* Where the scan stops: the file's size, unless the caller lowers it. */
    int64_t position; /* The position of the next batch. */

    int64_t base_offset; /* The segment's base offset. */
    int64_t next_offset; /* No batch may start below this offset. */
    int64_t max_offset;  /* No batch may end above this offset. The caller may lower it. */

    /* After KL_CORRUPT: what is wrong at position, and whether the only problem is that the file
     * ends inside the batch. */
    const char *fault;
    bool is_incomplete;

    struct kl_buf window;
    int64_t window_position;
};

KL_MUST_USE enum kl_status kl_scanner_open(struct kl_scanner *scanner, const char *path,
                                           int64_t base_offset, int64_t position,
                                           struct kl_error *error);
void kl_scanner_close(struct kl_scanner *scanner);

/* Reads the next batch. KL_NOT_FOUND at the end of the file. After KL_CORRUPT, error names the file
 * and the position. */
KL_MUST_USE enum kl_status kl_scanner_next(struct kl_scanner *scanner,
                                           struct kl_stored_batch *parsed, struct kl_error *error);

enum kl_remainder {
    KL_REMAINDER_TORN,      /* Zeros, or the start of one batch: an incomplete write. */
    KL_REMAINDER_GARBLED,   /* Other bytes, with no valid batch among them. */
    KL_REMAINDER_HAS_BATCH, /* A valid batch follows the damage. */
};

/* After KL_CORRUPT, classifies the rest of the file. */
KL_MUST_USE enum kl_status kl_scanner_classify_remainder(struct kl_scanner *scanner,
                                                         enum kl_remainder *remainder,
                                                         struct kl_error *error);
