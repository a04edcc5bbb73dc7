/* The store's periodic work, and the threads that do it. */
#include <time.h>

#include "klamm/base/clock.h"
#include "manager/internal.h"
#include "move/move.h"
#include "scrubber/scrubber.h"

#define SPACE_INTERVAL_MS 1000
#define FULL_PRODUCERS_INTERVAL_MS 5000
#define MIN_FLUSH_INTERVAL_MS 10

static void tend_space(struct kl_log_manager *store, int64_t now_ms)
{
    for (size_t i = 0; i < store->dir_count; i++) {
        kl_log_dir_measure(store->dirs[i]);
        kl_log_dir_empty_trash(store->dirs[i], now_ms);
        kl_log_dir_stock_reserve(store->dirs[i]);
    }
}

static void for_each_log(struct kl_log_manager *store, void (*visit)(struct kl_log *, int64_t),
                         int64_t argument)
{
    struct kl_log_list logs = kl_log_manager_list(store);
    for (size_t i = 0; i < logs.count && !atomic_load(&store->is_stopping); i++) {
        visit(logs.items[i], argument);
    }
    kl_log_list_fini(&logs);
}

static void flush_logs(struct kl_log_manager *store, int64_t now_ms)
{
    for_each_log(store, kl_log_sync_if_due, kl_monotonic_ms() + (now_ms - kl_wall_ms()));
}

static void retain(struct kl_log *log, int64_t now_ms)
{
    struct kl_log_manager *store = kl_log_manager_of(log);
    const int64_t start = kl_log_offsets(log).start;
    struct kl_error error;
    kl_log_apply_retention(log, now_ms, &error);
    if (store->on_start_raised && kl_log_offsets(log).start > start) {
        store->on_start_raised(store->arg, log);
    }
}

static void apply_retention(struct kl_log_manager *store, int64_t now_ms)
{
    for_each_log(store, retain, now_ms);
}

static void expire_producers(struct kl_log_manager *store, int64_t now_ms)
{
    for_each_log(store, kl_log_expire_producers,
                 now_ms - kl_log_manager_current_config(store).producer_id_expiration_ms);
}

/* Kafka refuses a directory with a torn partition.metadata, so none stays unsynced for long. */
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

static void write_checkpoints(struct kl_log_manager *store, int64_t now_ms)
{
    (void)now_ms;
    const bool has_new_logs = atomic_exchange(&store->has_new_logs, false);
    for (size_t i = 0; i < store->dir_count; i++) {
        struct kl_error error;
        if (has_new_logs) {
            sync_new_logs(store->dirs[i]);
        }
        kl_log_dir_write_checkpoints(store->dirs[i], KL_ALL_CHECKPOINTS, &error);
    }
}

enum chore {
    CHORE_FLUSH,
    CHORE_RETENTION,
    CHORE_PRODUCERS,
    CHORE_SPACE,
    CHORE_CHECKPOINTS,
    CHORE_COUNT,
};

static void (*const chores[CHORE_COUNT])(struct kl_log_manager *, int64_t now_ms) = {
    [CHORE_FLUSH] = flush_logs,
    [CHORE_RETENTION] = apply_retention,
    [CHORE_PRODUCERS] = expire_producers,
    [CHORE_SPACE] = tend_space,
    [CHORE_CHECKPOINTS] = write_checkpoints,
};

void kl_log_manager_maintain(struct kl_log_manager *store, int64_t now_ms)
{
    for (size_t chore = 0; chore < CHORE_COUNT; chore++) {
        chores[chore](store, now_ms);
    }
}

static bool has_full_dir(const struct kl_log_manager *store)
{
    for (size_t i = 0; i < store->dir_count; i++) {
        if (kl_log_dir_is_full(store->dirs[i])) {
            return true;
        }
    }
    return false;
}

static int64_t interval_ms(struct kl_log_manager *store, enum chore chore)
{
    const struct kl_log_manager_config config = kl_log_manager_current_config(store);
    const int64_t flush_ms = atomic_load(&store->shortest_flush_ms);
    switch (chore) {
    case CHORE_FLUSH:
        return flush_ms == INT64_MAX ? INT64_MAX : KL_MAX(flush_ms / 4, MIN_FLUSH_INTERVAL_MS);
    case CHORE_RETENTION:
        return has_full_dir(store) ? KL_MIN(config.retention_check_interval_ms, SPACE_INTERVAL_MS)
                                   : config.retention_check_interval_ms;
    case CHORE_PRODUCERS:
        /* At the limit, new producers are waiting for others to expire. */
        return atomic_load(&store->producer_budget.producers) >= config.max_producer_states
                   ? KL_MIN(config.producer_id_expiration_check_interval_ms,
                            FULL_PRODUCERS_INTERVAL_MS)
                   : config.producer_id_expiration_check_interval_ms;
    case CHORE_CHECKPOINTS:
        return config.checkpoint_interval_ms;
    default:
        return SPACE_INTERVAL_MS;
    }
}

static void *keep_house(void *arg)
{
    struct kl_log_manager *store = arg;
    pthread_setname_np(pthread_self(), "housekeeper");
    int64_t last_run_ms[CHORE_COUNT];
    for (size_t chore = 0; chore < CHORE_COUNT; chore++) {
        last_run_ms[chore] = kl_monotonic_ms();
    }
    int64_t next_ms;
    uint64_t wakeups = 0;
    do {
        next_ms = INT64_MAX;
        for (enum chore chore = 0; chore < CHORE_COUNT; chore++) {
            const int64_t every_ms = interval_ms(store, chore);
            if (kl_monotonic_ms() >= kl_deadline_ms(last_run_ms[chore], every_ms)) {
                chores[chore](store, kl_wall_ms());
                last_run_ms[chore] = kl_monotonic_ms();
            }
            next_ms = KL_MIN(next_ms, kl_deadline_ms(last_run_ms[chore], every_ms));
        }
    } while (kl_log_manager_sleep(store, next_ms, &wakeups));
    return NULL;
}

static void *keep_compacting(void *arg)
{
    struct kl_log_manager *store = arg;
    pthread_setname_np(pthread_self(), "cleaner");
    struct kl_scrubber scrubber = { .store = store, .ran_ms = kl_monotonic_ms() };
    int64_t next_ms;
    uint64_t wakeups = 0;
    do {
        if (atomic_exchange(&store->has_moves, false)) {
            kl_log_manager_run_moves(store);
        }
        const struct kl_log_manager_config config = kl_log_manager_current_config(store);
        const bool found_work = config.cleaner_enabled && atomic_load(&store->has_compacted_logs) &&
                                kl_log_manager_compact(store, kl_wall_ms());
        next_ms = found_work
                      ? 0
                      : kl_deadline_ms(kl_monotonic_ms(), KL_MAX(config.cleaner_backoff_ms, 1));
        const int64_t scrub_ms = kl_scrubber_run(&scrubber);
        next_ms = KL_MIN(next_ms, scrub_ms);
    } while (kl_log_manager_sleep(store, next_ms, &wakeups));
    kl_scrubber_fini(&scrubber);
    return NULL;
}

void kl_log_manager_start(struct kl_log_manager *store)
{
    KL_ASSERT(!store->is_started);
    store->is_started = true;
    const bool has_threads = pthread_create(&store->housekeeper, NULL, keep_house, store) == 0 &&
                             pthread_create(&store->cleaner, NULL, keep_compacting, store) == 0;
    KL_ASSERT(has_threads);
}

void kl_log_manager_wake(struct kl_log_manager *store)
{
    pthread_mutex_lock(&store->wakeup_mutex);
    store->wakeup_count++;
    pthread_cond_broadcast(&store->wakeup);
    pthread_mutex_unlock(&store->wakeup_mutex);
}

bool kl_log_manager_sleep(struct kl_log_manager *store, int64_t deadline_ms, uint64_t *wakeups)
{
    const struct timespec deadline = { deadline_ms / 1000, deadline_ms % 1000 * 1000000 };
    pthread_mutex_lock(&store->wakeup_mutex);
    bool is_waiting = true;
    while (is_waiting && store->wakeup_count == *wakeups && !atomic_load(&store->is_stopping)) {
        is_waiting = pthread_cond_timedwait(&store->wakeup, &store->wakeup_mutex, &deadline) == 0;
    }
    *wakeups = store->wakeup_count;
    pthread_mutex_unlock(&store->wakeup_mutex);
    return !atomic_load(&store->is_stopping);
}

void kl_log_manager_stop_threads(struct kl_log_manager *store)
{
    atomic_store(&store->is_stopping, true);
    kl_log_manager_wake(store);
    if (store->is_started) {
        pthread_join(store->housekeeper, NULL);
        pthread_join(store->cleaner, NULL);
        store->is_started = false;
    }
}

bool kl_log_manager_is_stopping(const struct kl_log_manager *store)
{
    return atomic_load(&store->is_stopping);
}

void kl_log_manager_on_log_configured(struct kl_log_manager *store,
                                      const struct kl_log_config *config)
{
    if (config->cleanup_compact) {
        atomic_store(&store->has_compacted_logs, true);
    }
    int64_t shortest = atomic_load(&store->shortest_flush_ms);
    while (config->flush_ms < shortest) {
        if (atomic_compare_exchange_weak(&store->shortest_flush_ms, &shortest, config->flush_ms)) {
            kl_log_manager_wake(store);
            break;
        }
    }
}

void kl_log_manager_schedule_moves(struct kl_log_manager *store)
{
    atomic_store(&store->has_moves, true);
    kl_log_manager_wake(store);
}

void kl_log_manager_schedule_scrub(struct kl_log_manager *store)
{
    atomic_store(&store->has_suspects, true);
    kl_log_manager_wake(store);
}

bool kl_log_manager_take_scrub_request(struct kl_log_manager *store)
{
    return atomic_exchange(&store->has_suspects, false);
}
