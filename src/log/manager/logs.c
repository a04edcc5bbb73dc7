/* The log manager's table of logs: finds, creates and deletes them. */
#include <inttypes.h>

#include "klamm/base/logging.h"
#include "klamm/log/name.h"
#include "manager/internal.h"
#include "partition/relocate.h"

struct kl_log *kl_log_manager_insert(struct kl_log_manager *manager, struct kl_log *log)
{
    pthread_mutex_lock(&manager->mutex);
    struct kl_log *existing = kl_map_get(&manager->logs, kl_str_bytes(kl_log_name(log)));
    if (!existing) {
        kl_map_put(&manager->logs, kl_str_bytes(kl_log_name(log)), log);
        kl_log_dir_add_log(kl_log_dir_of(log));
    }
    pthread_mutex_unlock(&manager->mutex);
    if (!existing && kl_log_is_new(log)) {
        atomic_store(&manager->tasks[kl_log_identity(log)->dir_index].has_new_logs, true);
    }
    return existing;
}

static bool contains(struct kl_log_manager *manager, const struct kl_log *log)
{
    pthread_mutex_lock(&manager->mutex);
    const bool is_present = kl_map_get(&manager->logs, kl_str_bytes(kl_log_name(log))) == log;
    pthread_mutex_unlock(&manager->mutex);
    return is_present;
}

/* Removes a log that is in the table, and releases the manager's reference to it. Hold its
 * name's lock. */
static void remove_from_table(struct kl_log_manager *manager, struct kl_log *log)
{
    pthread_mutex_lock(&manager->mutex);
    kl_map_remove(&manager->logs, kl_str_bytes(kl_log_name(log)));
    kl_log_dir_remove_log(kl_log_dir_of(log));
    pthread_mutex_unlock(&manager->mutex);
    kl_log_release(log);
}

struct kl_log *kl_log_manager_find(struct kl_log_manager *manager, struct kl_str topic,
                                   int32_t partition)
{
    const struct kl_log_name_text name = kl_log_name_format(topic, partition);
    pthread_mutex_lock(&manager->mutex);
    struct kl_log *log = kl_map_get(&manager->logs, kl_str_bytes(kl_str_from(name.text)));
    if (log) {
        kl_log_retain(log);
    }
    pthread_mutex_unlock(&manager->mutex);
    return log;
}

struct kl_log_list kl_log_manager_list_dir(struct kl_log_manager *manager,
                                           const struct kl_log_dir *dir)
{
    pthread_mutex_lock(&manager->mutex);
    struct kl_log_list list = { .items = KL_NEW_ARRAY(struct kl_log *, manager->logs.count) };
    KL_MAP_EACH(struct kl_log, log, &manager->logs) {
        if (!dir || kl_log_dir_of(log) == dir) {
            kl_log_retain(log);
            list.items[list.count++] = log;
        }
    }
    pthread_mutex_unlock(&manager->mutex);
    return list;
}

struct kl_log_list kl_log_manager_list(struct kl_log_manager *manager)
{
    return kl_log_manager_list_dir(manager, NULL);
}

void kl_log_list_fini(struct kl_log_list *list)
{
    KL_EACH(log, *list) {
        kl_log_release(*log);
    }
    free(list->items);
    *list = (struct kl_log_list){ 0 };
}

static enum kl_status rename_log_dir(struct kl_log *log, bool keeps_files, struct kl_error *error)
{
    const struct kl_path path =
        kl_log_suffixed_path(log, kl_log_dir_of(log), keeps_files ? "-stray" : "-delete");
    const enum kl_status status = kl_path_rename(kl_log_identity(log)->path, path.text, error);
    if (status == KL_NO_SPACE && !keeps_files) {
        return kl_path_remove(kl_log_identity(log)->path, error);
    }
    if (status == KL_OK && keeps_files) {
        KL_WARN(STORAGE, "%s is not a replica that this broker should have; it is kept as %s",
                kl_log_identity(log)->path, path.text);
    } else if (status == KL_OK) {
        kl_log_dir_delete_later(kl_log_dir_of(log), path.text, 0);
    }
    return status;
}

/* Closes the log, renames its directory, and removes it from the table. Hold its name's lock,
 * and a reference to log. */
static enum kl_status remove_log(struct kl_log_manager *manager, struct kl_log *log,
                                 bool keeps_files, struct kl_error *error)
{
    KL_ASSERT(log != manager->metadata_log);
    if (manager->is_closed) {
        return kl_fail(error, KL_CLOSED, "the log manager is closed");
    }
    if (!contains(manager, log)) {
        return KL_OK;
    }
    kl_log_close(log);
    kl_log_close_files(log);
    if (kl_log_dir_is_offline(kl_log_dir_of(log))) {
        /* The files stay. They are detected as a stray replica once the directory is online
         * again. */
        remove_from_table(manager, log);
        return KL_OK;
    }
    /* Rename before removing the log from the table, so that after a failed rename no new log can
     * be created in the old directory. */
    KL_TRY(kl_log_dir_report(kl_log_dir_of(log), rename_log_dir(log, keeps_files, error), error));
    remove_from_table(manager, log);
    kl_log_dir_note_removed_log(kl_log_dir_of(log), kl_log_name(log));
    return KL_OK;
}

static enum kl_status lock_and_remove_log(struct kl_log_manager *manager, struct kl_log *log,
                                          bool keeps_files, struct kl_error *error)
{
    struct kl_error own_error;
    struct kl_name_lock lock = { .name = kl_log_name(log) };
    kl_log_manager_lock_name(manager, &lock);
    const enum kl_status status = remove_log(manager, log, keeps_files, error ? error : &own_error);
    kl_log_manager_unlock_name(manager, &lock);
    return status;
}

enum kl_status kl_log_manager_delete(struct kl_log_manager *manager, struct kl_log *log,
                                     struct kl_error *error)
{
    return lock_and_remove_log(manager, log, false, error);
}

enum kl_status kl_log_manager_mark_stray(struct kl_log_manager *manager, struct kl_log *log,
                                         struct kl_error *error)
{
    return lock_and_remove_log(manager, log, true, error);
}

bool kl_uuid_names_directory(struct kl_uuid id)
{
    const uint8_t last = id.bytes[sizeof(id.bytes) - 1];
    id.bytes[sizeof(id.bytes) - 1] = 0;
    return last >= 100 || !kl_uuid_is_zero(id);
}

static enum kl_status choose_dir(struct kl_log_manager *manager, const struct kl_log_spec *spec,
                                 struct kl_log_dir **chosen, struct kl_error *error)
{
    const bool is_placed = kl_uuid_names_directory(spec->dir_id);
    const struct kl_log_dir *suspect = NULL;
    *chosen = NULL;
    for (size_t i = 0; i < manager->dir_count && kl_log_dir_holds_partitions(manager->dirs[i]);
         i++) {
        struct kl_log_dir *dir = manager->dirs[i];
        const bool is_named = is_placed && kl_uuid_equal(kl_log_dir_id(dir), spec->dir_id);
        if (kl_log_dir_is_offline(dir)) {
            suspect = is_named || !suspect ? dir : suspect;
        } else if (is_named) {
            *chosen = dir;
            return KL_OK;
        } else if (!*chosen || kl_log_dir_is_preferred(dir, *chosen, spec->is_new_partition)) {
            *chosen = dir;
        }
    }
    if (suspect && (is_placed || !*chosen)) {
        return kl_fail(error, KL_IO, "%.*s-%" PRId32 " may be in %s, which is offline",
                       KL_STR_ARG(spec->topic), spec->partition, kl_log_dir_path(suspect));
    }
    struct kl_log_dir *planned = spec->is_planned ? manager->dirs[spec->planned_dir_index] : NULL;
    if (planned && !kl_log_dir_is_offline(planned) && !kl_log_dir_is_full(planned)) {
        *chosen = planned;
    }
    return *chosen ? KL_OK : kl_fail(error, KL_INVALID, "this node has no log.dirs");
}

static enum kl_status create(struct kl_log_manager *manager, const struct kl_log_spec *spec,
                             struct kl_log **created, struct kl_error *error)
{
    struct kl_log_dir *dir;
    KL_TRY(choose_dir(manager, spec, &dir, error));
    struct kl_log *log = kl_log_new(dir, spec->topic, spec->partition);
    kl_log_configure(log, spec->config);
    enum kl_status status = kl_log_dir_purge_removed_log(dir, kl_log_name(log), error);
    struct kl_path_info info;
    if (status == KL_OK && kl_path_stat(kl_log_identity(log)->path, &info, NULL) == KL_OK) {
        /* The directory appeared after the logs were loaded, so keep it as a stray. */
        status = rename_log_dir(log, true, error);
    }
    if (status == KL_OK) {
        status = kl_log_create(log, spec->topic_id, error);
        if (status != KL_OK && kl_path_remove(kl_log_identity(log)->path, NULL) != KL_OK) {
            status = KL_IO;
        }
    }
    if (status != KL_OK) {
        kl_log_release(log);
        status = kl_log_dir_report(dir, status, error);
        /* Try another directory, unless the replica is assigned to this one. The controller only
         * moves leadership away from replicas that are assigned to the failed directory
         * (KIP-858). */
        const bool goes_elsewhere =
            status == KL_IO && !kl_uuid_equal(spec->dir_id, kl_log_dir_id(dir));
        return goes_elsewhere ? create(manager, spec, created, error) : status;
    }
    kl_log_retain(log);
    kl_log_manager_insert(manager, log);
    *created = log;
    return KL_OK;
}

static enum kl_status find_or_create(struct kl_log_manager *manager, const struct kl_log_spec *spec,
                                     struct kl_log **found, struct kl_error *error)
{
    if (manager->is_closed || !atomic_load(&manager->is_loaded)) {
        return kl_fail(error, KL_CLOSED, "the log manager is not open for new logs");
    }
    /* Reject a name that is too long now. The file system's error would otherwise look like a disk
     * failure. */
    if (!kl_log_name_is_valid(spec->topic, spec->partition)) {
        return kl_fail(error, KL_INVALID, "\"%.*s-%" PRId32 "\" cannot name a partition",
                       KL_STR_ARG(spec->topic), spec->partition);
    }
    struct kl_log *log = kl_log_manager_find(manager, spec->topic, spec->partition);
    if (!log) {
        return create(manager, spec, found, error);
    }
    const bool is_same = kl_uuid_equal(kl_log_identity(log)->topic_id, spec->topic_id);
    if (is_same && !kl_log_is_closed(log)) {
        kl_log_configure(log, spec->config);
        *found = log;
        return KL_OK;
    }
    const enum kl_status status = remove_log(manager, log, kl_log_stats(log).size_bytes > 0, error);
    kl_log_release(log);
    return status == KL_OK ? create(manager, spec, found, error) : status;
}

enum kl_status kl_log_manager_create(struct kl_log_manager *manager, const struct kl_log_spec *spec,
                                     struct kl_log **log, struct kl_error *error)
{
    struct kl_error own_error;
    *log = NULL;
    const struct kl_log_name_text name = kl_log_name_format(spec->topic, spec->partition);
    struct kl_name_lock lock = { .name = kl_str_from(name.text) };
    kl_log_manager_lock_name(manager, &lock);
    const enum kl_status status = find_or_create(manager, spec, log, error ? error : &own_error);
    kl_log_manager_unlock_name(manager, &lock);
    return status;
}

size_t kl_log_manager_plan_dir(struct kl_log_manager *manager, const struct kl_log_spec *spec)
{
    struct kl_log *log = kl_log_manager_find(manager, spec->topic, spec->partition);
    struct kl_log_dir *dir = log ? kl_log_dir_of(log) : NULL;
    kl_log_release(log);
    if (!dir && choose_dir(manager, spec, &dir, NULL) != KL_OK) {
        dir = manager->dirs[0];
    }
    kl_log_dir_add_log(dir);
    return kl_log_dir_index(dir);
}

void kl_log_manager_end_plan(struct kl_log_manager *manager, size_t dir_index)
{
    kl_log_dir_remove_log(manager->dirs[dir_index]);
}

static bool is_name_locked(const struct kl_log_manager *manager, struct kl_str name)
{
    KL_LIST_EACH(link, &manager->locked_names) {
        if (kl_str_equal(KL_CONTAINER_OF(link, struct kl_name_lock, link)->name, name)) {
            return true;
        }
    }
    return false;
}

void kl_log_manager_lock_name(struct kl_log_manager *manager, struct kl_name_lock *lock)
{
    pthread_mutex_lock(&manager->topology_mutex);
    while (is_name_locked(manager, lock->name)) {
        pthread_cond_wait(&manager->name_unlocked, &manager->topology_mutex);
    }
    kl_list_push_back(&manager->locked_names, &lock->link);
    pthread_mutex_unlock(&manager->topology_mutex);
}

void kl_log_manager_unlock_name(struct kl_log_manager *manager, struct kl_name_lock *lock)
{
    pthread_mutex_lock(&manager->topology_mutex);
    kl_list_remove(&lock->link);
    pthread_cond_broadcast(&manager->name_unlocked);
    pthread_mutex_unlock(&manager->topology_mutex);
}

void kl_log_manager_set_log_dir(struct kl_log_manager *manager, struct kl_log *log,
                                struct kl_log_dir *dir)
{
    pthread_mutex_lock(&manager->mutex);
    kl_log_dir_remove_log(kl_log_dir_of(log));
    kl_log_dir_add_log(dir);
    kl_log_set_dir(log, dir);
    pthread_mutex_unlock(&manager->mutex);
}
