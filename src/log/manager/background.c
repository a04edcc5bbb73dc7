/* The log manager's two background threads. The scheduler thread, which ps shows as
 * "log-scheduler", runs the periodic tasks. The cleaner thread runs moves, compaction and the
 * scrubber. */
#include <time.h>

#include "klamm/base/clock.h"
#include "manager/internal.h"
#include "move/move.h"
#include "scrubber/scrubber.h"

#define SPACE_INTERVAL_MS 1000
#define FULL_PRODUCERS_INTERVAL_MS 5000
#define MIN_FLUSH_INTERVAL_MS 10

static void manage_disk_space(struct kl_log_manager *manager, int64_t now_ms)
{
    for (size_t i = 0; i < manager->dir_count; i++) {
        kl_log_dir_measure_space(manager->dirs[i]);
        kl_log_dir_run_deletions(manager->dirs[i], now_ms);
        kl_log_dir_create_reserve(manager->dirs[i]);
    }
}

static void for_each_log(struct kl_log_manager *manager, void (*visit)(struct kl_log *, int64_t),
                         int64_t argument)
{
    struct kl_log_list logs = kl_log_manager_list(manager);
    for (size_t i = 0; i < logs.count && !atomic_load(&manager->is_stopping); i++) {
        visit(logs.items[i], argument);
    }
    kl_log_list_fini(&logs);
}

static void flush_logs(struct kl_log_manager *manager, int64_t now_ms)
{
    for_each_log(manager, kl_log_sync_if_due, kl_monotonic_ms() + (now_ms - kl_wall_ms()));
}

static void apply_retention_to(struct kl_log *log, int64_t now_ms)
{
    struct kl_log_manager *manager = kl_log_manager_of(log);
    const int64_t start = kl_log_offsets(log).start;
    struct kl_error error;
    kl_log_apply_retention(log, now_ms, &error);
    if (manager->on_start_raised && kl_log_offsets(log).start > start) {
        manager->on_start_raised(manager->arg, log);
    }
}

static void apply_retention(struct kl_log_manager *manager, int64_t now_ms)
{
    for_each_log(manager, apply_retention_to, now_ms);
}

static void expire_producers(struct kl_log_manager *manager, int64_t now_ms)
{
    for_each_log(manager, kl_log_expire_producers,
                 now_ms - kl_log_manager_current_config(manager).producer_id_expiration_ms);
}

/* Makes the directories of new logs durable. Kafka fails on a partly written partition.metadata, so
 * that file must not stay unsynced for long. */
static void sync_new_logs(struct kl_log_dir *dir)
{
    struct kl_log_list logs = kl_log_manager_list_dir(kl_log_dir_manager(dir), dir);
    KL_VEC(struct kl_log *) fresh = { 0 };
    KL_EACH(log, logs) {
        if (kl_log_is_new(*log)) {
            KL_VEC_PUSH(&fresh, *log);
        }
    }
    struct kl_error error;
    const bool in_bulk =
        fresh.count > KL_BULK_SYNC_LOGS &&
        kl_log_dir_report(dir, kl_dir_sync_filesystem(kl_log_dir_path(dir), &error), &error) ==
            KL_OK;
    KL_EACH(log, fresh) {
        if (in_bulk) {
            kl_log_clear_new(*log);
        } else if (kl_log_sync(*log, 0, &error) == KL_LIMIT) {
            atomic_store(&kl_log_dir_manager(dir)->has_new_logs, true);
        }
    }
    KL_VEC_FINI(&fresh);
    kl_log_list_fini(&logs);
}

static void write_checkpoints(struct kl_log_manager *manager, int64_t now_ms)
{
    (void)now_ms;
    const bool has_new_logs = atomic_exchange(&manager->has_new_logs, false);
    for (size_t i = 0; i < manager->dir_count; i++) {
        struct kl_error error;
        if (has_new_logs) {
            sync_new_logs(manager->dirs[i]);
        }
        kl_log_dir_write_checkpoints(manager->dirs[i], KL_ALL_CHECKPOINTS, &error);
    }
}

enum task {
    TASK_FLUSH,
    TASK_RETENTION,
    TASK_PRODUCERS,
    TASK_SPACE,
    TASK_CHECKPOINTS,
    TASK_COUNT,
};

static void (*const tasks[TASK_COUNT])(struct kl_log_manager *, int64_t now_ms) = {
    [TASK_FLUSH] = flush_logs,
    [TASK_RETENTION] = apply_retention,
    [TASK_PRODUCERS] = expire_producers,
    [TASK_SPACE] = manage_disk_space,
    [TASK_CHECKPOINTS] = write_checkpoints,
};

void kl_log_manager_maintain(struct kl_log_manager *manager, int64_t now_ms)
{
    for (size_t task = 0; task < TASK_COUNT; task++) {
        tasks[task](manager, now_ms);
    }
}

static bool has_full_dir(const struct kl_log_manager *manager)
{
    for (size_t i = 0; i < manager->dir_count; i++) {
        if (kl_log_dir_is_full(manager->dirs[i])) {
            return true;
        }
    }
    return false;
}

static int64_t interval_ms(struct kl_log_manager *manager, enum task task)
{
    const struct kl_log_manager_config config = kl_log_manager_current_config(manager);
    const int64_t flush_ms = atomic_load(&manager->shortest_flush_ms);
    switch (task) {
    case TASK_FLUSH:
        return flush_ms == INT64_MAX ? INT64_MAX : KL_MAX(flush_ms / 4, MIN_FLUSH_INTERVAL_MS);
    case TASK_RETENTION:
        return has_full_dir(manager) ? KL_MIN(config.retention_check_interval_ms, SPACE_INTERVAL_MS)
                                     : config.retention_check_interval_ms;
    case TASK_PRODUCERS:
        /* At the limit, new producers are waiting for others to expire, so check more often. */
        return atomic_load(&manager->producer_budget.producers) >= config.max_producer_states
                   ? KL_MIN(config.producer_id_expiration_check_interval_ms,
                            FULL_PRODUCERS_INTERVAL_MS)
                   : config.producer_id_expiration_check_interval_ms;
    case TASK_CHECKPOINTS:
        return config.checkpoint_interval_ms;
    default:
        return SPACE_INTERVAL_MS;
    }
}

static void *run_scheduler(void *arg)
{
    struct kl_log_manager *manager = arg;
    pthread_setname_np(pthread_self(), "log-scheduler");
    int64_t last_run_ms[TASK_COUNT];
    for (size_t task = 0; task < TASK_COUNT; task++) {
        last_run_ms[task] = kl_monotonic_ms();
    }
    int64_t next_ms;
    uint64_t wakeups = 0;
    do {
        next_ms = INT64_MAX;
        for (enum task task = 0; task < TASK_COUNT; task++) {
            const int64_t every_ms = interval_ms(manager, task);
            if (kl_monotonic_ms() >= kl_deadline_ms(last_run_ms[task], every_ms)) {
                tasks[task](manager, kl_wall_ms());
                last_run_ms[task] = kl_monotonic_ms();
            }
            next_ms = KL_MIN(next_ms, kl_deadline_ms(last_run_ms[task], every_ms));
        }
    } while (kl_log_manager_sleep(manager, next_ms, &wakeups));
    return NULL;
}

static void *run_cleaner(void *arg)
{
    struct kl_log_manager *manager = arg;
    pthread_setname_np(pthread_self(), "cleaner");
    struct kl_scrubber scrubber = { .manager = manager, .ran_ms = kl_monotonic_ms() };
    int64_t next_ms;
    uint64_t wakeups = 0;
    do {
        if (atomic_exchange(&manager->has_moves, false)) {
            kl_log_manager_run_moves(manager);
        }
        const struct kl_log_manager_config config = kl_log_manager_current_config(manager);
        const bool found_work = config.cleaner_enabled &&
                                atomic_load(&manager->has_compacted_logs) &&
                                kl_log_manager_compact(manager, kl_wall_ms());
        next_ms = found_work
                      ? 0
                      : kl_deadline_ms(kl_monotonic_ms(), KL_MAX(config.cleaner_backoff_ms, 1));
        const int64_t scrub_ms = kl_scrubber_run(&scrubber);
        next_ms = KL_MIN(next_ms, scrub_ms);
    } while (kl_log_manager_sleep(manager, next_ms, &wakeups));
    kl_scrubber_fini(&scrubber);
    return NULL;
}

void kl_log_manager_start(struct kl_log_manager *manager)
{
    KL_ASSERT(!manager->is_started);
    manager->is_started = true;
    const bool has_threads =
        pthread_create(&manager->scheduler, NULL, run_scheduler, manager) == 0 &&
        pthread_create(&manager->cleaner, NULL, run_cleaner, manager) == 0;
    KL_ASSERT(has_threads);
}

void kl_log_manager_wake(struct kl_log_manager *manager)
{
    pthread_mutex_lock(&manager->wakeup_mutex);
    manager->wakeup_count++;
    pthread_cond_broadcast(&manager->wakeup);
    pthread_mutex_unlock(&manager->wakeup_mutex);
}

bool kl_log_manager_sleep(struct kl_log_manager *manager, int64_t deadline_ms, uint64_t *wakeups)
{
    const struct timespec deadline = { deadline_ms / 1000, deadline_ms % 1000 * 1000000 };
    pthread_mutex_lock(&manager->wakeup_mutex);
    bool is_waiting = true;
    while (is_waiting && manager->wakeup_count == *wakeups && !atomic_load(&manager->is_stopping)) {
        is_waiting =
            pthread_cond_timedwait(&manager->wakeup, &manager->wakeup_mutex, &deadline) == 0;
    }
    *wakeups = manager->wakeup_count;
    pthread_mutex_unlock(&manager->wakeup_mutex);
    return !atomic_load(&manager->is_stopping);
}

void kl_log_manager_stop_threads(struct kl_log_manager *manager)
{
    atomic_store(&manager->is_stopping, true);
    kl_log_manager_wake(manager);
    if (manager->is_started) {
        pthread_join(manager->scheduler, NULL);
        pthread_join(manager->cleaner, NULL);
        manager->is_started = false;
    }
}

bool kl_log_manager_is_stopping(const struct kl_log_manager *manager)
{
    return atomic_load(&manager->is_stopping);
}

void kl_log_manager_on_log_configured(struct kl_log_manager *manager,
                                      const struct kl_log_config *config)
{
    if (config->cleanup_compact) {
        atomic_store(&manager->has_compacted_logs, true);
    }
    int64_t shortest = atomic_load(&manager->shortest_flush_ms);
    while (config->flush_ms < shortest) {
        if (atomic_compare_exchange_weak(&manager->shortest_flush_ms, &shortest,
                                         config->flush_ms)) {
            kl_log_manager_wake(manager);
            break;
        }
    }
}

void kl_log_manager_schedule_moves(struct kl_log_manager *manager)
{
    atomic_store(&manager->has_moves, true);
    kl_log_manager_wake(manager);
}

void kl_log_manager_schedule_scrub(struct kl_log_manager *manager)
{
    atomic_store(&manager->has_scrub_requests, true);
    kl_log_manager_wake(manager);
}

bool kl_log_manager_take_scrub_request(struct kl_log_manager *manager)
{
    return atomic_exchange(&manager->has_scrub_requests, false);
}
