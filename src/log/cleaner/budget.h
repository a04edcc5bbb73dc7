/* Divides the log cleaner's threads, memory and I/O rate between the rounds of compaction that run
 * at the same time. A round on a disk that hangs keeps what it holds, so each log directory has
 * memory of its own, and a thread too unless there are fewer threads than directories.
 *
 * The functions that wait return KL_CANCELLED, and acquire nothing, once the log manager is
 * stopping. They reread the settings whenever those change.
 * Threads: any. */
#pragma once

#include "dir/dir.h"
#include "partition/compaction.h"

struct kl_cleaner_budget;

/* dir_count is the number of directories in log.dirs. */
struct kl_cleaner_budget *kl_cleaner_budget_new(size_t dir_count);
void kl_cleaner_budget_free(struct kl_cleaner_budget *budget);

/* Waits until log.cleaner.threads allows dir to start a round with that plan. Of the directories
 * that wait, the one with the most urgent plan goes first. One caller at a time for each
 * directory. */
KL_MUST_USE enum kl_status kl_cleaner_acquire_thread(struct kl_log_dir *dir,
                                                     const struct kl_compaction_plan *plan);
void kl_cleaner_release_thread(struct kl_log_dir *dir);

/* How log.cleaner.dedupe.buffer.size is divided. */
struct kl_cleaner_memory_shares {
    int64_t dir_bytes;    /* For all the rounds of one directory. */
    int64_t thread_bytes; /* For each of them, when as many run as may. */
};

struct kl_cleaner_memory_shares kl_cleaner_memory_shares(struct kl_log_manager *manager);

/* Waits until size_bytes of dir's share are free. Callers are served in order, and must not hold
 * any of that memory already. */
KL_MUST_USE enum kl_status kl_cleaner_acquire_memory(struct kl_log_dir *dir, int64_t size_bytes);
void kl_cleaner_release_memory(struct kl_log_dir *dir, int64_t size_bytes);

/* Call at the start of a round, so that the idle time before it does not pay for its I/O. */
void kl_cleaner_begin_io(struct kl_log_manager *manager);

/* Counts size bytes of I/O, and sleeps as long as log.cleaner.io.max.bytes.per.second requires. */
KL_MUST_USE enum kl_status kl_cleaner_throttle(struct kl_log_manager *manager, size_t size);
