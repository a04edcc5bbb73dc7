/* Runs the log cleaner on one log directory.
 * Threads: one at a time for each directory. */
#pragma once

#include "dir/dir.h"

/* Compacts the dirtiest log in dir that qualifies at wall-clock time now_ms. Returns false if it
 * compacted none. Blocks. */
bool kl_log_dir_compact(struct kl_log_dir *dir, int64_t now_ms);
