/* A clean shutdown. */
#include "klamm/base/logging.h"
#include "partition/internal.h"

static bool has_unsecured(struct kl_log *log)
{
    pthread_mutex_lock(&log->mutex);
    const bool has_any = log->is_new || log->has_unsynced_names || log->end > log->recovery_point ||
                         log->epochs.is_dirty;
    pthread_mutex_unlock(&log->mutex);
    return has_any;
}

/* A log that is shut needs no sync_mutex: whoever else takes it gives up at once. KL_NO_SPACE
 * means that an index or a snapshot did not fit. The records are synced even then. */
static enum kl_status secure(struct kl_log *log, enum kl_secure extent, struct kl_error *error)
{
    const enum kl_status status = kl_log_advance_recovery_point(log, extent, error);
    if (extent != KL_SECURE_ALL || (status != KL_OK && status != KL_NO_SPACE)) {
        return status;
    }
    /* An empty log has no recovery point to move, but its directory may be new. */
    const enum kl_status sync_status = kl_log_sync_segments(log, INT64_MAX, error);
    if (sync_status == KL_OK) {
        return status;
    }
    return sync_status == KL_NO_SPACE ? KL_IO : sync_status;
}

/* Recovery rebuilds whatever a shutdown had no room for, so that is not a failure. */
static enum kl_status tolerate_full_disk(enum kl_status status, const struct kl_error *error)
{
    if (status != KL_NO_SPACE) {
        return status;
    }
    KL_WARN(STORAGE, "%s; the records are on disk, and the next start will check them",
            error->message);
    return KL_OK;
}

static enum kl_status secure_all(struct kl_log_dir *dir, struct kl_log_list logs,
                                 struct kl_error *error)
{
    size_t unsecured_count = 0;
    KL_EACH(log, logs) {
        unsecured_count += has_unsecured(*log);
    }
    const bool in_bulk = unsecured_count > KL_BULK_SYNC_LOGS;
    enum kl_status status = KL_OK;
    KL_EACH(log, logs) {
        /* A full disk that refuses one log's snapshot must not cost the others their sync, nor hide
         * a failure of theirs. */
        struct kl_error log_error;
        const enum kl_status one =
            secure(*log, in_bulk ? KL_SECURE_ALL_UNSYNCED : KL_SECURE_ALL, &log_error);
        if (one != KL_OK && (status == KL_OK || status == KL_NO_SPACE)) {
            status = one;
            *error = log_error;
        }
    }
    if (in_bulk && kl_dir_sync_filesystem(dir->path, error) != KL_OK) {
        return KL_IO;
    }
    return status;
}

static enum kl_status close_dir(struct kl_log_dir *dir, int64_t broker_epoch,
                                struct kl_error *error)
{
    struct kl_log_list logs = kl_log_manager_list_dir(dir->store, dir);
    KL_EACH(log, logs) {
        kl_log_shut(*log);
    }
    enum kl_status status = KL_OK;
    if (atomic_load(&dir->store->is_loaded) && !atomic_load(&dir->is_offline)) {
        /* No checkpoint may be written ahead of the sync that it speaks of. */
        pthread_mutex_lock(&dir->checkpoint_mutex);
        status = kl_log_dir_report(dir, secure_all(dir, logs, error), error);
        pthread_mutex_unlock(&dir->checkpoint_mutex);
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
    kl_log_shut(log);
    const enum kl_status status =
        atomic_load(&log->dir->is_offline) ? KL_OK : secure(log, KL_SECURE_ALL, error);
    kl_log_close_files(log);
    return tolerate_full_disk(status, error);
}

enum kl_status kl_log_manager_close(struct kl_log_manager *store, int64_t broker_epoch,
                                    struct kl_error *error)
{
    struct kl_error own_error;
    error = error ? error : &own_error;
    kl_log_manager_stop_threads(store);
    pthread_mutex_lock(&store->topology_mutex);
    const bool was_closed = store->is_closed;
    store->is_closed = true;
    pthread_mutex_unlock(&store->topology_mutex);
    if (was_closed) {
        return KL_OK;
    }
    if (broker_epoch < 0) {
        broker_epoch = kl_log_manager_previous_broker_epoch(store);
    }

    enum kl_status status =
        store->metadata_log ? close_metadata_log(store->metadata_log, error) : KL_OK;
    for (size_t i = 0; i < store->dir_count; i++) {
        if (store->dirs[i].holds_partitions) {
            struct kl_error later_error;
            const enum kl_status one =
                close_dir(&store->dirs[i], broker_epoch, status == KL_OK ? error : &later_error);
            status = status == KL_OK ? one : status;
        }
    }
    return status;
}
