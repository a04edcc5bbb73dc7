/* Opening the store and its directories, and freeing it. */
#include <sys/resource.h>

#include "klamm/metrics/metrics.h"
#include "partition/internal.h"

#define MIN_OPEN_FILES 16
#define MAX_DEFAULT_OPEN_FILES 65536

static const struct kl_uuid metadata_topic_id = { .bytes = { [15] = 1 } };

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
    store->dirs = KL_NEW_ARRAY(struct kl_log_dir, options->dir_count + 1);
    for (size_t i = 0; i < options->dir_count; i++) {
        kl_log_dir_init(&store->dirs[i], store, i, options->dirs[i]);
        store->dirs[i].holds_partitions = true;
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
    const enum kl_status status = kl_dir_list(dir->path, &arena, &listing, error);
    KL_EACH(entry, listing) {
        struct kl_str topic;
        int32_t partition;
        dir->store->has_partitions |=
            entry->is_directory &&
            kl_partition_name_parse(kl_str_from(entry->name), &topic, &partition);
    }
    kl_arena_fini(&arena);
    return status;
}

static enum kl_status check_against_earlier(struct kl_log_manager *store,
                                            const struct kl_log_dir *dir, struct kl_error *error)
{
    for (const struct kl_log_dir *other = store->dirs; other < dir; other++) {
        if (dir->cluster_id && other->cluster_id &&
            strcmp(dir->cluster_id, other->cluster_id) != 0) {
            return kl_fail(error, KL_INVALID, "%s belongs to cluster %s, but %s to cluster %s",
                           other->path, other->cluster_id, dir->path, dir->cluster_id);
        }
        if (kl_uuid_equal(dir->id, other->id)) {
            return kl_fail(error, KL_INVALID, "%s and %s have the same directory.id", other->path,
                           dir->path);
        }
    }
    if (!store->cluster_id) {
        store->cluster_id = kl_strdup(dir->cluster_id);
    }
    return KL_OK;
}

static enum kl_status open_dir(struct kl_log_manager *store, struct kl_log_dir *dir,
                               struct kl_error *error)
{
    KL_TRY(kl_log_dir_open(dir, store->node_id, error));
    KL_TRY(check_against_earlier(store, dir, error));
    KL_TRY(dir->holds_partitions ? look_for_partitions(dir, error) : KL_OK);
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
           strcmp(store->dirs[index].path, absolute ? absolute : path) != 0) {
        index++;
    }
    free(absolute);
    return index;
}

static enum kl_status open_metadata_dir(struct kl_log_manager *store, const char *path,
                                        struct kl_error *error)
{
    const size_t index = path ? find_dir(store, path) : 0;
    struct kl_log_dir *dir = &store->dirs[index];
    if (index < store->dir_count) {
        dir->holds_metadata = true;
        return atomic_load(&dir->is_offline)
                   ? kl_fail(error, KL_IO, "the metadata directory %s is unusable", dir->path)
                   : KL_OK;
    }
    kl_log_dir_init(dir, store, store->dir_count++, path);
    dir->holds_metadata = true;
    return open_dir(store, dir, error);
}

static enum kl_status open_dirs(struct kl_log_manager *store, const char *metadata_dir,
                                struct kl_error *error)
{
    size_t online_count = store->dir_count;
    for (size_t i = 0; i < store->dir_count; i++) {
        struct kl_log_dir *dir = &store->dirs[i];
        const enum kl_status status = open_dir(store, dir, error);
        if (status == KL_OK) {
            continue;
        }
        const bool is_mistake =
            status == KL_BUSY || status == KL_INVALID || status == KL_UNSUPPORTED;
        const bool holds_metadata = metadata_dir ? strcmp(metadata_dir, dir->path) == 0 : i == 0;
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
        const struct kl_log_dir *dir = &store->dirs[i];
        if (dir->cluster_id && strcmp(dir->cluster_id, cluster_id) != 0) {
            return kl_fail(error, KL_INVALID, "%s belongs to cluster %s, not to cluster %s",
                           dir->path, dir->cluster_id, cluster_id);
        }
    }
    for (size_t i = 0; i < store->dir_count; i++) {
        struct kl_log_dir *dir = &store->dirs[i];
        if (dir->has_identity || atomic_load(&dir->is_offline)) {
            continue;
        }
        KL_TRY(kl_log_dir_write_identity(dir, cluster_id, store->node_id, error));
        if (!dir->cluster_id) {
            dir->cluster_id = kl_strdup(cluster_id);
        }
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
    const int64_t epoch = store->dirs[0].clean_broker_epoch;
    for (size_t i = 0; i < store->dir_count; i++) {
        if (store->dirs[i].holds_partitions && store->dirs[i].clean_broker_epoch != epoch) {
            return -1;
        }
    }
    return atomic_load(&store->found_damage) ? -1 : epoch;
}

static enum kl_status load_metadata_log(struct kl_log *log, struct kl_error *error)
{
    const int64_t nothing_saved[KL_CHECKPOINT_COUNT] = { 0 };
    const struct kl_log_origin origin = { .saved = nothing_saved, .knows_recovery_point = true };
    KL_TRY(kl_dir_create(log->identity.path, error));
    KL_TRY(kl_log_load(log, &origin, error));
    return kl_uuid_is_zero(log->identity.topic_id)
               ? kl_log_write_topic_id(log, metadata_topic_id, error)
               : KL_OK;
}

enum kl_status kl_log_manager_open_metadata_log(struct kl_log_manager *store,
                                                const struct kl_log_config *config,
                                                struct kl_log **log, struct kl_error *error)
{
    struct kl_error own_error;
    struct kl_log_dir *dir = store->dirs;
    while (!dir->holds_metadata) {
        dir++;
    }
    *log = kl_log_new(dir, KL_STR(KL_METADATA_TOPIC), 0);
    (*log)->is_metadata = true;
    (*log)->config = *config;
    const enum kl_status status = load_metadata_log(*log, error ? error : &own_error);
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
    const struct kl_log_dir *dir = &store->dirs[dir_index];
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
        .total_bytes = atomic_load(&dir->total_bytes),
        .usable_bytes = atomic_load(&dir->usable_bytes),
    };
}

bool kl_log_manager_has_online_dir(const struct kl_log_manager *store, struct kl_uuid id)
{
    for (size_t i = 0; i < store->dir_count; i++) {
        if (!atomic_load(&store->dirs[i].is_offline) && kl_uuid_equal(store->dirs[i].id, id)) {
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
        kl_log_dir_fini(&store->dirs[i]);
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
    atomic_store(&store->dirs[dir_index].is_cordoned, is_cordoned);
}
