/* Reads and writes a log directory's four offset checkpoint files: recovery points, high
 * watermarks, log start offsets and cleaner offsets. */
#include <inttypes.h>

#include "checkpoint_file.h"
#include "dir/internal.h"
#include "klamm/base/logging.h"
#include "klamm/log/name.h"
#include "manager/manager.h"
#include "partition/log.h"

static const char *const file_names[KL_CHECKPOINT_COUNT] = {
    [KL_CHECKPOINT_RECOVERY_POINT] = "recovery-point-offset-checkpoint",
    [KL_CHECKPOINT_HIGH_WATERMARK] = "replication-offset-checkpoint",
    [KL_CHECKPOINT_START] = "log-start-offset-checkpoint",
    [KL_CHECKPOINT_CLEANER] = "cleaner-offset-checkpoint",
};

struct reading {
    struct kl_dir_checkpoints *saved;
    enum kl_checkpoint checkpoint;
};

static bool take_entry(void *arg, struct kl_str line)
{
    const struct reading *reading = arg;
    struct kl_dir_checkpoints *saved = reading->saved;
    struct kl_str topic;
    int64_t partition;
    int64_t offset;
    if (!kl_str_split(&line, ' ', &topic) ||
        !kl_checkpoint_take_number(&line, INT32_MAX, &partition) || !kl_str_to_i64(line, &offset)) {
        return false;
    }
    const struct kl_str name = kl_arena_str(
        &saved->arena, kl_str_from(kl_log_name_format(topic, (int32_t)partition).text));
    struct kl_saved_offsets *entry = kl_map_get(&saved->by_name, kl_str_bytes(name));
    if (!entry) {
        entry = KL_ARENA_NEW(&saved->arena, struct kl_saved_offsets);
        entry->name = name;
        kl_map_put(&saved->by_name, kl_str_bytes(name), entry);
    }
    entry->offsets[reading->checkpoint] = KL_MAX(offset, 0);
    entry->has_start |= reading->checkpoint == KL_CHECKPOINT_START;
    return true;
}

enum kl_status kl_log_dir_read_checkpoints(struct kl_log_dir *dir, struct kl_dir_checkpoints *saved,
                                           struct kl_error *error)
{
    for (enum kl_checkpoint checkpoint = 0; checkpoint < KL_CHECKPOINT_COUNT; checkpoint++) {
        struct reading reading = { saved, checkpoint };
        const struct kl_path path = kl_path_of("%s/%s", dir->path, file_names[checkpoint]);
        const enum kl_status status = kl_checkpoint_read(path.text, take_entry, &reading, error);
        if (status == KL_OK) {
            saved->has_recovery_points |= checkpoint == KL_CHECKPOINT_RECOVERY_POINT;
        } else if (status == KL_CORRUPT && checkpoint == KL_CHECKPOINT_START) {
            return kl_fail(
                error, KL_CORRUPT,
                "%s is malformed; repair it, or remove it and let deleted records reappear",
                path.text);
        } else if (status == KL_CORRUPT) {
            KL_WARN(STORAGE, "%s; going on without it", error->message);
            KL_MAP_EACH(struct kl_saved_offsets, entry, &saved->by_name) {
                entry->offsets[checkpoint] = 0;
            }
            kl_log_dir_mark_checkpoint_stale(dir, checkpoint);
        } else if (status != KL_NOT_FOUND) {
            return status;
        }
    }
    return KL_OK;
}

void kl_dir_checkpoints_fini(struct kl_dir_checkpoints *saved)
{
    kl_map_fini(&saved->by_name);
    kl_arena_fini(&saved->arena);
}

static enum kl_status write_file(struct kl_log_dir *dir, enum kl_checkpoint checkpoint,
                                 struct kl_error *error)
{
    struct kl_log_list logs = kl_log_manager_list_dir(dir->manager, dir);
    struct kl_buf lines = { 0 };
    size_t count = 0;
    KL_EACH(log, logs) {
        /* Kafka and Klamm both read a missing entry as 0. A start of 0 is still written if it is
         * below the local start, to show that the records in between may be in the remote tier. */
        const int64_t offset = kl_log_checkpoint_offset(*log, checkpoint);
        if (offset > 0 ||
            (checkpoint == KL_CHECKPOINT_START && kl_log_offsets(*log).local_start > 0)) {
            kl_buf_printf(&lines, "%s %" PRId32 " %" PRId64 "\n", kl_log_identity(*log)->topic.data,
                          kl_log_identity(*log)->partition, offset);
            count++;
        }
    }
    kl_log_list_fini(&logs);

    struct kl_buf text = { 0 };
    kl_checkpoint_format(&text, count, kl_buf_str(&lines));
    const enum kl_status status = kl_path_replace(
        kl_path_of("%s/%s", dir->path, file_names[checkpoint]).text, kl_buf_bytes(&text), error);
    kl_buf_fini(&text);
    kl_buf_fini(&lines);
    return status;
}

/* Forgets the logs that were among the first count to be removed. */
static void forget_removed_logs(struct kl_log_dir *dir, uint64_t count)
{
    pthread_mutex_lock(&dir->removed_mutex);
    KL_MAP_EACH(struct kl_removed_log, removed, &dir->removed_names) {
        if (removed->number < count) {
            kl_map_remove(&dir->removed_names, kl_str_bytes(kl_str_from(removed->name)));
            free(removed);
        }
    }
    pthread_mutex_unlock(&dir->removed_mutex);
}

static enum kl_status write_stale(struct kl_log_dir *dir, unsigned checkpoints,
                                  struct kl_error *error)
{
    if (atomic_load(&dir->is_offline)) {
        return kl_fail(error, KL_IO, "the log directory %s is offline", dir->path);
    }
    pthread_mutex_lock(&dir->removed_mutex);
    const uint64_t removal_count = dir->removal_count;
    pthread_mutex_unlock(&dir->removed_mutex);
    for (enum kl_checkpoint checkpoint = 0; checkpoint < KL_CHECKPOINT_COUNT; checkpoint++) {
        const unsigned bit = 1U << checkpoint;
        if (!(checkpoints & bit) || !(atomic_fetch_and(&dir->stale_checkpoints, ~bit) & bit)) {
            continue;
        }
        const enum kl_status status = write_file(dir, checkpoint, error);
        if (status != KL_OK) {
            atomic_fetch_or(&dir->stale_checkpoints, bit);
            return status;
        }
    }
    if (checkpoints == KL_ALL_CHECKPOINTS) {
        forget_removed_logs(dir, removal_count);
    }
    return KL_OK;
}

enum kl_status kl_log_dir_write_checkpoints(struct kl_log_dir *dir, unsigned checkpoints,
                                            struct kl_error *error)
{
    /* Before all logs are loaded, a write would drop the entries of the logs that are not loaded
     * yet. */
    if (!dir->holds_partitions || !kl_log_manager_is_loaded(dir->manager)) {
        return KL_OK;
    }
    pthread_mutex_lock(&dir->checkpoint_mutex);
    const enum kl_status status = write_stale(dir, checkpoints, error);
    pthread_mutex_unlock(&dir->checkpoint_mutex);
    return kl_log_dir_report(dir, status, error);
}

enum kl_status kl_log_dir_rewrite_checkpoints(struct kl_log_dir *dir, struct kl_error *error)
{
    atomic_fetch_or(&dir->stale_checkpoints, KL_ALL_CHECKPOINTS);
    return write_stale(dir, KL_ALL_CHECKPOINTS, error);
}

void kl_log_dir_note_removed_log(struct kl_log_dir *dir, struct kl_str name)
{
    pthread_mutex_lock(&dir->removed_mutex);
    struct kl_removed_log *removed = kl_map_get(&dir->removed_names, kl_str_bytes(name));
    if (!removed) {
        removed = kl_alloc(sizeof(*removed) + name.size + 1);
        memcpy(removed->name, name.data, name.size);
        removed->name[name.size] = '\0';
        kl_map_put(&dir->removed_names, kl_str_bytes(kl_str_from(removed->name)), removed);
    }
    removed->number = dir->removal_count++;
    atomic_fetch_or(&dir->stale_checkpoints, KL_ALL_CHECKPOINTS);
    pthread_mutex_unlock(&dir->removed_mutex);
}

enum kl_status kl_log_dir_purge_removed_log(struct kl_log_dir *dir, struct kl_str name,
                                            struct kl_error *error)
{
    pthread_mutex_lock(&dir->removed_mutex);
    const bool may_have_entries = kl_map_get(&dir->removed_names, kl_str_bytes(name)) != NULL;
    pthread_mutex_unlock(&dir->removed_mutex);
    if (!may_have_entries) {
        return KL_OK;
    }
    pthread_mutex_lock(&dir->checkpoint_mutex);
    const enum kl_status status = write_stale(dir, KL_ALL_CHECKPOINTS, error);
    pthread_mutex_unlock(&dir->checkpoint_mutex);
    return status;
}

void kl_log_dir_mark_checkpoint_stale(struct kl_log_dir *dir, enum kl_checkpoint checkpoint)
{
    /* Load before the read-modify-write, so that threads do not contend for the cache line. */
    if (!(atomic_load_explicit(&dir->stale_checkpoints, memory_order_relaxed) & 1U << checkpoint)) {
        atomic_fetch_or(&dir->stale_checkpoints, 1U << checkpoint);
    }
}

void kl_log_dir_mark_checkpoints_stale(struct kl_log_dir *dir, unsigned checkpoints)
{
    atomic_fetch_or(&dir->stale_checkpoints, checkpoints);
}

void kl_log_dir_lock_checkpoints(struct kl_log_dir *dir)
{
    pthread_mutex_lock(&dir->checkpoint_mutex);
}

void kl_log_dir_unlock_checkpoints(struct kl_log_dir *dir)
{
    pthread_mutex_unlock(&dir->checkpoint_mutex);
}
