/* Cleans up the *.cleaned, *.swap and *.deleted files that a crash left in a partition directory.
 * Threads: the thread that is loading the log. Blocks. */
#pragma once

#include "paths.h"

/* Finishes or undoes each interrupted segment swap in dir, and then fills listing, in arena, with
 * the files that remain. Sets *was_damaged if records were lost. */
KL_MUST_USE enum kl_status kl_swap_recover(const char *dir, struct kl_arena *arena,
                                           struct kl_dir_listing *listing, bool *was_damaged,
                                           struct kl_error *error);
