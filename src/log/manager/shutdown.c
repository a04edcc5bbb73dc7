/* Shuts the log manager down cleanly: flushes every log, and writes the checkpoints and the
 * clean-shutdown markers. */
#include "klamm/base/logging.h"
#include "manager/internal.h"

/* A full disk does not fail the shutdown, because recovery rebuilds whatever could not be
 * written. */
static enum kl_status tolerate_full_disk(enum kl_status status, const struct kl_error *error)
{
    if (status != KL_NO_SPACE) {
        return status;
    }
    KL_WARN(STORAGE, "%s; the records are on disk, and the next start will check them",
            error->message);
    return KL_OK;
}

static enum kl_status flush_logs(struct kl_log_dir *dir, struct kl_log_list logs,
                                 struct kl_error *error)
{
    size_t unflushed_count = 0;
    KL_EACH(log, logs) {
        unflushed_count += kl_log_needs_flush(*log);
    }
    const bool in_bulk = unflushed_count > KL_BULK_SYNC_LOGS;
    enum kl_status status = KL_OK;
    KL_EACH(log, logs) {
        /* Flush every log, even if the disk has no room for one log's snapshot. Any other failure
         * takes precedence over KL_NO_SPACE. */
        struct kl_error log_error;
        const enum kl_status one = kl_log_flush_closed(*log, !in_bulk, &log_error);
        if (one != KL_OK && (status == KL_OK || status == KL_NO_SPACE)) {
            status = one;
            *error = log_error;
        }
    }
    if (in_bulk && kl_dir_sync_filesystem(kl_log_dir_path(dir), error) != KL_OK) {
        return KL_IO;
    }
    return status;
}

static enum kl_status close_dir(struct kl_log_dir *dir, int64_t broker_epoch,
                                struct kl_error *error)
{
    struct kl_log_list logs = kl_log_manager_list_dir(kl_log_dir_manager(dir), dir);
    KL_EACH(log, logs) {
        kl_log_close(*log);
    }
    enum kl_status status = KL_OK;
    if (kl_log_manager_is_loaded(kl_log_dir_manager(dir)) && !kl_log_dir_is_offline(dir)) {
        /* Block checkpoint writes, so that no recovery point is checkpointed before its data is
         * synced. */
        kl_log_dir_lock_checkpoints(dir);
        status = kl_log_dir_report(dir, flush_logs(dir, logs, error), error);
        kl_log_dir_unlock_checkpoints(dir);
        status =
            status == KL_OK ? kl_log_dir_write_checkpoints(dir, KL_ALL_CHECKPOINTS, error) : status;
        status = status == KL_OK ? kl_log_dir_mark_clean(dir, broker_epoch, error) : status;
    }
    KL_EACH(log, logs) {
        kl_log_close_files(*log);
    }
    kl_log_list_fini(&logs);
    return tolerate_full_disk(status, error);
}

static enum kl_status close_metadata_log(struct kl_log *log, struct kl_error *error)
{
    kl_log_close(log);
    const enum kl_status status =
        kl_log_dir_is_offline(kl_log_dir_of(log)) ? KL_OK : kl_log_flush_closed(log, true, error);
    kl_log_close_files(log);
    return tolerate_full_disk(status, error);
}

enum kl_status kl_log_manager_close(struct kl_log_manager *manager, int64_t broker_epoch,
                                    struct kl_error *error)
{
    struct kl_error own_error;
    error = error ? error : &own_error;
    kl_log_manager_stop_tasks(manager);
    pthread_mutex_lock(&manager->topology_mutex);
    const bool was_closed = atomic_exchange(&manager->is_closed, true);
    while (!kl_list_is_empty(&manager->locked_names)) {
        pthread_cond_wait(&manager->name_unlocked, &manager->topology_mutex);
    }
    pthread_mutex_unlock(&manager->topology_mutex);
    if (was_closed) {
        return KL_OK;
    }
    if (broker_epoch < 0) {
        broker_epoch = kl_log_manager_previous_broker_epoch(manager);
    }

    enum kl_status status =
        manager->metadata_log ? close_metadata_log(manager->metadata_log, error) : KL_OK;
    for (size_t i = 0; i < manager->dir_count; i++) {
        if (kl_log_dir_holds_partitions(manager->dirs[i])) {
            struct kl_error later_error;
            const enum kl_status one =
                close_dir(manager->dirs[i], broker_epoch, status == KL_OK ? error : &later_error);
            status = status == KL_OK ? one : status;
        }
    }
    return status;
}
