/* Moves a log to another log directory (KIP-113). The log is copied to a future log while it stays
 * in service. It is frozen only to copy the last few writes and for these steps:
 *
 *   1. Write the log's offsets to the destination's checkpoint files.
 *   2. Add a file to the future log that names the partition and marks the copy as complete.
 *   3. Rename the original for deletion. From then on, the future log is the only copy.
 *   4. Rename the future log to the partition's name, and delete the file from step 2.
 *
 * After a crash, a complete future log goes through step 4 if the original is gone, and is deleted
 * otherwise. Only compaction rewrites segments, and the move's claim on the log keeps it
 * from interfering with the copy. */
#include "move/move.h"

#include "klamm/base/logging.h"
#include "klamm/log/name.h"
#include "move/future_log.h"

/* The log is frozen once the future log is at most this many bytes behind. */
#define CAUGHT_UP_BYTES ((int64_t)(4 * KL_MIB))

static enum kl_status promote(const struct kl_log_dir *dir, const char *future, const char *name,
                              struct kl_error *error)
{
    const struct kl_path path = kl_path_of("%s/%s", kl_log_dir_path(dir), name);
    KL_TRY(kl_path_rename(future, path.text, error));
    KL_TRY(kl_dir_sync(kl_log_dir_path(dir), error));
    return kl_path_remove(kl_path_of("%s/" KL_MOVE_COMPLETE_FILE, path.text).text, error);
}

/* Steps 1 to 3. The caller holds all locks. *failed_dir is the directory to report a failure to. */
static enum kl_status switch_dir(struct kl_future_log *copy, struct kl_log_dir **failed_dir,
                                 struct kl_error *error)
{
    struct kl_log *log = copy->log;
    struct kl_log_dir *source = kl_log_dir_of(log);
    const char *original = kl_log_identity(log)->path;
    const struct kl_path deleted_path = kl_log_suffixed_path(log, source, "-delete");

    kl_log_manager_set_log_dir(kl_log_manager_of(log), log, copy->target);
    enum kl_status status = kl_log_dir_rewrite_checkpoints(copy->target, error);
    if (status == KL_OK) {
        status = kl_path_replace(kl_path_of("%s/" KL_MOVE_COMPLETE_FILE, copy->path.text).text,
                                 kl_str_bytes(kl_log_name(log)), error);
    }
    if (status == KL_OK) {
        status = kl_dir_sync(kl_log_dir_path(copy->target), error);
    }
    if (status == KL_OK) {
        *failed_dir = source;
        status = kl_path_rename(original, deleted_path.text, error);
    }
    if (status != KL_OK) {
        kl_log_manager_set_log_dir(kl_log_manager_of(log), log, source);
        /* Offsets that changed during the attempt marked only the destination's checkpoints as
         * stale. */
        kl_log_dir_mark_checkpoints_stale(source, KL_ALL_CHECKPOINTS);
        return status;
    }
    kl_log_close_files(log);
    kl_log_dir_delete_later(source, deleted_path.text, 0);
    return kl_dir_sync(kl_log_dir_path(source), error);
}

/* Completes the move of a frozen log. Both directories' checkpoints are locked, so that
 * DeleteRecords cannot acknowledge a log start offset that is checkpointed only in the directory
 * that does not hold the log after a crash. */
static enum kl_status finish_frozen(struct kl_future_log *copy, struct kl_error *error)
{
    struct kl_log *log = copy->log;
    struct kl_log_dir *source = kl_log_dir_of(log);
    struct kl_log_dir *failed_dir = copy->target;
    KL_TRY(kl_log_check_usable(log, error));
    KL_TRY(kl_future_log_copy(copy, true, error));

    const bool is_source_first = kl_log_dir_index(source) < kl_log_dir_index(copy->target);
    struct kl_log_dir *first = is_source_first ? source : copy->target;
    struct kl_log_dir *second = is_source_first ? copy->target : source;
    kl_log_dir_lock_checkpoints(first);
    kl_log_dir_lock_checkpoints(second);
    enum kl_status status = switch_dir(copy, &failed_dir, error);
    const bool has_moved = kl_log_dir_of(log) == copy->target;
    if (status == KL_OK) {
        failed_dir = copy->target;
        status = promote(copy->target, copy->path.text, kl_log_name(log).data, error);
    }
    kl_log_dir_unlock_checkpoints(second);
    kl_log_dir_unlock_checkpoints(first);

    kl_log_dir_note_removed_log(has_moved ? source : copy->target, kl_log_name(log));
    if (has_moved && status != KL_OK) {
        /* The log cannot be served until the future log is renamed. The next startup does that. */
        kl_log_dir_report(copy->target, KL_IO, error);
    }
    return kl_log_dir_report(failed_dir, status, error);
}

static enum kl_status finish(struct kl_future_log *copy, struct kl_error *error)
{
    struct kl_log *log = copy->log;
    struct kl_name_lock lock = { .name = kl_log_name(log) };
    kl_log_manager_lock_name(kl_log_manager_of(log), &lock);
    kl_log_lock_exclusive(log);
    const enum kl_status status = finish_frozen(copy, error);
    kl_log_unlock_exclusive(log);
    kl_log_manager_unlock_name(kl_log_manager_of(log), &lock);
    return status;
}

static enum kl_status copy_and_finish(struct kl_future_log *copy, struct kl_error *error)
{
    const struct kl_path destination =
        kl_path_of("%s/%s", kl_log_dir_path(copy->target), kl_log_name(copy->log).data);
    struct kl_path_info info;
    if (kl_path_stat(destination.text, &info, NULL) == KL_OK) {
        return kl_fail(error, KL_EXISTS, "%s already exists", destination.text);
    }
    kl_log_dir_measure_space(copy->target);
    if (kl_log_dir_is_offline(copy->target) ||
        !kl_log_dir_has_room_for(copy->target, kl_log_stats(copy->log).size_bytes)) {
        return kl_fail(error, KL_NO_SPACE,
                       "the destination is offline, or has too little free space");
    }
    KL_TRY(kl_dir_create(copy->path.text, error));
    enum kl_status status = KL_AGAIN;
    while (status == KL_AGAIN) {
        KL_TRY(kl_future_log_copy(copy, false, error));
        if (kl_log_stats(copy->log).size_bytes - copy->segment_bytes <= CAUGHT_UP_BYTES) {
            status = finish(copy, error);
        }
    }
    return status;
}

static enum kl_status move(struct kl_log *log, struct kl_log_dir *target)
{
    struct kl_log_manager *manager = kl_log_manager_of(log);
    struct kl_future_log copy = {
        .log = log,
        .target = target,
        .path = kl_log_suffixed_path(log, target, "-future"),
    };
    struct kl_error error;
    const enum kl_status status = copy_and_finish(&copy, &error);
    if (status == KL_OK) {
        KL_INFO(STORAGE, "moved %s to %s", kl_log_name(log).data, kl_log_dir_path(target));
    } else if (status != KL_CANCELLED && status != KL_CLOSED) {
        KL_ERROR(STORAGE, "cannot move %s to %s: %s", kl_log_name(log).data,
                 kl_log_dir_path(target), error.message);
    }
    /* Delete the future log of a failed move. If it is complete and the original is deleted later,
     * the next startup would promote it. */
    if (kl_log_dir_of(log) != target && kl_path_remove(copy.path.text, &error) != KL_OK) {
        kl_log_dir_report(target, KL_IO, &error);
    }
    if (kl_log_dir_of(log) == target) {
        kl_log_manager_notify_log_changed(manager, log);
    }
    kl_log_reset_moved_bytes(log);
    kl_future_log_fini(&copy);
    return status;
}

bool kl_log_dir_run_moves(struct kl_log_dir *dir)
{
    struct kl_log_manager *manager = kl_log_dir_manager(dir);
    struct kl_log_list logs = kl_log_manager_list_dir(manager, dir);
    bool is_complete = true;
    KL_EACH(log, logs) {
        struct kl_log_dir *target = kl_log_move_target(*log);
        if (!target || kl_log_manager_is_stopping(manager)) {
            continue;
        }
        if (!kl_log_try_claim(*log, dir)) {
            is_complete = false;
            continue;
        }
        /* After a cancellation, keep the request: it is a newer one, even if it names the same
         * directory. */
        if (target == dir || move(*log, target) != KL_CANCELLED) {
            kl_log_clear_move_target(*log, target);
        }
        kl_log_unclaim(*log);
        /* A request that came during the move is now the new directory's to run. */
        if (kl_log_dir_of(*log) != dir && kl_log_move_target(*log)) {
            kl_log_manager_schedule_moves(manager);
        }
    }
    kl_log_list_fini(&logs);
    return is_complete;
}

/* KL_OK if some log directory has the partition, KL_NOT_FOUND if none has, and KL_IO if an
 * unreadable directory may have it. */
static enum kl_status find_partition_dir(const struct kl_log_manager *manager, const char *name)
{
    enum kl_status found = KL_NOT_FOUND;
    for (size_t i = 0; i < kl_log_manager_dir_count(manager); i++) {
        const struct kl_log_dir *dir = kl_log_manager_dir_at(manager, i);
        if (!kl_log_dir_holds_partitions(dir)) {
            continue;
        }
        struct kl_path_info info;
        const enum kl_status status =
            kl_log_dir_is_offline(dir)
                ? KL_IO
                : kl_path_stat(kl_path_of("%s/%s", kl_log_dir_path(dir), name).text, &info, NULL);
        if (status == KL_OK) {
            return KL_OK;
        }
        found = status == KL_NOT_FOUND ? found : KL_IO;
    }
    return found;
}

/* Deletes a future log if the original exists, and promotes it if it is complete and the original
 * is gone. A future log that Kafka left has no completion marker, so it is never promoted. */
static enum kl_status recover_future_log(struct kl_log_dir *dir, struct kl_str entry,
                                         struct kl_error *error)
{
    const struct kl_path future = kl_path_of("%s/%s", kl_log_dir_path(dir), entry.data);
    struct kl_buf recorded = { 0 };
    const bool is_complete = kl_path_read(kl_path_of("%s/" KL_MOVE_COMPLETE_FILE, future.text).text,
                                          KL_MAX_LOG_NAME_BYTES, &recorded, NULL) == KL_OK;
    const struct kl_str stem = { entry.data, (size_t)(strrchr(entry.data, '.') - entry.data) };
    const struct kl_path name =
        kl_path_of("%.*s", KL_STR_ARG(is_complete ? kl_buf_str(&recorded) : stem));
    kl_buf_fini(&recorded);

    struct kl_str topic;
    int32_t partition;
    if (!kl_log_name_parse(kl_str_from(name.text), &topic, &partition)) {
        return KL_OK;
    }
    const enum kl_status original = find_partition_dir(kl_log_dir_manager(dir), name.text);
    if (original == KL_OK) {
        KL_INFO(STORAGE, "deleting %s, the copy of an unfinished move", future.text);
        KL_TRY(kl_path_remove(future.text, error));
        return kl_dir_sync(kl_log_dir_path(dir), error);
    }
    return original == KL_NOT_FOUND && is_complete ? promote(dir, future.text, name.text, error)
                                                   : KL_OK;
}

enum kl_status kl_log_dir_recover_moves(struct kl_log_dir *dir, struct kl_error *error)
{
    struct kl_arena arena = { 0 };
    struct kl_dir_listing listing;
    enum kl_status status = kl_dir_list(kl_log_dir_path(dir), &arena, &listing, error);
    for (size_t i = 0; status == KL_OK && i < listing.count; i++) {
        const struct kl_str name = kl_str_from(listing.items[i].name);
        if (listing.items[i].is_directory && kl_str_ends_with(name, KL_STR("-future")) &&
            strchr(name.data, '.')) {
            status = recover_future_log(dir, name, error);
        }
    }
    kl_arena_fini(&arena);
    return status;
}
