/* Runs the log cleaner on one log directory.
 * Threads: one at a time for each directory. */
#pragma once

#include "dir/dir.h"

/* Starts a round for each log in dir that is due at wall-clock time now_ms, as cleaner threads
 * become free. Returns without waiting for the rounds, each of which schedules another call if it
 * succeeds. Blocks. */
void kl_log_dir_start_compactions(struct kl_log_dir *dir, int64_t now_ms);

/* Compacts the dirtiest such log on the calling thread. Returns false if it compacted none. */
bool kl_log_dir_compact_one(struct kl_log_dir *dir, int64_t now_ms);
