/* What the log manager provides to the logs, the log directories and the background tasks.
 * Threads: any. */
#pragma once

#include "klamm/log/log_manager.h"

struct kl_file_cache;
struct kl_log_dir;
struct kl_producer_budget;

struct kl_log_manager_config kl_log_manager_current_config(struct kl_log_manager *manager);

struct kl_log_dir *kl_log_manager_dir_at(const struct kl_log_manager *manager, size_t dir_index);
struct kl_log_dir *kl_log_manager_metadata_log_dir(const struct kl_log_manager *manager);

/* The resources that all logs share. */
struct kl_file_cache *kl_log_manager_file_cache(struct kl_log_manager *manager);
struct kl_producer_budget *kl_log_manager_producer_budget(struct kl_log_manager *manager);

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

/* Parses the directory name "<topic>-<partition>". Returns false for any other name, and for the
 * metadata log's directory. */
bool kl_partition_name_parse(struct kl_str name, struct kl_str *topic, int32_t *partition);

/* While the topology mutex is held, no log is created or deleted. Take it before any other lock. */
void kl_log_manager_lock_topology(struct kl_log_manager *manager);
void kl_log_manager_unlock_topology(struct kl_log_manager *manager);

/* Records that a log now belongs to dir. Moves no files. Hold the topology mutex, and the log's
 * exclusive lock (kl_log_lock_exclusive). */
void kl_log_manager_set_log_dir(struct kl_log_manager *manager, struct kl_log *log,
                                struct kl_log_dir *dir);

/* True once the background threads have been told to stop. Long-running work polls this. */
bool kl_log_manager_is_stopping(const struct kl_log_manager *manager);

/* Adapts the background threads' schedule to a log's new cleanup.policy and flush.ms. */
void kl_log_manager_on_log_configured(struct kl_log_manager *manager,
                                      const struct kl_log_config *config);

/* Wake the cleaner thread, because some log has a move or a scrub pending. */
void kl_log_manager_schedule_moves(struct kl_log_manager *manager);
void kl_log_manager_schedule_scrub(struct kl_log_manager *manager);

/* Whether kl_log_manager_schedule_scrub has been called since the last call of this function. */
bool kl_log_manager_take_scrub_request(struct kl_log_manager *manager);

/* Sleeps until the monotonic time deadline_ms, or until a wake-up. *wakeups is the caller's count
 * of the wake-ups that it has seen, so none is missed between calls. Returns false once the manager
 * is stopping. */
bool kl_log_manager_sleep(struct kl_log_manager *manager, int64_t deadline_ms, uint64_t *wakeups);
