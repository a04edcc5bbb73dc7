/* Loads all partition logs at startup, on temporary recovery threads. */
#include <errno.h>
#include <inttypes.h>
#include <semaphore.h>
#include <time.h>

#include "klamm/base/clock.h"
#include "klamm/base/logging.h"
#include "klamm/log/name.h"
#include "manager/internal.h"
#include "move/move.h"

/* A tiered Kafka broker caches the indexes of remote segments in this subdirectory. */
#define KAFKA_REMOTE_INDEX_CACHE "remote-log-index-cache"

#define FIRST_PROGRESS_SECONDS 1
#define PROGRESS_INTERVAL_SECONDS 5

struct loading {
    struct kl_log_manager *manager;
    sem_t loader_ended;

    pthread_mutex_t mutex;
    enum kl_status fatal_status;
    struct kl_error fatal_error;
    struct kl_error dir_error; /* Why a directory went offline. */
};

struct dir_loading {
    struct loading *loading;
    struct kl_log_dir *dir;
    struct kl_dir_checkpoints saved;
    KL_VEC(const char *) names;
    atomic_size_t next_name;
};

/* One of the threads that load a directory's partitions. */
struct loader {
    struct kl_job job;
    struct dir_loading *dir_load;
};

static void note_failure(struct dir_loading *dir_load, enum kl_status status,
                         const struct kl_error *error)
{
    struct loading *loading = dir_load->loading;
    /* These statuses do not indicate a disk failure, so they fail the startup instead of taking the
     * directory offline. */
    const bool is_fatal = status == KL_CANCELLED || status == KL_UNSUPPORTED ||
                          status == KL_INVALID || status == KL_LIMIT;
    pthread_mutex_lock(&loading->mutex);
    if (is_fatal && loading->fatal_status == KL_OK) {
        loading->fatal_status = status;
        loading->fatal_error = *error;
        kl_log_manager_cancel_load(loading->manager);
    } else if (!is_fatal) {
        loading->dir_error = *error;
    }
    pthread_mutex_unlock(&loading->mutex);
    if (!is_fatal) {
        kl_log_dir_report(dir_load->dir, KL_IO, error);
    }
}

/* A replica is re-created in another directory while its disk is missing, so it exists twice once
 * the disk returns. Returns the other directory if the replica is assigned to it and exists there,
 * or else NULL. */
static const struct kl_log_dir *find_replacement(const struct kl_log *log)
{
    const struct kl_log_manager *manager = kl_log_manager_of(log);
    if (manager->dir_count < 2 || !manager->assigned_directory) {
        return NULL;
    }
    const struct kl_uuid assigned = manager->assigned_directory(
        manager->arg, kl_log_identity(log)->topic, kl_log_identity(log)->partition);
    for (size_t i = 0; i < manager->dir_count; i++) {
        const struct kl_log_dir *dir = manager->dirs[i];
        struct kl_path_info info;
        if (dir != kl_log_dir_of(log) && !kl_log_dir_is_offline(dir) &&
            kl_uuid_equal(kl_log_dir_id(dir), assigned) &&
            kl_path_stat(
                kl_path_of("%s/%.*s", kl_log_dir_path(dir), KL_STR_ARG(kl_log_name(log))).text,
                &info, NULL) == KL_OK) {
            return dir;
        }
    }
    return NULL;
}

static enum kl_status set_aside_replaced(const struct kl_log *log,
                                         const struct kl_log_dir *replacement,
                                         struct kl_error *error)
{
    const struct kl_path stray = kl_log_suffixed_path(log, kl_log_dir_of(log), "-stray");
    KL_TRY(kl_path_rename(kl_log_identity(log)->path, stray.text, error));
    KL_WARN(STORAGE, "%s has been replaced by the replica in %s; it is kept as %s",
            kl_log_identity(log)->path, kl_log_dir_path(replacement), stray.text);
    return KL_OK;
}

static enum kl_status load_one(struct dir_loading *dir_load, struct kl_str name,
                               struct kl_error *error)
{
    static const struct kl_saved_offsets nothing_saved;
    struct kl_log_manager *manager = dir_load->loading->manager;
    struct kl_str topic;
    int32_t partition;
    kl_log_name_parse(name, &topic, &partition);
    const struct kl_saved_offsets *saved = kl_map_get(&dir_load->saved.by_name, kl_str_bytes(name));
    const struct kl_log_saved_state origin = {
        .saved = (saved ? saved : &nothing_saved)->offsets,
        .has_start = saved && saved->has_start,
        .was_clean = kl_log_dir_was_clean(dir_load->dir),
        .knows_recovery_point = dir_load->saved.has_recovery_points,
    };
    struct kl_log *log = kl_log_new(dir_load->dir, topic, partition);
    const struct kl_log_dir *replacement = find_replacement(log);
    if (replacement) {
        const enum kl_status status = set_aside_replaced(log, replacement, error);
        kl_log_release(log);
        return status;
    }
    enum kl_status status = kl_log_load(log, &origin, error);
    const struct kl_log *existing = status == KL_OK ? kl_log_manager_insert(manager, log) : NULL;
    if (existing) {
        status =
            kl_fail(error, KL_INVALID, "%s is in both %s and %s; remove the stale one", name.data,
                    kl_log_dir_path(kl_log_dir_of(existing)), kl_log_dir_path(dir_load->dir));
    }
    if (status != KL_OK) {
        kl_log_release(log);
        return status;
    }
    for (enum kl_checkpoint checkpoint = 0; checkpoint < KL_CHECKPOINT_COUNT; checkpoint++) {
        if (kl_log_checkpoint_offset(log, checkpoint) != origin.saved[checkpoint]) {
            kl_log_dir_mark_checkpoint_stale(dir_load->dir, checkpoint);
        }
    }
    if (kl_log_identity(log)->was_damaged) {
        atomic_store(&manager->found_damage, true);
    }
    return KL_OK;
}

static void run_loader(struct kl_job *job)
{
    struct dir_loading *dir_load = KL_CONTAINER_OF(job, struct loader, job)->dir_load;
    free(job);
    while (!kl_log_dir_is_offline(dir_load->dir) &&
           !atomic_load(&dir_load->loading->manager->is_load_cancelled)) {
        const size_t index = atomic_fetch_add(&dir_load->next_name, 1);
        if (index >= dir_load->names.count) {
            break;
        }
        struct kl_error error;
        const enum kl_status status =
            load_one(dir_load, kl_str_from(dir_load->names.items[index]), &error);
        if (status != KL_OK) {
            note_failure(dir_load, status, &error);
        }
        atomic_fetch_add(&dir_load->loading->manager->loaded_count, 1);
    }
    sem_post(&dir_load->loading->loader_ended);
}

static void take_subdirectory(struct dir_loading *dir_load, const char *name)
{
    const struct kl_str text = kl_str_from(name);
    struct kl_str topic;
    int32_t partition;
    if (kl_log_name_parse(text, &topic, &partition)) {
        KL_VEC_PUSH(&dir_load->names, name);
    } else if (kl_str_ends_with(text, KL_STR("-delete")) && strchr(name, '.')) {
        kl_log_dir_delete_later(dir_load->dir,
                                kl_path_of("%s/%s", kl_log_dir_path(dir_load->dir), name).text, 0);
    } else if (!kl_str_starts_with(text, KL_STR(KL_METADATA_TOPIC "-")) &&
               !kl_str_is(text, "lost+found") && !kl_str_is(text, KAFKA_REMOTE_INDEX_CACHE)) {
        KL_WARN(STORAGE, "%s/%s is not a live partition, and is left alone",
                kl_log_dir_path(dir_load->dir), name);
    }
}

static enum kl_status list_partitions(struct dir_loading *dir_load, struct kl_error *error)
{
    struct kl_dir_listing listing;
    KL_TRY(kl_log_dir_recover_moves(dir_load->dir, error));
    KL_TRY(kl_log_dir_read_checkpoints(dir_load->dir, &dir_load->saved, error));
    KL_TRY(kl_dir_list(kl_log_dir_path(dir_load->dir), &dir_load->saved.arena, &listing, error));
    KL_EACH(entry, listing) {
        if (entry->is_directory) {
            take_subdirectory(dir_load, entry->name);
        }
    }
    atomic_fetch_add(&dir_load->loading->manager->load_total, dir_load->names.count);
    if (!kl_log_dir_was_clean(dir_load->dir) && dir_load->names.count > 0) {
        KL_INFO(STORAGE, "%s was not shut down cleanly; recovering its %zu partitions",
                kl_log_dir_path(dir_load->dir), dir_load->names.count);
    }
    return KL_OK;
}

/* Logs progress until all loaders have finished. It logs at fixed intervals instead of after each
 * partition, because one large partition or slow disk can take most of the time. */
static void report_progress(struct loading *loading, size_t loader_count)
{
    const struct kl_log_manager *manager = loading->manager;
    struct timespec due;
    clock_gettime(CLOCK_REALTIME, &due);
    due.tv_sec += FIRST_PROGRESS_SECONDS;
    while (loader_count > 0) {
        if (sem_timedwait(&loading->loader_ended, &due) == 0) {
            loader_count--;
        } else if (errno == ETIMEDOUT) {
            KL_INFO(STORAGE, "loaded %zu of %zu partitions, and verified %" PRId64 " MiB",
                    atomic_load(&manager->loaded_count), atomic_load(&manager->load_total),
                    atomic_load(&manager->verified_bytes) / (int64_t)KL_MIB);
            clock_gettime(CLOCK_REALTIME, &due);
            due.tv_sec += PROGRESS_INTERVAL_SECONDS;
        }
    }
}

static void load_in_parallel(struct dir_loading *dirs, size_t dir_count, size_t threads_per_dir)
{
    struct loading *loading = dirs->loading;
    size_t loader_count = 0;
    sem_init(&loading->loader_ended, 0, 0);
    struct kl_executor *threads = kl_executor_new("log-loader", dir_count * threads_per_dir);
    for (size_t i = 0; i < dir_count; i++) {
        for (size_t n = 0; n < KL_MIN(threads_per_dir, dirs[i].names.count); n++) {
            struct loader *loader = KL_NEW(struct loader);
            *loader = (struct loader){ .job.work = run_loader, .dir_load = &dirs[i] };
            kl_executor_submit(threads, &loader->job, NULL);
            loader_count++;
        }
    }
    report_progress(loading, loader_count);
    kl_executor_free(threads);
    sem_destroy(&loading->loader_ended);
}

/* Updates the checkpoints and removes the clean-shutdown marker. Both must happen before any
 * append. */
static enum kl_status start_using_dir(struct dir_loading *dir_load, struct kl_error *error)
{
    struct kl_log_dir *dir = dir_load->dir;
    KL_MAP_EACH(const struct kl_saved_offsets, saved, &dir_load->saved.by_name) {
        const struct kl_log *log =
            kl_map_get(&dir_load->loading->manager->logs, kl_str_bytes(saved->name));
        if (!log || kl_log_dir_of(log) != dir) {
            kl_log_dir_note_removed_log(dir, saved->name);
        }
        /* A clean shutdown checkpoints only logs that exist, so this log has been lost since. */
        if (!log && kl_log_dir_was_clean(dir) && saved->offsets[KL_CHECKPOINT_RECOVERY_POINT] > 0) {
            KL_ERROR(STORAGE, "%s/%.*s held records at the last shutdown, and is gone",
                     kl_log_dir_path(dir), KL_STR_ARG(saved->name));
            atomic_store(&dir_load->loading->manager->found_damage, true);
        }
    }
    if (!dir_load->saved.has_recovery_points) {
        kl_log_dir_mark_checkpoint_stale(dir, KL_CHECKPOINT_RECOVERY_POINT);
    }
    KL_TRY(kl_log_dir_mark_in_use(dir, error));
    const enum kl_status status = kl_log_dir_write_checkpoints(dir, KL_ALL_CHECKPOINTS, error);
    return status == KL_NO_SPACE ? KL_OK : status;
}

static enum kl_status finish(struct loading *loading, struct dir_loading *dirs, size_t dir_count,
                             struct kl_error *error)
{
    struct kl_log_manager *manager = loading->manager;
    if (loading->fatal_status != KL_OK) {
        return kl_fail(error, loading->fatal_status, "%s", loading->fatal_error.message);
    }
    if (atomic_load(&manager->is_load_cancelled)) {
        return kl_fail(error, KL_CANCELLED, "loading was cancelled");
    }
    size_t online_count = 0;
    pthread_mutex_lock(&manager->topology_mutex);
    atomic_store(&manager->is_loaded, true);
    for (size_t i = 0; i < dir_count; i++) {
        if (!kl_log_dir_is_offline(dirs[i].dir) &&
            start_using_dir(&dirs[i], &loading->dir_error) != KL_OK) {
            kl_log_dir_report(dirs[i].dir, KL_IO, &loading->dir_error);
        }
        online_count += !kl_log_dir_is_offline(dirs[i].dir);
    }
    pthread_mutex_unlock(&manager->topology_mutex);
    if (online_count == 0 && dir_count > 0) {
        return kl_fail(error, KL_IO, "no log directory is usable: %s", loading->dir_error.message);
    }
    return KL_OK;
}

enum kl_status kl_log_manager_load(struct kl_log_manager *manager, struct kl_error *error)
{
    const int64_t started_ms = kl_monotonic_ms();
    struct loading loading = { .manager = manager };
    pthread_mutex_init(&loading.mutex, NULL);
    struct dir_loading *dirs = KL_NEW_ARRAY(struct dir_loading, manager->dir_count);
    size_t dir_count = 0;
    for (; dir_count < manager->dir_count && kl_log_dir_holds_partitions(manager->dirs[dir_count]);
         dir_count++) {
        struct dir_loading *dir_load = &dirs[dir_count];
        dir_load->loading = &loading;
        dir_load->dir = manager->dirs[dir_count];
        struct kl_error dir_error;
        const enum kl_status status =
            kl_log_dir_is_offline(dir_load->dir) ? KL_OK : list_partitions(dir_load, &dir_error);
        if (status != KL_OK) {
            note_failure(dir_load, status, &dir_error);
        }
    }
    if (dir_count > 0) {
        load_in_parallel(dirs, dir_count,
                         (size_t)kl_log_manager_current_config(manager).recovery_threads_per_dir);
    }
    const enum kl_status status = finish(&loading, dirs, dir_count, error);
    if (status == KL_OK && atomic_load(&manager->load_total) > 0) {
        KL_INFO(STORAGE, "loaded %zu partitions in %" PRId64 " ms",
                atomic_load(&manager->loaded_count), kl_monotonic_ms() - started_ms);
    }
    for (size_t i = 0; i < dir_count; i++) {
        KL_VEC_FINI(&dirs[i].names);
        kl_dir_checkpoints_fini(&dirs[i].saved);
    }
    free(dirs);
    pthread_mutex_destroy(&loading.mutex);
    return status;
}

void kl_log_manager_cancel_load(struct kl_log_manager *manager)
{
    atomic_store(&manager->is_load_cancelled, true);
}

void kl_log_manager_load_progress(const struct kl_log_manager *manager, size_t *loaded,
                                  size_t *total)
{
    *loaded = atomic_load(&manager->loaded_count);
    *total = atomic_load(&manager->load_total);
}

bool kl_log_manager_is_loaded(const struct kl_log_manager *manager)
{
    return atomic_load(&manager->is_loaded);
}

bool kl_log_manager_is_load_cancelled(const struct kl_log_manager *manager)
{
    return atomic_load(&manager->is_load_cancelled);
}

void kl_log_manager_add_verified_bytes(struct kl_log_manager *manager, int64_t size)
{
    atomic_fetch_add(&manager->verified_bytes, size);
}
