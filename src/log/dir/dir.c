/* Tracks whether a log directory is online and how much space it has, and runs its delayed
 * deletions. */
#include <inttypes.h>

#include "dir/internal.h"
#include "klamm/base/logging.h"
#include "manager/manager.h"

#define MAX_DEFAULT_RESERVE_BYTES ((int64_t)(256 * KL_MIB))
#define DEFAULT_RESERVE_DIVISOR 20

static const char *const executor_names[KL_DISK_WORK_COUNT] = {
    [KL_DISK_WRITES] = "disk-writes",     [KL_DISK_SYNCS] = "disk-syncs",
    [KL_DISK_READS] = "disk-reads",       [KL_DISK_READ_AHEAD] = "disk-read-ahead",
    [KL_DISK_SENDS] = "disk-sends",       [KL_DISK_FLUSHES] = "disk-flushes",
    [KL_DISK_PERIODIC] = "disk-periodic",
};

struct kl_log_dir *kl_log_dir_new(struct kl_log_manager *manager, size_t index, const char *path,
                                  bool holds_partitions)
{
    struct kl_log_dir *dir = KL_NEW(struct kl_log_dir);
    dir->holds_partitions = holds_partitions;
    dir->manager = manager;
    dir->index = index;
    dir->path = kl_strdup(path);
    dir->clean_broker_epoch = -1;
    pthread_mutex_init(&dir->checkpoint_mutex, NULL);
    pthread_mutex_init(&dir->deletions_mutex, NULL);
    pthread_mutex_init(&dir->removed_mutex, NULL);
    for (size_t work = 0; work < KL_DISK_WORK_COUNT; work++) {
        dir->executors[work] = kl_executor_new(executor_names[work], 1);
    }
    kl_log_dir_resize_executors(dir, kl_log_manager_current_config(manager).io_threads);
    return dir;
}

void kl_log_dir_resize_executors(struct kl_log_dir *dir, size_t max_threads)
{
    for (size_t work = 0; work < KL_DISK_WORK_COUNT; work++) {
        /* No periodic task or round of compaction may wait for another. The scheduler and
         * log.cleaner.threads limit their number. */
        kl_executor_resize(dir->executors[work], work == KL_DISK_PERIODIC ? SIZE_MAX : max_threads);
    }
}

struct kl_executor *kl_log_dir_executor(const struct kl_log_dir *dir, enum kl_disk_work work)
{
    return dir->executors[work];
}

void kl_log_dir_free(struct kl_log_dir *dir)
{
    for (size_t work = 0; work < KL_DISK_WORK_COUNT; work++) {
        kl_executor_free(dir->executors[work]);
    }
    KL_EACH(deletions, dir->deletions) {
        free(deletions->path);
    }
    KL_VEC_FINI(&dir->deletions);
    KL_MAP_EACH(struct kl_removed_log, removed, &dir->removed_names) {
        free(removed);
    }
    kl_map_fini(&dir->removed_names);
    pthread_mutex_destroy(&dir->removed_mutex);
    pthread_mutex_destroy(&dir->deletions_mutex);
    pthread_mutex_destroy(&dir->checkpoint_mutex);
    kl_file_close(&dir->lock);
    free(dir->cluster_id);
    free(dir->path);
    free(dir);
}

struct kl_log_manager *kl_log_dir_manager(const struct kl_log_dir *dir)
{
    return dir->manager;
}

size_t kl_log_dir_index(const struct kl_log_dir *dir)
{
    return dir->index;
}

const char *kl_log_dir_path(const struct kl_log_dir *dir)
{
    return dir->path;
}

struct kl_uuid kl_log_dir_id(const struct kl_log_dir *dir)
{
    return dir->id;
}

bool kl_log_dir_holds_partitions(const struct kl_log_dir *dir)
{
    return dir->holds_partitions;
}

bool kl_log_dir_holds_metadata(const struct kl_log_dir *dir)
{
    return dir->holds_metadata;
}

void kl_log_dir_set_holds_metadata(struct kl_log_dir *dir)
{
    dir->holds_metadata = true;
}

const char *kl_log_dir_cluster_id(const struct kl_log_dir *dir)
{
    return dir->cluster_id;
}

bool kl_log_dir_was_clean(const struct kl_log_dir *dir)
{
    return dir->was_clean;
}

int64_t kl_log_dir_clean_broker_epoch(const struct kl_log_dir *dir)
{
    return dir->clean_broker_epoch;
}

bool kl_log_dir_is_offline(const struct kl_log_dir *dir)
{
    return atomic_load(&dir->is_offline);
}

bool kl_log_dir_is_full(const struct kl_log_dir *dir)
{
    return atomic_load(&dir->is_full);
}

void kl_log_dir_set_cordoned(struct kl_log_dir *dir, bool is_cordoned)
{
    atomic_store(&dir->is_cordoned, is_cordoned);
}

bool kl_log_dir_has_headroom(const struct kl_log_dir *dir)
{
    return atomic_load(&dir->headroom_bytes) > 0;
}

bool kl_log_dir_has_room_for(const struct kl_log_dir *dir, int64_t size)
{
    return atomic_load(&dir->headroom_bytes) > size;
}

void kl_log_dir_use_headroom(struct kl_log_dir *dir, int64_t size)
{
    atomic_fetch_sub(&dir->headroom_bytes, size);
}

void kl_log_dir_add_log(struct kl_log_dir *dir)
{
    dir->log_count++;
}

void kl_log_dir_remove_log(struct kl_log_dir *dir)
{
    dir->log_count--;
}

bool kl_log_dir_is_preferred(const struct kl_log_dir *dir, const struct kl_log_dir *than,
                             bool is_new_partition)
{
    const bool is_full = atomic_load(&dir->is_full);
    const bool is_cordoned = atomic_load(&dir->is_cordoned);
    if (is_cordoned != atomic_load(&than->is_cordoned)) {
        return !is_cordoned;
    }
    if (is_full != atomic_load(&than->is_full)) {
        return !is_full;
    }
    const bool may_be_mount_point = dir->next_usage.may_be_mount_point;
    if (is_new_partition && may_be_mount_point != than->next_usage.may_be_mount_point) {
        return !may_be_mount_point;
    }
    const bool is_slow = kl_log_dir_is_slow(dir);
    if (is_slow != kl_log_dir_is_slow(than)) {
        return !is_slow;
    }
    return dir->log_count < than->log_count;
}

struct kl_log_manager_dir kl_log_dir_describe(const struct kl_log_dir *dir)
{
    return (struct kl_log_manager_dir){
        .path = dir->path,
        .id = dir->id,
        .holds_partitions = dir->holds_partitions,
        .holds_metadata = dir->holds_metadata,
        .is_new = dir->is_new,
        .is_copy = dir->is_copy,
        .is_online = !atomic_load(&dir->is_offline),
        .is_cordoned = atomic_load(&dir->is_cordoned),
        .is_full = atomic_load(&dir->is_full),
        .is_stalled = atomic_load(&dir->is_stalled),
        .total_bytes = atomic_load(&dir->total_bytes),
        .usable_bytes = atomic_load(&dir->usable_bytes),
        .headroom_bytes = atomic_load(&dir->headroom_bytes),
        .device = dir->device,
    };
}

static void take_offline(struct kl_log_dir *dir, const char *cause)
{
    if (atomic_exchange(&dir->is_offline, true)) {
        return;
    }
    KL_ERROR(STORAGE, "the log directory %s is offline until the next start: %s", dir->path, cause);
    kl_log_manager_notify_dir_failed(dir->manager, dir->index);
}

enum kl_status kl_log_dir_report(struct kl_log_dir *dir, enum kl_status status,
                                 const struct kl_error *error)
{
    switch (status) {
    case KL_OK:
    case KL_AGAIN:
    case KL_CLOSED:
    case KL_CANCELLED:
        return status;
    case KL_NO_SPACE:
        if (!atomic_exchange(&dir->is_full, true)) {
            KL_LOG_LIMITED(STORAGE, ERROR, "refusing writes to %s: %s", dir->path, error->message);
        }
        return status;
    case KL_LIMIT:
        KL_LOG_LIMITED(STORAGE, WARN, "%s", error->message);
        return status;
    case KL_CORRUPT:
        KL_LOG_LIMITED(STORAGE, ERROR, "%s", error->message);
        return status;
    default:
        take_offline(dir, error->message);
        return KL_IO;
    }
}

void kl_log_dir_measure_space(struct kl_log_dir *dir)
{
    struct kl_error error;
    int64_t total;
    int64_t usable;
    if (atomic_load(&dir->is_offline) ||
        kl_log_dir_report(dir, kl_dir_space(dir->path, &total, &usable, &error), &error) != KL_OK) {
        return;
    }
    int64_t reserved = kl_log_manager_current_config(dir->manager).reserved_bytes;
    if (reserved < 0) {
        reserved = KL_MIN(total / DEFAULT_RESERVE_DIVISOR, MAX_DEFAULT_RESERVE_BYTES);
    }
    /* Some network file systems report a size of 0. Treat those as never full. */
    const int64_t headroom = total > 0 ? usable - reserved : INT64_MAX;
    atomic_store(&dir->total_bytes, total);
    atomic_store(&dir->usable_bytes, usable);
    atomic_store(&dir->reserved_bytes, reserved);
    atomic_store(&dir->headroom_bytes, headroom);

    const bool is_full = headroom <= 0;
    if (atomic_exchange(&dir->is_full, is_full) == is_full) {
        return;
    }
    if (is_full) {
        KL_ERROR(STORAGE,
                 "refusing writes to %s: %" PRId64 " bytes are free, and %" PRId64
                 " are reserved (klamm.log.dir.reserved.bytes)",
                 dir->path, usable, reserved);
    } else {
        KL_LOG_LIMITED(STORAGE, INFO, "accepting writes to %s again: %" PRId64 " bytes are free",
                       dir->path, usable);
    }
}

void kl_log_dir_delete_later(struct kl_log_dir *dir, const char *path, int64_t due_ms)
{
    pthread_mutex_lock(&dir->deletions_mutex);
    KL_VEC_PUSH(&dir->deletions, (struct kl_pending_deletion){ kl_strdup(path), due_ms });
    pthread_mutex_unlock(&dir->deletions_mutex);
}

void kl_log_dir_run_deletions(struct kl_log_dir *dir, int64_t now_ms)
{
    const bool is_full = atomic_load(&dir->is_full);
    KL_VEC(char *) due = { 0 };
    size_t kept = 0;
    pthread_mutex_lock(&dir->deletions_mutex);
    KL_EACH(deletions, dir->deletions) {
        if (is_full || deletions->due_ms <= now_ms) {
            KL_VEC_PUSH(&due, deletions->path);
        } else {
            dir->deletions.items[kept++] = *deletions;
        }
    }
    dir->deletions.count = kept;
    pthread_mutex_unlock(&dir->deletions_mutex);

    KL_EACH(path, due) {
        /* Files that are skipped here are deleted at the next startup. */
        struct kl_error error;
        const bool is_wanted =
            !atomic_load(&dir->is_offline) && !kl_log_manager_is_stopping(dir->manager);
        const enum kl_status status = is_wanted ? kl_path_remove(*path, &error) : KL_OK;
        if (status == KL_IO) {
            kl_log_dir_report(dir, status, &error);
        } else if (status != KL_OK) {
            KL_LOG_LIMITED(STORAGE, WARN, "%s", error.message);
        }
        free(*path);
    }
    if (is_full && due.count > 0) {
        kl_log_dir_measure_space(dir);
    }
    KL_VEC_FINI(&due);
}
