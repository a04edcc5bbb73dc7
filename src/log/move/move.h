/* Runs the moves of logs between log directories, and cleans up after interrupted moves.
 * Threads: the cleaner thread, or the thread that loads the logs. Both functions block. */
#pragma once

#include "dir/dir.h"

/* Runs the moves that kl_log_move has requested. */
void kl_log_manager_run_moves(struct kl_log_manager *manager);

/* Finishes or undoes the moves into dir that a crash interrupted. Call it before loading dir. */
KL_MUST_USE enum kl_status kl_log_dir_recover_moves(struct kl_log_dir *dir, struct kl_error *error);
