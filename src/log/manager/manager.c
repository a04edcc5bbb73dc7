/* Opening the store and its directories, and freeing it. */
#include <sys/resource.h>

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

static void add_dirs(struct kl_log_manager *store, const struct kl_log_manager_options *options)
{
    store->dirs = KL_NEW_ARRAY(struct kl_log_dir *, options->dir_count + 1);
    for (size_t i = 0; i < options->dir_count; i++) {
        store->dirs[i] = kl_log_dir_new(store, i, options->dirs[i], true);
    }
    store->dir_count = options->dir_count;
}

static struct kl_log_manager *store_new(const struct kl_log_manager_options *options)
{
    struct kl_log_manager *store = KL_NEW(struct kl_log_manager);
    store->node_id = options->node_id;
    store->workers = options->workers;
    store->config = options->config;
    store->on_start_raised = options->on_start_raised;
    store->on_log_changed = options->on_log_changed;
    store->assigned_directory = options->assigned_directory;
    store->arg = options->arg;
    add_dirs(store, options);
    kl_file_cache_init(&store->files, options->workers, open_file_limit(&options->config));
    atomic_init(&store->producer_budget.limit, options->config.max_producer_states);
    atomic_init(&store->producer_budget.expiration_ms, options->config.producer_id_expiration_ms);
    atomic_init(&store->shortest_flush_ms, INT64_MAX);
    pthread_mutex_init(&store->topology_mutex, NULL);
    pthread_mutex_init(&store->mutex, NULL);
    pthread_mutex_init(&store->wakeup_mutex, NULL);
    pthread_condattr_t monotonic;
    pthread_condattr_init(&monotonic);
    pthread_condattr_setclock(&monotonic, CLOCK_MONOTONIC);
    pthread_cond_init(&store->wakeup, &monotonic);
    pthread_condattr_destroy(&monotonic);
    return store;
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
            entry->is_directory &&
            kl_partition_name_parse(kl_str_from(entry->name), &topic, &partition);
    }
    kl_arena_fini(&arena);
    return status;
}

static enum kl_status check_against_earlier(struct kl_log_manager *store,
                                            const struct kl_log_dir *dir, struct kl_error *error)
{
    for (size_t i = 0; i < kl_log_dir_index(dir); i++) {
        const struct kl_log_dir *other = store->dirs[i];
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
    if (!store->cluster_id) {
        store->cluster_id = kl_strdup(kl_log_dir_cluster_id(dir));
    }
    return KL_OK;
}

static enum kl_status open_dir(struct kl_log_manager *store, struct kl_log_dir *dir,
                               struct kl_error *error)
{
    KL_TRY(kl_log_dir_open(dir, store->node_id, error));
    KL_TRY(check_against_earlier(store, dir, error));
    KL_TRY(kl_log_dir_holds_partitions(dir) ? look_for_partitions(dir, error) : KL_OK);
    kl_log_dir_spend_reserve(dir);
    kl_log_dir_measure(dir);
    return KL_OK;
}

/* The index of the directory that path names, or the count if it is none of the store's. */
static size_t find_dir(const struct kl_log_manager *store, const char *path)
{
    char *absolute = realpath(path, NULL);
    size_t index = 0;
    while (index < store->dir_count &&
           strcmp(kl_log_dir_path(store->dirs[index]), absolute ? absolute : path) != 0) {
        index++;
    }
    free(absolute);
    return index;
}

static enum kl_status open_metadata_dir(struct kl_log_manager *store, const char *path,
                                        struct kl_error *error)
{
    const size_t index = path ? find_dir(store, path) : 0;
    const bool is_separate = index == store->dir_count;
    if (is_separate) {
        store->dirs[store->dir_count++] = kl_log_dir_new(store, index, path, false);
    }
    struct kl_log_dir *dir = store->dirs[index];
    kl_log_dir_set_holds_metadata(dir);
    if (is_separate) {
        return open_dir(store, dir, error);
    }
    return kl_log_dir_is_offline(dir)
               ? kl_fail(error, KL_IO, "the metadata directory %s is unusable",
                         kl_log_dir_path(dir))
               : KL_OK;
}

static enum kl_status open_dirs(struct kl_log_manager *store, const char *metadata_dir,
                                struct kl_error *error)
{
    size_t online_count = store->dir_count;
    for (size_t i = 0; i < store->dir_count; i++) {
        struct kl_log_dir *dir = store->dirs[i];
        const enum kl_status status = open_dir(store, dir, error);
        if (status == KL_OK) {
            continue;
        }
        const bool is_mistake =
            status == KL_BUSY || status == KL_INVALID || status == KL_UNSUPPORTED;
        const bool holds_metadata =
            metadata_dir ? strcmp(metadata_dir, kl_log_dir_path(dir)) == 0 : i == 0;
        if (is_mistake || holds_metadata || --online_count == 0) {
            return status;
        }
        kl_log_dir_report(dir, KL_IO, error);
    }
    return open_metadata_dir(store, metadata_dir, error);
}

enum kl_status kl_log_manager_open(const struct kl_log_manager_options *options,
                                   struct kl_log_manager **store, struct kl_error *error)
{
    KL_ASSERT(options->dir_count > 0 || options->metadata_dir);
    struct kl_error own_error;
    *store = store_new(options);
    const enum kl_status status =
        open_dirs(*store, options->metadata_dir, error ? error : &own_error);
    if (status != KL_OK) {
        kl_log_manager_free(*store);
        *store = NULL;
        return status;
    }
    (*store)->on_dir_failed = options->on_dir_failed;
    (*store)->collector = kl_log_manager_collector_new(*store);
    return KL_OK;
}

const char *kl_log_manager_cluster_id(struct kl_log_manager *store)
{
    pthread_mutex_lock(&store->mutex);
    const char *cluster_id = store->cluster_id;
    pthread_mutex_unlock(&store->mutex);
    return cluster_id;
}

static enum kl_status identify(struct kl_log_manager *store, const char *cluster_id,
                               struct kl_error *error)
{
    for (size_t i = 0; i < store->dir_count; i++) {
        const struct kl_log_dir *dir = store->dirs[i];
        if (kl_log_dir_cluster_id(dir) && strcmp(kl_log_dir_cluster_id(dir), cluster_id) != 0) {
            return kl_fail(error, KL_INVALID, "%s belongs to cluster %s, not to cluster %s",
                           kl_log_dir_path(dir), kl_log_dir_cluster_id(dir), cluster_id);
        }
    }
    for (size_t i = 0; i < store->dir_count; i++) {
        KL_TRY(kl_log_dir_write_identity(store->dirs[i], cluster_id, store->node_id, error));
    }
    pthread_mutex_lock(&store->mutex);
    if (!store->cluster_id) {
        store->cluster_id = kl_strdup(cluster_id);
    }
    pthread_mutex_unlock(&store->mutex);
    return KL_OK;
}

enum kl_status kl_log_manager_identify(struct kl_log_manager *store, const char *cluster_id,
                                       struct kl_error *error)
{
    if (cluster_id[0] == '\0' || strpbrk(cluster_id, "\\\r\n")) {
        return kl_fail(error, KL_INVALID, "\"%s\" cannot be a cluster id", cluster_id);
    }
    pthread_mutex_lock(&store->topology_mutex);
    const enum kl_status status = identify(store, cluster_id, error);
    pthread_mutex_unlock(&store->topology_mutex);
    return status;
}

bool kl_log_manager_has_partitions(const struct kl_log_manager *store)
{
    return store->has_partitions;
}

int64_t kl_log_manager_previous_broker_epoch(const struct kl_log_manager *store)
{
    const int64_t epoch = kl_log_dir_clean_broker_epoch(store->dirs[0]);
    for (size_t i = 0; i < store->dir_count; i++) {
        if (kl_log_dir_holds_partitions(store->dirs[i]) &&
            kl_log_dir_clean_broker_epoch(store->dirs[i]) != epoch) {
            return -1;
        }
    }
    return atomic_load(&store->found_damage) ? -1 : epoch;
}

enum kl_status kl_log_manager_open_metadata_log(struct kl_log_manager *store,
                                                const struct kl_log_config *config,
                                                struct kl_log **log, struct kl_error *error)
{
    struct kl_error own_error;
    *log = kl_log_new(kl_log_manager_metadata_log_dir(store), KL_STR(KL_METADATA_TOPIC), 0);
    const enum kl_status status = kl_log_load_metadata(*log, config, error ? error : &own_error);
    if (status != KL_OK) {
        kl_log_release(*log);
        *log = NULL;
        return status;
    }
    pthread_mutex_lock(&store->topology_mutex);
    KL_ASSERT(!store->metadata_log);
    kl_log_retain(*log);
    store->metadata_log = *log;
    pthread_mutex_unlock(&store->topology_mutex);
    return KL_OK;
}

struct kl_log_manager_config kl_log_manager_current_config(struct kl_log_manager *store)
{
    pthread_mutex_lock(&store->mutex);
    const struct kl_log_manager_config config = store->config;
    pthread_mutex_unlock(&store->mutex);
    return config;
}

void kl_log_manager_configure(struct kl_log_manager *store,
                              const struct kl_log_manager_config *config)
{
    pthread_mutex_lock(&store->mutex);
    store->config = *config;
    pthread_mutex_unlock(&store->mutex);
    atomic_store(&store->files.limit, open_file_limit(config));
    atomic_store(&store->producer_budget.limit, config->max_producer_states);
    atomic_store(&store->producer_budget.expiration_ms, config->producer_id_expiration_ms);
    kl_log_manager_wake(store);
}

size_t kl_log_manager_max_open_files(const struct kl_log_manager *store)
{
    return atomic_load(&store->files.limit);
}

size_t kl_log_manager_dir_count(const struct kl_log_manager *store)
{
    return store->dir_count;
}

struct kl_log_manager_dir kl_log_manager_dir(struct kl_log_manager *store, size_t dir_index)
{
    KL_ASSERT(dir_index < store->dir_count);
    return kl_log_dir_describe(store->dirs[dir_index]);
}

bool kl_log_manager_has_online_dir(const struct kl_log_manager *store, struct kl_uuid id)
{
    for (size_t i = 0; i < store->dir_count; i++) {
        if (!kl_log_dir_is_offline(store->dirs[i]) &&
            kl_uuid_equal(kl_log_dir_id(store->dirs[i]), id)) {
            return true;
        }
    }
    return false;
}

void kl_log_manager_free(struct kl_log_manager *store)
{
    if (!store) {
        return;
    }
    kl_collector_free(store->collector);
    kl_log_manager_stop_threads(store);
    kl_workers_drain(store->workers);
    KL_MAP_EACH(struct kl_log, log, &store->logs) {
        kl_log_release(log);
    }
    kl_map_fini(&store->logs);
    kl_log_release(store->metadata_log);
    kl_file_cache_fini(&store->files);
    for (size_t i = 0; i < store->dir_count; i++) {
        kl_log_dir_free(store->dirs[i]);
    }
    pthread_cond_destroy(&store->wakeup);
    pthread_mutex_destroy(&store->wakeup_mutex);
    pthread_mutex_destroy(&store->mutex);
    pthread_mutex_destroy(&store->topology_mutex);
    free(store->cluster_id);
    free(store->dirs);
    free(store);
}

void kl_log_manager_cordon(struct kl_log_manager *store, size_t dir_index, bool is_cordoned)
{
    KL_ASSERT(dir_index < store->dir_count);
    kl_log_dir_set_cordoned(store->dirs[dir_index], is_cordoned);
}

void kl_log_manager_measure_space(struct kl_log_manager *store)
{
    for (size_t i = 0; i < store->dir_count; i++) {
        kl_log_dir_measure(store->dirs[i]);
    }
}

struct kl_log_dir *kl_log_manager_dir_at(const struct kl_log_manager *store, size_t dir_index)
{
    KL_ASSERT(dir_index < store->dir_count);
    return store->dirs[dir_index];
}

struct kl_log_dir *kl_log_manager_metadata_log_dir(const struct kl_log_manager *store)
{
    size_t index = 0;
    while (!kl_log_dir_holds_metadata(store->dirs[index])) {
        index++;
    }
    return store->dirs[index];
}

struct kl_workers *kl_log_manager_workers(const struct kl_log_manager *store)
{
    return store->workers;
}

struct kl_file_cache *kl_log_manager_file_cache(struct kl_log_manager *store)
{
    return &store->files;
}

struct kl_producer_budget *kl_log_manager_producer_budget(struct kl_log_manager *store)
{
    return &store->producer_budget;
}

void kl_log_manager_notify_dir_failed(const struct kl_log_manager *store, size_t dir_index)
{
    if (store->on_dir_failed) {
        store->on_dir_failed(store->arg, dir_index);
    }
}

void kl_log_manager_notify_log_changed(const struct kl_log_manager *store, struct kl_log *log)
{
    if (store->on_log_changed) {
        store->on_log_changed(store->arg, log);
    }
}
