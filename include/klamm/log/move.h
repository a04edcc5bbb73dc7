/* Moves a log to another log directory while the log stays in service (KIP-113). Moves run one at a
 * time out of each directory. Unfinished moves are not resumed after a restart.
 * Threads: any. Nothing here blocks. */
#pragma once

#include "klamm/log/log_manager.h"

/* Requests a move. It replaces any earlier request, so passing the log's current directory cancels
 * a move. Success is reported to the log manager's on_log_changed, and a failure is logged. */
void kl_log_move(struct kl_log *log, size_t dir_index);

/* Returns false unless a move is queued or running. */
bool kl_log_move_progress(const struct kl_log *log, size_t *dir_index, int64_t *copied_bytes);

/* Limits all moves together, if that is below replica.alter.log.dirs.io.max.bytes.per.second. 0
 * removes the limit. */
void kl_log_manager_limit_moves(struct kl_log_manager *manager, int64_t bytes_per_second);
