/* Compares a *.swap segment with the original segments that it was compacted from.
 *
 * No checksum covers a batch's base offset or the length of a file, so a damaged swap file could
 * appear to replace the wrong segments. Recovery therefore uses a swap file only for the offsets
 * whose original segment is lost.
 * Threads: the thread that is loading the log. Blocks. */
#pragma once

#include "klamm/base/file.h"

struct kl_swap_check {
    int64_t end_offset;

    /* The prefix of the swap file that is needed: up to and including its last batch that no
     * original segment can supply. 0 bytes if there is no such batch. */
    int64_t needed_bytes;
    int64_t needed_end_offset;

    /* How the swap file contradicts the original segments or its own time index, or NULL. */
    const char *fault;
};

/* listing lists dir. The original segments must have been renamed back from *.deleted. */
KL_MUST_USE enum kl_status kl_swap_check(const char *dir, struct kl_dir_listing listing,
                                         int64_t base_offset, struct kl_swap_check *check,
                                         struct kl_error *error);
