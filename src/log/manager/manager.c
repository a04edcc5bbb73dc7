/* Opens, configures and frees the log manager and its log directories. */
#include <sys/resource.h>

#include "cleaner/budget.h"
#include "klamm/base/clock.h"
#include "klamm/log/move.h"
#include "klamm/log/name.h"
#include "klamm/log/space.h"
#include "klamm/metrics/metrics.h"
#include "manager/internal.h"

#define MIN_OPEN_FILES 16
#define MAX_DEFAULT_OPEN_FILES 65536

static size_t open_file_limit(const struct kl_log_manager_config *config)
{
    struct rlimit limit;
    if (config->max_open_files > 0) {
        return (size_t)config->max_open_files;
    }
    if (getrlimit(RLIMIT_NOFILE, &limit) != 0) {
        return MIN_OPEN_FILES;
    }
    const size_t share = KL_MIN(limit.rlim_cur / 4, MAX_DEFAULT_OPEN_FILES);
    return KL_MAX(share, MIN_OPEN_FILES);
}

static void add_dir(struct kl_log_manager *manager, const char *path, bool holds_partitions)
{
    const size_t index = manager->dir_count++;
    manager->dirs[index] = kl_log_dir_new(manager, index, path, holds_partitions);
    kl_log_manager_init_tasks(manager, index);
}

static void add_dirs(struct kl_log_manager *manager, const struct kl_log_manager_options *options)
{
    manager->dirs = KL_NEW_ARRAY(struct kl_log_dir *, options->dir_count + 1);
    manager->tasks = KL_NEW_ARRAY(struct kl_dir_tasks, options->dir_count + 1);
    for (size_t i = 0; i < options->dir_count; i++) {
        add_dir(manager, options->dirs[i], true);
    }
}

static struct kl_log_manager *manager_new(const struct kl_log_manager_options *options)
{
    struct kl_log_manager *manager = KL_NEW(struct kl_log_manager);
    manager->node_id = options->node_id;
    manager->config = options->config;
    manager->on_start_raised = options->on_start_raised;
    manager->on_log_changed = options->on_log_changed;
    manager->assigned_directory = options->assigned_directory;
    manager->arg = options->arg;
    kl_file_cache_init(&manager->files, open_file_limit(&options->config));
    atomic_init(&manager->producer_budget.limit, options->config.max_producer_states);
    atomic_init(&manager->producer_budget.expiration_ms, options->config.producer_id_expiration_ms);
    atomic_init(&manager->shortest_flush_ms, INT64_MAX);
    pthread_mutex_init(&manager->topology_mutex, NULL);
    pthread_cond_init(&manager->name_unlocked, NULL);
    kl_list_init(&manager->locked_names);
    pthread_mutex_init(&manager->mutex, NULL);
    pthread_mutex_init(&manager->wakeup_mutex, NULL);
    kl_monotonic_cond_init(&manager->wakeup);
    manager->cleaner_budget = kl_cleaner_budget_new(options->dir_count);
    add_dirs(manager, options);
    return manager;
}

static enum kl_status look_for_partitions(struct kl_log_dir *dir, struct kl_error *error)
{
    struct kl_arena arena = { 0 };
    struct kl_dir_listing listing;
    const enum kl_status status = kl_dir_list(kl_log_dir_path(dir), &arena, &listing, error);
    KL_EACH(entry, listing) {
        struct kl_str topic;
        int32_t partition;
        kl_log_dir_manager(dir)->has_partitions |=
            entry->is_directory && kl_log_name_parse(kl_str_from(entry->name), &topic, &partition);
    }
    kl_arena_fini(&arena);
    return status;
}

static enum kl_status check_against_earlier(struct kl_log_manager *manager,
                                            const struct kl_log_dir *dir, struct kl_error *error)
{
    for (size_t i = 0; i < kl_log_dir_index(dir); i++) {
        const struct kl_log_dir *other = manager->dirs[i];
        if (kl_log_dir_cluster_id(dir) && kl_log_dir_cluster_id(other) &&
            strcmp(kl_log_dir_cluster_id(dir), kl_log_dir_cluster_id(other)) != 0) {
            return kl_fail(error, KL_INVALID, "%s belongs to cluster %s, but %s to cluster %s",
                           kl_log_dir_path(other), kl_log_dir_cluster_id(other),
                           kl_log_dir_path(dir), kl_log_dir_cluster_id(dir));
        }
        if (kl_uuid_equal(kl_log_dir_id(dir), kl_log_dir_id(other))) {
            return kl_fail(error, KL_INVALID, "%s and %s have the same directory.id",
                           kl_log_dir_path(other), kl_log_dir_path(dir));
        }
    }
    if (!manager->cluster_id) {
        manager->cluster_id = kl_strdup(kl_log_dir_cluster_id(dir));
    }
    return KL_OK;
}

static enum kl_status open_dir(struct kl_log_manager *manager, struct kl_log_dir *dir,
                               struct kl_error *error)
{
    KL_TRY(kl_log_dir_open(dir, manager->node_id, error));
    KL_TRY(check_against_earlier(manager, dir, error));
    KL_TRY(kl_log_dir_holds_partitions(dir) ? look_for_partitions(dir, error) : KL_OK);
    kl_log_dir_release_reserve(dir);
    kl_log_dir_measure_space(dir);
    return KL_OK;
}

/* The index of the directory at path, or dir_count if the manager has no such directory. */
static size_t find_dir(const struct kl_log_manager *manager, const char *path)
{
    char *absolute = realpath(path, NULL);
    size_t index = 0;
    while (index < manager->dir_count &&
           strcmp(kl_log_dir_path(manager->dirs[index]), absolute ? absolute : path) != 0) {
        index++;
    }
    free(absolute);
    return index;
}

static enum kl_status open_metadata_dir(struct kl_log_manager *manager, const char *path,
                                        struct kl_error *error)
{
    const size_t index = path ? find_dir(manager, path) : 0;
    const bool is_separate = index == manager->dir_count;
    if (is_separate) {
        add_dir(manager, path, false);
    }
    struct kl_log_dir *dir = manager->dirs[index];
    kl_log_dir_set_holds_metadata(dir);
    if (is_separate) {
        return open_dir(manager, dir, error);
    }
    return kl_log_dir_is_offline(dir)
               ? kl_fail(error, KL_IO, "the metadata directory %s is unusable",
                         kl_log_dir_path(dir))
               : KL_OK;
}

static enum kl_status open_dirs(struct kl_log_manager *manager, const char *metadata_dir,
                                struct kl_error *error)
{
    size_t online_count = manager->dir_count;
    for (size_t i = 0; i < manager->dir_count; i++) {
        struct kl_log_dir *dir = manager->dirs[i];
        const enum kl_status status = open_dir(manager, dir, error);
        if (status == KL_OK) {
            continue;
        }
        const bool is_misconfigured =
            status == KL_BUSY || status == KL_INVALID || status == KL_UNSUPPORTED;
        const bool holds_metadata =
            metadata_dir ? strcmp(metadata_dir, kl_log_dir_path(dir)) == 0 : i == 0;
        if (is_misconfigured || holds_metadata || --online_count == 0) {
            return status;
        }
        kl_log_dir_report(dir, KL_IO, error);
    }
    return open_metadata_dir(manager, metadata_dir, error);
}

enum kl_status kl_log_manager_open(const struct kl_log_manager_options *options,
                                   struct kl_log_manager **manager, struct kl_error *error)
{
    KL_ASSERT(options->dir_count > 0 || options->metadata_dir);
    struct kl_error own_error;
    *manager = manager_new(options);
    const enum kl_status status =
        open_dirs(*manager, options->metadata_dir, error ? error : &own_error);
    if (status != KL_OK) {
        kl_log_manager_free(*manager);
        *manager = NULL;
        return status;
    }
    (*manager)->on_dir_failed = options->on_dir_failed;
    (*manager)->collector = kl_log_manager_collector_new(*manager);
    return KL_OK;
}

const char *kl_log_manager_cluster_id(struct kl_log_manager *manager)
{
    pthread_mutex_lock(&manager->mutex);
    const char *cluster_id = manager->cluster_id;
    pthread_mutex_unlock(&manager->mutex);
    return cluster_id;
}

static enum kl_status identify(struct kl_log_manager *manager, const char *cluster_id,
                               struct kl_error *error)
{
    for (size_t i = 0; i < manager->dir_count; i++) {
        const struct kl_log_dir *dir = manager->dirs[i];
        if (kl_log_dir_cluster_id(dir) && strcmp(kl_log_dir_cluster_id(dir), cluster_id) != 0) {
            return kl_fail(error, KL_INVALID, "%s belongs to cluster %s, not to cluster %s",
                           kl_log_dir_path(dir), kl_log_dir_cluster_id(dir), cluster_id);
        }
    }
    for (size_t i = 0; i < manager->dir_count; i++) {
        KL_TRY(kl_log_dir_write_meta_properties(manager->dirs[i], cluster_id, manager->node_id,
                                                error));
    }
    pthread_mutex_lock(&manager->mutex);
    if (!manager->cluster_id) {
        manager->cluster_id = kl_strdup(cluster_id);
    }
    pthread_mutex_unlock(&manager->mutex);
    return KL_OK;
}

enum kl_status kl_log_manager_identify(struct kl_log_manager *manager, const char *cluster_id,
                                       struct kl_error *error)
{
    if (cluster_id[0] == '\0' || strpbrk(cluster_id, "\\\r\n")) {
        return kl_fail(error, KL_INVALID, "\"%s\" cannot be a cluster id", cluster_id);
    }
    pthread_mutex_lock(&manager->topology_mutex);
    const enum kl_status status = identify(manager, cluster_id, error);
    pthread_mutex_unlock(&manager->topology_mutex);
    return status;
}

bool kl_log_manager_has_partitions(const struct kl_log_manager *manager)
{
    return manager->has_partitions;
}

int64_t kl_log_manager_previous_broker_epoch(const struct kl_log_manager *manager)
{
    const int64_t epoch = kl_log_dir_clean_broker_epoch(manager->dirs[0]);
    for (size_t i = 0; i < manager->dir_count; i++) {
        if (kl_log_dir_holds_partitions(manager->dirs[i]) &&
            kl_log_dir_clean_broker_epoch(manager->dirs[i]) != epoch) {
            return -1;
        }
    }
    return atomic_load(&manager->found_damage) ? -1 : epoch;
}

enum kl_status kl_log_manager_open_metadata_log(struct kl_log_manager *manager,
                                                const struct kl_log_config *config,
                                                struct kl_log **log, struct kl_error *error)
{
    struct kl_error own_error;
    *log = kl_log_new(kl_log_manager_metadata_log_dir(manager), KL_STR(KL_METADATA_TOPIC), 0);
    const enum kl_status status = kl_log_load_metadata(*log, config, error ? error : &own_error);
    if (status != KL_OK) {
        kl_log_release(*log);
        *log = NULL;
        return status;
    }
    pthread_mutex_lock(&manager->topology_mutex);
    KL_ASSERT(!manager->metadata_log);
    kl_log_retain(*log);
    manager->metadata_log = *log;
    pthread_mutex_unlock(&manager->topology_mutex);
    return KL_OK;
}

struct kl_log_manager_config kl_log_manager_current_config(struct kl_log_manager *manager)
{
    pthread_mutex_lock(&manager->mutex);
    struct kl_log_manager_config config = manager->config;
    pthread_mutex_unlock(&manager->mutex);
    const int64_t move_limit = atomic_load(&manager->move_limit);
    if (move_limit > 0) {
        config.move_max_bytes_per_second = KL_MIN(config.move_max_bytes_per_second, move_limit);
    }
    return config;
}

void kl_log_manager_limit_moves(struct kl_log_manager *manager, int64_t bytes_per_second)
{
    if (atomic_exchange(&manager->move_limit, bytes_per_second) != bytes_per_second) {
        kl_log_manager_wake(manager);
    }
}

void kl_log_manager_configure(struct kl_log_manager *manager,
                              const struct kl_log_manager_config *config)
{
    pthread_mutex_lock(&manager->mutex);
    manager->config = *config;
    pthread_mutex_unlock(&manager->mutex);
    for (size_t i = 0; i < manager->dir_count; i++) {
        kl_log_dir_resize_executors(manager->dirs[i], config->io_threads);
    }
    atomic_store(&manager->files.limit, open_file_limit(config));
    atomic_store(&manager->producer_budget.limit, config->max_producer_states);
    atomic_store(&manager->producer_budget.expiration_ms, config->producer_id_expiration_ms);
    kl_log_manager_request_task(manager, KL_TASK_SCRUB);
}

size_t kl_log_manager_max_open_files(const struct kl_log_manager *manager)
{
    return atomic_load(&manager->files.limit);
}

size_t kl_log_manager_dir_count(const struct kl_log_manager *manager)
{
    return manager->dir_count;
}

size_t kl_log_manager_partition_dir_count(const struct kl_log_manager *manager)
{
    return manager->dir_count - !kl_log_dir_holds_partitions(manager->dirs[manager->dir_count - 1]);
}

struct kl_log_manager_dir kl_log_manager_dir(struct kl_log_manager *manager, size_t dir_index)
{
    KL_ASSERT(dir_index < manager->dir_count);
    return kl_log_dir_describe(manager->dirs[dir_index]);
}

bool kl_log_manager_has_online_dir(const struct kl_log_manager *manager, struct kl_uuid id)
{
    for (size_t i = 0; i < manager->dir_count; i++) {
        if (!kl_log_dir_is_offline(manager->dirs[i]) &&
            kl_uuid_equal(kl_log_dir_id(manager->dirs[i]), id)) {
            return true;
        }
    }
    return false;
}

bool kl_log_manager_is_idle(const struct kl_log_manager *manager)
{
    bool is_idle = true;
    for (size_t i = 0; i < manager->dir_count; i++) {
        for (enum kl_disk_work work = 0; work < KL_DISK_WORK_COUNT; work++) {
            const struct kl_executor_stats stats =
                kl_executor_stats(kl_log_dir_executor(manager->dirs[i], work));
            is_idle &= work == KL_DISK_PERIODIC || stats.queued + stats.running == 0;
        }
    }
    return is_idle;
}

void kl_log_manager_drain(struct kl_log_manager *manager)
{
    /* A job may submit another to an executor that has already been drained. */
    for (bool is_busy = true; is_busy;) {
        is_busy = false;
        for (size_t i = 0; i < manager->dir_count; i++) {
            for (enum kl_disk_work work = 0; work < KL_DISK_WORK_COUNT; work++) {
                is_busy |= kl_executor_drain(kl_log_dir_executor(manager->dirs[i], work));
            }
        }
    }
}

void kl_log_manager_free(struct kl_log_manager *manager)
{
    if (!manager) {
        return;
    }
    kl_collector_free(manager->collector);
    kl_log_manager_stop_tasks(manager);
    kl_log_manager_drain(manager);
    KL_MAP_EACH(struct kl_log, log, &manager->logs) {
        kl_log_release(log);
    }
    kl_map_fini(&manager->logs);
    kl_log_release(manager->metadata_log);
    kl_file_cache_fini(&manager->files);
    for (size_t i = 0; i < manager->dir_count; i++) {
        kl_log_dir_free(manager->dirs[i]);
    }
    kl_cleaner_budget_free(manager->cleaner_budget);
    pthread_cond_destroy(&manager->wakeup);
    pthread_mutex_destroy(&manager->wakeup_mutex);
    pthread_mutex_destroy(&manager->mutex);
    pthread_cond_destroy(&manager->name_unlocked);
    pthread_mutex_destroy(&manager->topology_mutex);
    free(manager->cluster_id);
    free(manager->tasks);
    free(manager->dirs);
    free(manager);
}

void kl_log_manager_cordon(struct kl_log_manager *manager, size_t dir_index, bool is_cordoned)
{
    KL_ASSERT(dir_index < manager->dir_count);
    kl_log_dir_set_cordoned(manager->dirs[dir_index], is_cordoned);
}

void kl_log_manager_measure_space(struct kl_log_manager *manager)
{
    for (size_t i = 0; i < manager->dir_count; i++) {
        kl_log_dir_measure_space(manager->dirs[i]);
    }
}

struct kl_log_dir *kl_log_manager_dir_at(const struct kl_log_manager *manager, size_t dir_index)
{
    KL_ASSERT(dir_index < manager->dir_count);
    return manager->dirs[dir_index];
}

struct kl_log_dir *kl_log_manager_metadata_log_dir(const struct kl_log_manager *manager)
{
    size_t index = 0;
    while (!kl_log_dir_holds_metadata(manager->dirs[index])) {
        index++;
    }
    return manager->dirs[index];
}

struct kl_executor *kl_log_manager_executor(const struct kl_log_manager *manager, size_t dir_index,
                                            enum kl_disk_work work)
{
    return kl_log_dir_executor(kl_log_manager_dir_at(manager, dir_index), work);
}

struct kl_file_cache *kl_log_manager_file_cache(struct kl_log_manager *manager)
{
    return &manager->files;
}

struct kl_producer_budget *kl_log_manager_producer_budget(struct kl_log_manager *manager)
{
    return &manager->producer_budget;
}

struct kl_cleaner_budget *kl_log_manager_cleaner_budget(struct kl_log_manager *manager)
{
    return manager->cleaner_budget;
}

void kl_log_manager_notify_dir_failed(const struct kl_log_manager *manager, size_t dir_index)
{
    if (manager->on_dir_failed) {
        manager->on_dir_failed(manager->arg, dir_index);
    }
}

void kl_log_manager_notify_log_changed(const struct kl_log_manager *manager, struct kl_log *log)
{
    if (manager->on_log_changed) {
        manager->on_log_changed(manager->arg, log);
    }
}
