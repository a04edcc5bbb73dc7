/* Compares a *.swap segment with the segments that it was compacted from.
 *
 * No checksum covers a batch's base offset or the length of a file, so a swap cannot be trusted to
 * say which segments it replaces. It is used only for offsets whose original segment is lost.
 * Threads: whoever is loading the log. Blocks. */
#pragma once

#include "klamm/base/file.h"

struct kl_swap_check {
    int64_t end_offset;

    /* The swap is needed up to the last batch that no original segment can supply. */
    int64_t needed_bytes;
    int64_t needed_end_offset;

    /* How the swap contradicts the original segments or its own time index, or NULL. */
    const char *fault;
};

/* listing is that of dir, and the originals in it have their usual names. */
KL_MUST_USE enum kl_status kl_swap_check(const char *dir, struct kl_dir_listing listing,
                                         int64_t base_offset, struct kl_swap_check *check,
                                         struct kl_error *error);
