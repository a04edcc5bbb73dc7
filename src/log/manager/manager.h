/* What the log manager provides to the logs, the log directories and the background tasks.
 * Threads: any. */
#pragma once

#include "klamm/base/list.h"
#include "klamm/log/log_manager.h"

struct kl_cleaner_budget;
struct kl_file_cache;
struct kl_log_dir;
struct kl_producer_budget;

/* The periodic tasks of each directory. They run independently of each other. */
enum kl_dir_task_kind {
    KL_TASK_RETENTION,
    KL_TASK_PRODUCERS,
    KL_TASK_SPACE,
    KL_TASK_CHECKPOINTS,
    KL_TASK_COMPACTION,
    KL_TASK_MOVES,
    KL_TASK_SCRUB,
    KL_TASK_COUNT,
};

/* The part of a broker-wide rate limit that each directory may use for a task that it is running.
 */
double kl_log_manager_share_of_rate(const struct kl_log_manager *manager,
                                    enum kl_dir_task_kind kind, double rate);

struct kl_log_manager_config kl_log_manager_current_config(struct kl_log_manager *manager);

struct kl_log_dir *kl_log_manager_dir_at(const struct kl_log_manager *manager, size_t dir_index);
struct kl_log_dir *kl_log_manager_metadata_log_dir(const struct kl_log_manager *manager);

/* The resources that all logs share. */
struct kl_file_cache *kl_log_manager_file_cache(struct kl_log_manager *manager);
struct kl_producer_budget *kl_log_manager_producer_budget(struct kl_log_manager *manager);
struct kl_cleaner_budget *kl_log_manager_cleaner_budget(struct kl_log_manager *manager);

/* Call the on_dir_failed and on_log_changed callbacks of the options, if they are set. */
void kl_log_manager_notify_dir_failed(const struct kl_log_manager *manager, size_t dir_index);
void kl_log_manager_notify_log_changed(const struct kl_log_manager *manager, struct kl_log *log);

bool kl_log_manager_is_loaded(const struct kl_log_manager *manager);
bool kl_log_manager_is_load_cancelled(const struct kl_log_manager *manager);

/* Counts bytes that recovery has verified, for the progress messages at startup. */
void kl_log_manager_add_verified_bytes(struct kl_log_manager *manager, int64_t size);

/* The logs in dir, or in all directories if dir is NULL, each with a reference for the caller. */
struct kl_log_list kl_log_manager_list_dir(struct kl_log_manager *manager,
                                           const struct kl_log_dir *dir);

/* The number of directories in log.dirs. */
size_t kl_log_manager_partition_dir_count(const struct kl_log_manager *manager);

/* While a name is locked, no other thread creates, deletes or moves a log with that name. Each name
 * has its own lock, because it is held across file operations. Take it before any other lock. */
struct kl_name_lock {
    struct kl_str name; /* "<topic>-<partition>". */
    struct kl_list link;
};

void kl_log_manager_lock_name(struct kl_log_manager *manager, struct kl_name_lock *lock);
void kl_log_manager_unlock_name(struct kl_log_manager *manager, struct kl_name_lock *lock);

/* Records that a log now belongs to dir. Moves no files. Hold its name's lock, and its
 * exclusive lock (kl_log_lock_exclusive). */
void kl_log_manager_set_log_dir(struct kl_log_manager *manager, struct kl_log *log,
                                struct kl_log_dir *dir);

/* True once the periodic tasks have been told to stop. Long-running work polls this. */
bool kl_log_manager_is_stopping(const struct kl_log_manager *manager);

/* Adapts the schedule to a log's new cleanup.policy and flush.ms. */
void kl_log_manager_on_log_configured(struct kl_log_manager *manager,
                                      const struct kl_log_config *config);

/* Run those tasks soon, because some log has a move or a scrub pending. */
void kl_log_manager_schedule_moves(struct kl_log_manager *manager);
void kl_log_manager_schedule_scrub(struct kl_log_manager *manager);

/* Look for logs to compact in dir again, without waiting for log.cleaner.backoff.ms. The request
 * counts as scheduled until that task starts. */
void kl_log_dir_schedule_compaction(const struct kl_log_dir *dir);
bool kl_log_dir_is_compaction_scheduled(const struct kl_log_dir *dir);

/* Wakes the scheduler and the sleeping tasks, so that they check again what they wait for. */
void kl_log_manager_wake(struct kl_log_manager *manager);

/* Sleeps until the monotonic time deadline_ms, or until a wake-up. *wakeups is the caller's count
 * of the wake-ups that it has seen, so none is missed between calls. Returns false once the manager
 * is stopping. */
bool kl_log_manager_sleep(struct kl_log_manager *manager, int64_t deadline_ms, uint64_t *wakeups);
