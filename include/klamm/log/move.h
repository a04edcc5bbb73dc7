/* Moves a log to another log directory while it serves. Moves run one after another on the
 * store's compaction thread, and a restart forgets those that are unfinished.
 * Threads: any. Nothing here blocks. */
#pragma once

#include "klamm/log/log_manager.h"

/* Replaces an earlier wish, so naming the log's own directory cancels a move. The store's
 * on_log_changed reports success, and a failure is logged. */
void kl_log_move(struct kl_log *log, size_t dir_index);

/* False unless a move is waiting or under way. */
bool kl_log_move_progress(const struct kl_log *log, size_t *dir_index, int64_t *copied_bytes);
