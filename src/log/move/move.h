/* Runs the moves of logs between log directories, and cleans up after interrupted moves.
 * Threads: one at a time for each directory. Both functions block. */
#pragma once

#include "dir/dir.h"

/* Runs the moves out of dir that kl_log_move has requested. Returns false if one must be tried
 * again, because its log was claimed. */
bool kl_log_dir_run_moves(struct kl_log_dir *dir);

/* Finishes or undoes the moves into dir that a crash interrupted. Call it before loading dir. */
KL_MUST_USE enum kl_status kl_log_dir_recover_moves(struct kl_log_dir *dir, struct kl_error *error);
