/* The operations that a move between log directories performs on a log.
 * Threads: any that has claimed the log. */
#pragma once

#include "partition/log.h"

/* The directory that kl_log_move last requested, or NULL. */
struct kl_log_dir *kl_log_move_target(const struct kl_log *log);

/* Clears the request, unless kl_log_move has replaced target with another directory meanwhile. */
void kl_log_clear_move_target(struct kl_log *log, struct kl_log_dir *target);

/* Update the number of copied bytes that kl_log_move_progress reports. size may be negative. */
void kl_log_add_moved_bytes(struct kl_log *log, int64_t size);
void kl_log_reset_moved_bytes(struct kl_log *log);

/* Freezes the log: appends, reads, syncs, retention and truncation wait until it is unlocked.
 * Blocks. */
void kl_log_lock_exclusive(struct kl_log *log);
void kl_log_unlock_exclusive(struct kl_log *log);

/* Changes the log's directory and path in memory. Only for kl_log_manager_set_log_dir. */
void kl_log_set_dir(struct kl_log *log, struct kl_log_dir *dir);

/* For the next two functions, is_exclusive says whether the caller holds the exclusive lock. */

/* The number of times that the log has been truncated. UINT64_MAX while another thread has the log
 * frozen, because a truncation increments the count before it shortens the files. */
uint64_t kl_log_truncation_count(struct kl_log *log, bool is_exclusive);

/* The size of the segment at base_offset, or -1 if there is none. Unlike the size of the file, it
 * excludes a failed append that is being undone. Returns known_size while another thread has the
 * log frozen, because that thread changes sizes without the mutex. */
int64_t kl_log_segment_size(struct kl_log *log, int64_t base_offset, bool is_exclusive,
                            int64_t known_size);
