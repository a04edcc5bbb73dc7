/* The periodic tasks of a log directory: what each does, and how often. scheduler.c runs them. */
#include "cleaner/selection.h"
#include "klamm/base/clock.h"
#include "klamm/log/tiered.h"
#include "manager/internal.h"
#include "move/move.h"

#define SPACE_INTERVAL_MS 1000
#define FULL_PRODUCERS_INTERVAL_MS 5000

static void for_each_log(struct kl_log_dir *dir, void (*visit)(struct kl_log *, int64_t),
                         int64_t argument)
{
    struct kl_log_manager *manager = kl_log_dir_manager(dir);
    struct kl_log_list logs = kl_log_manager_list_dir(manager, dir);
    for (size_t i = 0; i < logs.count && !kl_log_manager_is_stopping(manager); i++) {
        visit(logs.items[i], argument);
    }
    kl_log_list_fini(&logs);
}

static void apply_retention_to(struct kl_log *log, int64_t now_ms)
{
    struct kl_log_manager *manager = kl_log_manager_of(log);
    const int64_t local_start = kl_log_offsets(log).local_start;
    const size_t segment_count = kl_log_stats(log).segment_count;
    struct kl_error error;
    kl_log_apply_retention(log, now_ms, &error);
    const bool has_rolled =
        kl_log_is_tiered(log) && kl_log_stats(log).segment_count > segment_count;
    if (manager->on_start_raised && (has_rolled || kl_log_offsets(log).local_start > local_start)) {
        manager->on_start_raised(manager->arg, log);
    }
}

static int64_t apply_retention(struct kl_dir_tasks *tasks, int64_t now_ms)
{
    for_each_log(tasks->dir, apply_retention_to, now_ms);
    return INT64_MAX;
}

static int64_t expire_producers(struct kl_dir_tasks *tasks, int64_t now_ms)
{
    const struct kl_log_manager_config config =
        kl_log_manager_current_config(kl_log_dir_manager(tasks->dir));
    for_each_log(tasks->dir, kl_log_expire_producers, now_ms - config.producer_id_expiration_ms);
    return INT64_MAX;
}

static int64_t manage_space(struct kl_dir_tasks *tasks, int64_t now_ms)
{
    kl_log_dir_measure_space(tasks->dir);
    kl_log_dir_run_deletions(tasks->dir, now_ms);
    kl_log_dir_create_reserve(tasks->dir);
    return INT64_MAX;
}

/* Makes the directories of new logs durable. Kafka fails on a partly written partition.metadata, so
 * that file must not stay unsynced for long. */
static void sync_new_logs(struct kl_dir_tasks *tasks)
{
    struct kl_log_dir *dir = tasks->dir;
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
            atomic_store(&tasks->has_new_logs, true);
        }
    }
    KL_VEC_FINI(&fresh);
    kl_log_list_fini(&logs);
}

static int64_t write_checkpoints(struct kl_dir_tasks *tasks, int64_t now_ms)
{
    (void)now_ms;
    if (atomic_exchange(&tasks->has_new_logs, false)) {
        sync_new_logs(tasks);
    }
    struct kl_error error;
    kl_log_dir_write_checkpoints(tasks->dir, KL_ALL_CHECKPOINTS, &error);
    return INT64_MAX;
}

static int64_t compact(struct kl_dir_tasks *tasks, int64_t now_ms)
{
    kl_log_dir_start_compactions(tasks->dir, now_ms);
    return INT64_MAX;
}

static int64_t run_moves(struct kl_dir_tasks *tasks, int64_t now_ms)
{
    (void)now_ms;
    return kl_log_dir_run_moves(tasks->dir) ? INT64_MAX : kl_monotonic_ms() + KL_CLAIM_RETRY_MS;
}

static int64_t scrub(struct kl_dir_tasks *tasks, int64_t now_ms)
{
    (void)now_ms;
    return kl_scrubber_run(&tasks->scrubber);
}

int64_t kl_dir_task_run(struct kl_dir_tasks *tasks, enum kl_dir_task_kind kind, int64_t now_ms)
{
    static int64_t (*const functions[KL_TASK_COUNT])(struct kl_dir_tasks *, int64_t) = {
        [KL_TASK_RETENTION] = apply_retention,
        [KL_TASK_PRODUCERS] = expire_producers,
        [KL_TASK_SPACE] = manage_space,
        [KL_TASK_CHECKPOINTS] = write_checkpoints,
        [KL_TASK_COMPACTION] = compact,
        [KL_TASK_MOVES] = run_moves,
        [KL_TASK_SCRUB] = scrub,
    };
    return functions[kind](tasks, now_ms);
}

int64_t kl_dir_task_interval_ms(const struct kl_log_dir *dir, enum kl_dir_task_kind kind,
                                const struct kl_log_manager_config *config)
{
    const struct kl_log_manager *manager = kl_log_dir_manager(dir);
    switch (kind) {
    case KL_TASK_RETENTION:
        return kl_log_dir_is_full(dir)
                   ? KL_MIN(config->retention_check_interval_ms, SPACE_INTERVAL_MS)
                   : config->retention_check_interval_ms;
    case KL_TASK_PRODUCERS:
        /* At the limit, new producers are waiting for others to expire, so check more often. */
        return atomic_load(&manager->producer_budget.producers) >= config->max_producer_states
                   ? KL_MIN(config->producer_id_expiration_check_interval_ms,
                            FULL_PRODUCERS_INTERVAL_MS)
                   : config->producer_id_expiration_check_interval_ms;
    case KL_TASK_SPACE:
        return SPACE_INTERVAL_MS;
    case KL_TASK_CHECKPOINTS:
        return config->checkpoint_interval_ms;
    case KL_TASK_COMPACTION:
        return config->cleaner_enabled && atomic_load(&manager->has_compacted_logs)
                   ? KL_MAX(config->cleaner_backoff_ms, 1)
                   : INT64_MAX;
    default:
        return INT64_MAX;
    }
}

void kl_log_manager_maintain(struct kl_log_manager *manager, int64_t now_ms)
{
    kl_log_manager_start_due_syncs(manager, kl_monotonic_ms() + (now_ms - kl_wall_ms()));
    for (enum kl_dir_task_kind kind = 0; kind < KL_TASK_COMPACTION; kind++) {
        for (size_t i = 0; i < manager->dir_count; i++) {
            kl_dir_task_run(&manager->tasks[i], kind, now_ms);
        }
    }
}

bool kl_log_manager_compact(struct kl_log_manager *manager, int64_t now_ms)
{
    bool has_compacted = false;
    for (size_t i = 0; i < manager->dir_count; i++) {
        has_compacted |= kl_log_dir_compact_one(manager->dirs[i], now_ms);
    }
    return has_compacted;
}
