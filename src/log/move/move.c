/* Moving a log between directories. It is copied while it serves, and frozen only for the last few
 * writes and these steps:
 *
 *   1. The target's checkpoints get the log's offsets.
 *   2. The copy gets a file that names the partition and so says that it is complete.
 *   3. The original is renamed for deletion. From here on, the copy is the log.
 *   4. The copy takes the partition's name, and loses that file.
 *
 * After a crash, a complete copy finishes step 4 if the original is gone, and is deleted if not.
 * Compaction is the only thing that rewrites a segment, and it runs on this same thread. */
#include "klamm/log/move.h"

#include "klamm/base/logging.h"
#include "move/future_log.h"

#define MAX_NAME_BYTES 255

/* The log is frozen once the copy is no further behind than this. */
#define CAUGHT_UP_BYTES ((int64_t)(4 * KL_MIB))

void kl_log_move(struct kl_log *log, size_t dir_index)
{
    struct kl_log_manager *store = log->store;
    KL_ASSERT(dir_index < store->dir_count && store->dirs[dir_index].holds_partitions);
    log->move_target = &store->dirs[dir_index];
    atomic_store(&store->has_moves, true);
    kl_log_manager_wake(store);
}

bool kl_log_move_progress(const struct kl_log *log, size_t *dir_index, int64_t *copied_bytes)
{
    const struct kl_log_dir *target = log->move_target;
    *dir_index = target ? target->index : 0;
    *copied_bytes = log->moved_bytes;
    return target && target != log->dir;
}

static void set_home(struct kl_log *log, struct kl_log_dir *dir)
{
    /* Whoever is naming the old path in a message holds no lock, so it is kept. */
    KL_VEC_PUSH(&log->old_paths, (char *)log->identity.path);
    pthread_mutex_lock(&log->store->mutex);
    pthread_mutex_lock(&log->mutex);
    log->dir->log_count--;
    dir->log_count++;
    log->dir = dir;
    log->identity.dir_index = dir->index;
    log->identity.path = kl_format("%s/%s", dir->path, log->name.data);
    pthread_mutex_unlock(&log->mutex);
    pthread_mutex_unlock(&log->store->mutex);
}

static enum kl_status promote(const struct kl_log_dir *dir, const char *future, const char *name,
                              struct kl_error *error)
{
    const struct kl_path path = kl_path_of("%s/%s", dir->path, name);
    KL_TRY(kl_path_rename(future, path.text, error));
    KL_TRY(kl_dir_sync(dir->path, error));
    return kl_path_remove(kl_path_of("%s/" KL_MOVE_COMPLETE_FILE, path.text).text, error);
}

/* Steps 1 to 3, holding every lock. *at_fault is the directory that a failure is about. */
static enum kl_status change_home(struct kl_log_copy *copy, struct kl_log_dir **at_fault,
                                  struct kl_error *error)
{
    struct kl_log *log = copy->log;
    struct kl_log_dir *source = log->dir;
    const char *original = log->identity.path;
    const struct kl_path retired = kl_log_suffixed_path(log, source, "-delete");

    set_home(log, copy->target);
    enum kl_status status = kl_log_dir_rewrite_checkpoints(copy->target, error);
    if (status == KL_OK) {
        status = kl_path_replace(kl_path_of("%s/" KL_MOVE_COMPLETE_FILE, copy->path.text).text,
                                 kl_str_bytes(log->name), error);
    }
    if (status == KL_OK) {
        status = kl_dir_sync(copy->target->path, error);
    }
    if (status == KL_OK) {
        *at_fault = source;
        status = kl_path_rename(original, retired.text, error);
    }
    if (status != KL_OK) {
        set_home(log, source);
        /* Offsets that moved meanwhile marked only the target's checkpoints as stale. */
        atomic_fetch_or(&source->stale_checkpoints, KL_ALL_CHECKPOINTS);
        return status;
    }
    kl_log_close_files(log);
    kl_log_dir_discard(source, retired.text, 0);
    return kl_dir_sync(source->path, error);
}

/* The checkpoint locks keep either directory from acknowledging a new log start that a crash
 * could leave recorded only in the other. */
static enum kl_status finish_frozen(struct kl_log_copy *copy, struct kl_error *error)
{
    struct kl_log *log = copy->log;
    struct kl_log_dir *source = log->dir;
    struct kl_log_dir *at_fault = copy->target;
    KL_TRY(kl_log_check_usable(log, error));
    KL_TRY(kl_log_copy_pass(copy, true, error));

    struct kl_log_dir *first = KL_MIN(source, copy->target);
    struct kl_log_dir *second = KL_MAX(source, copy->target);
    pthread_mutex_lock(&first->checkpoint_mutex);
    pthread_mutex_lock(&second->checkpoint_mutex);
    enum kl_status status = change_home(copy, &at_fault, error);
    const bool has_moved = log->dir == copy->target;
    if (status == KL_OK) {
        at_fault = copy->target;
        status = promote(copy->target, copy->path.text, log->name.data, error);
    }
    pthread_mutex_unlock(&second->checkpoint_mutex);
    pthread_mutex_unlock(&first->checkpoint_mutex);

    kl_log_dir_bury_name(has_moved ? source : copy->target, log->name);
    if (has_moved && status != KL_OK) {
        /* The log cannot serve from a copy without its name. The next start settles it. */
        kl_log_dir_report(copy->target, KL_IO, error);
    }
    return kl_log_dir_report(at_fault, status, error);
}

static enum kl_status finish(struct kl_log_copy *copy, struct kl_error *error)
{
    struct kl_log *log = copy->log;
    pthread_mutex_lock(&log->store->topology_mutex);
    pthread_mutex_lock(&log->sync_mutex);
    kl_log_freeze(log);
    const enum kl_status status = finish_frozen(copy, error);
    kl_log_thaw(log);
    pthread_mutex_unlock(&log->sync_mutex);
    pthread_mutex_unlock(&log->store->topology_mutex);
    return status;
}

static enum kl_status copy_and_finish(struct kl_log_copy *copy, struct kl_error *error)
{
    const struct kl_path home = kl_path_of("%s/%s", copy->target->path, copy->log->name.data);
    struct kl_path_info info;
    if (kl_path_stat(home.text, &info, NULL) == KL_OK) {
        return kl_fail(error, KL_EXISTS, "%s is in the way", home.text);
    }
    kl_log_dir_measure(copy->target);
    const int64_t needed_bytes = kl_log_stats(copy->log).size_bytes +
                                 kl_log_manager_current_config(copy->log->store).reserved_bytes;
    if (copy->target->is_offline ||
        (copy->target->total_bytes > 0 && copy->target->usable_bytes < needed_bytes)) {
        return kl_fail(error, KL_NO_SPACE, "it is offline, or has too little room");
    }
    KL_TRY(kl_dir_create(copy->path.text, error));
    enum kl_status status = KL_AGAIN;
    while (status == KL_AGAIN) {
        KL_TRY(kl_log_copy_pass(copy, false, error));
        if (kl_log_stats(copy->log).size_bytes - copy->segment_bytes <= CAUGHT_UP_BYTES) {
            status = finish(copy, error);
        }
    }
    return status;
}

static enum kl_status move(struct kl_log *log, struct kl_log_dir *target)
{
    struct kl_log_manager *store = log->store;
    struct kl_log_copy copy = {
        .log = log,
        .target = target,
        .path = kl_log_suffixed_path(log, target, "-future"),
    };
    struct kl_error error;
    const enum kl_status status = copy_and_finish(&copy, &error);
    if (status == KL_OK) {
        KL_INFO(STORAGE, "moved %s to %s", log->name.data, target->path);
    } else if (status != KL_CANCELLED && status != KL_CLOSED) {
        KL_ERROR(STORAGE, "cannot move %s to %s: %s", log->name.data, target->path, error.message);
    }
    /* A complete copy that stayed could be taken for the log once that has been deleted. */
    if (log->dir != target && kl_path_remove(copy.path.text, &error) != KL_OK) {
        kl_log_dir_report(target, KL_IO, &error);
    }
    if (log->dir == target && store->on_log_changed) {
        store->on_log_changed(store->arg, log);
    }
    log->moved_bytes = 0;
    kl_log_copy_fini(&copy);
    return status;
}

void kl_log_manager_run_moves(struct kl_log_manager *store)
{
    if (!atomic_exchange(&store->has_moves, false)) {
        return;
    }
    struct kl_log_list logs = kl_log_manager_list(store);
    KL_EACH(log, logs) {
        struct kl_log_dir *target = (*log)->move_target;
        const bool is_due = target && target != (*log)->dir && !atomic_load(&store->is_stopping);
        /* After a cancellation, the wish that stands is a newer one, even if it is the same. */
        if (!is_due || move(*log, target) != KL_CANCELLED) {
            atomic_compare_exchange_strong(&(*log)->move_target, &target, NULL);
        }
    }
    kl_log_list_fini(&logs);
}

/* KL_OK if some directory has the partition, KL_NOT_FOUND if none does, and KL_IO if unknown. */
static enum kl_status look_for(const struct kl_log_manager *store, const char *name)
{
    enum kl_status found = KL_NOT_FOUND;
    for (size_t i = 0; i < store->dir_count && store->dirs[i].holds_partitions; i++) {
        struct kl_path_info info;
        const enum kl_status status =
            store->dirs[i].is_offline
                ? KL_IO
                : kl_path_stat(kl_path_of("%s/%s", store->dirs[i].path, name).text, &info, NULL);
        if (status == KL_OK) {
            return KL_OK;
        }
        found = status == KL_NOT_FOUND ? found : KL_IO;
    }
    return found;
}

/* A copy that Kafka left has no file to say whether it is complete, so it is deleted only if the
 * original is there. */
static enum kl_status settle(struct kl_log_dir *dir, struct kl_str entry, struct kl_error *error)
{
    const struct kl_path future = kl_path_of("%s/%s", dir->path, entry.data);
    struct kl_buf recorded = { 0 };
    const bool is_complete = kl_path_read(kl_path_of("%s/" KL_MOVE_COMPLETE_FILE, future.text).text,
                                          MAX_NAME_BYTES, &recorded, NULL) == KL_OK;
    const struct kl_str stem = { entry.data, (size_t)(strrchr(entry.data, '.') - entry.data) };
    const struct kl_path name =
        kl_path_of("%.*s", KL_STR_ARG(is_complete ? kl_buf_str(&recorded) : stem));
    kl_buf_fini(&recorded);

    struct kl_str topic;
    int32_t partition;
    if (!kl_partition_name_parse(kl_str_from(name.text), &topic, &partition)) {
        return KL_OK;
    }
    const enum kl_status original = look_for(dir->store, name.text);
    if (original == KL_OK) {
        KL_INFO(STORAGE, "deleting %s, the copy of an unfinished move", future.text);
        KL_TRY(kl_path_remove(future.text, error));
        return kl_dir_sync(dir->path, error);
    }
    return original == KL_NOT_FOUND && is_complete ? promote(dir, future.text, name.text, error)
                                                   : KL_OK;
}

enum kl_status kl_log_dir_settle_moves(struct kl_log_dir *dir, struct kl_error *error)
{
    struct kl_arena arena = { 0 };
    struct kl_dir_listing listing;
    enum kl_status status = kl_dir_list(dir->path, &arena, &listing, error);
    for (size_t i = 0; status == KL_OK && i < listing.count; i++) {
        const struct kl_str name = kl_str_from(listing.items[i].name);
        if (listing.items[i].is_directory && kl_str_ends_with(name, KL_STR("-future")) &&
            strchr(name.data, '.')) {
            status = settle(dir, name, error);
        }
    }
    kl_arena_fini(&arena);
    return status;
}
