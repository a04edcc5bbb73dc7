/* Reads a segment file from a position on, verifying each batch.
 * Threads: owner only. Everything here blocks. */
#pragma once

#include "klamm/base/file.h"
#include "segment/stored_batch.h"

struct kl_scanner {
    struct kl_file file;
    int64_t size;     /* Where to stop; the file's size unless the caller lowers it. */
    int64_t position; /* Of the next batch. */

    int64_t base_offset; /* The segment's. */
    int64_t next_offset; /* No batch may start below this. */
    int64_t max_offset;  /* None may end above this. The caller may lower it. */

    /* After KL_CORRUPT: what is wrong at position, and whether the file merely ends there early. */
    const char *fault;
    bool is_incomplete;

    struct kl_buf window;
    int64_t window_position;
};

KL_MUST_USE enum kl_status kl_scanner_open(struct kl_scanner *scanner, const char *path,
                                           int64_t base_offset, int64_t position,
                                           struct kl_error *error);
void kl_scanner_close(struct kl_scanner *scanner);

/* KL_NOT_FOUND at the end. After KL_CORRUPT, error names the file and the position. */
KL_MUST_USE enum kl_status kl_scanner_next(struct kl_scanner *scanner,
                                           struct kl_stored_batch *parsed, struct kl_error *error);

enum kl_remainder {
    KL_REMAINDER_TORN,      /* Zeros, or the start of one batch: a write that never finished. */
    KL_REMAINDER_GARBLED,   /* Something else, with no sound batch in it. */
    KL_REMAINDER_HAS_BATCH, /* A sound batch follows the damage. */
};

/* After KL_CORRUPT: what the rest of the file holds. */
KL_MUST_USE enum kl_status kl_scanner_classify_remainder(struct kl_scanner *scanner,
                                                         enum kl_remainder *remainder,
                                                         struct kl_error *error);
