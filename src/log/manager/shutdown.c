/* Shuts the log manager down cleanly: flushes every log, and writes the checkpoints and the
 * clean-shutdown markers. The directories are closed in parallel, as are the logs of each. */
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

/* The flushing of one directory's logs, which several threads share. */
struct flushing {
    bool syncs_each_log;

    pthread_mutex_t mutex; /* Guards the next two fields. */
    enum kl_status status;
    struct kl_error *error;
};

struct log_flush {
    struct kl_job job;
    struct flushing *flushing;
    struct kl_log *log;
};

/* Every log is flushed, even if the disk has no room for one log's snapshot. Any other failure
 * takes precedence over KL_NO_SPACE. */
static void flush_log(struct kl_job *job)
{
    const struct log_flush *flush = KL_CONTAINER_OF(job, struct log_flush, job);
    struct flushing *flushing = flush->flushing;
    struct kl_error error;
    const enum kl_status status = kl_log_flush_closed(flush->log, flushing->syncs_each_log, &error);
    pthread_mutex_lock(&flushing->mutex);
    if (status != KL_OK && (flushing->status == KL_OK || flushing->status == KL_NO_SPACE)) {
        flushing->status = status;
        *flushing->error = error;
    }
    pthread_mutex_unlock(&flushing->mutex);
}

static enum kl_status flush_logs(struct kl_log_dir *dir, struct kl_log_list logs,
                                 struct kl_error *error)
{
    size_t unflushed_count = 0;
    KL_EACH(log, logs) {
        unflushed_count += kl_log_needs_flush(*log);
    }
    struct flushing flushing = { .syncs_each_log = unflushed_count <= KL_BULK_SYNC_LOGS,
                                 .mutex = PTHREAD_MUTEX_INITIALIZER,
                                 .error = error };
    const struct kl_log_manager_config config =
        kl_log_manager_current_config(kl_log_dir_manager(dir));
    struct kl_executor *threads =
        kl_executor_new("log-flusher", (size_t)config.recovery_threads_per_dir);
    struct log_flush *flushes = KL_NEW_ARRAY(struct log_flush, logs.count);
    for (size_t i = 0; i < logs.count; i++) {
        flushes[i] = (struct log_flush){ { .work = flush_log }, &flushing, logs.items[i] };
        kl_executor_submit(threads, &flushes[i].job, NULL);
    }
    kl_executor_free(threads);
    free(flushes);
    if (!flushing.syncs_each_log && kl_dir_sync_filesystem(kl_log_dir_path(dir), error) != KL_OK) {
        return KL_IO;
    }
    return flushing.status;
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

struct dir_closing {
    struct kl_job job;
    struct kl_log_dir *dir;
    int64_t broker_epoch;
    enum kl_status status;
    struct kl_error error;
};

static void run_dir_closing(struct kl_job *job)
{
    struct dir_closing *closing = KL_CONTAINER_OF(job, struct dir_closing, job);
    closing->status = close_dir(closing->dir, closing->broker_epoch, &closing->error);
}

/* Returns the first directory's failure, if any fails. */
static enum kl_status close_dirs(struct kl_log_manager *manager, int64_t broker_epoch,
                                 struct kl_error *error)
{
    const size_t count = kl_log_manager_partition_dir_count(manager);
    struct dir_closing *closings = KL_NEW_ARRAY(struct dir_closing, count);
    struct kl_executor *threads = kl_executor_new("log-closer", manager->dir_count);
    for (size_t i = 0; i < count; i++) {
        closings[i] = (struct dir_closing){ .job.work = run_dir_closing,
                                            .dir = manager->dirs[i],
                                            .broker_epoch = broker_epoch };
        kl_executor_submit(threads, &closings[i].job, NULL);
    }
    kl_executor_free(threads);
    enum kl_status status = KL_OK;
    for (size_t i = 0; i < count && status == KL_OK; i++) {
        if (closings[i].status != KL_OK) {
            status = kl_fail(error, closings[i].status, "%s", closings[i].error.message);
        }
    }
    free(closings);
    return status;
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

    const enum kl_status status =
        manager->metadata_log ? close_metadata_log(manager->metadata_log, error) : KL_OK;
    const enum kl_status dirs_status =
        close_dirs(manager, broker_epoch, status == KL_OK ? error : NULL);
    return status == KL_OK ? dirs_status : status;
}
