/* The log manager's scheduler thread. It submits each directory's periodic tasks to that
 * directory's executor, starts the syncs that flush.ms requires, and looks for stalled disks. It
 * never touches a disk itself, so no task waits behind another. */
#include <time.h>

#include "klamm/base/clock.h"
#include "manager/internal.h"

#define MIN_FLUSH_INTERVAL_MS 10
#define STALL_CHECKS_PER_TIMEOUT 10

void kl_log_manager_start_due_syncs(struct kl_log_manager *manager, int64_t monotonic_ms)
{
    struct kl_log_list logs = kl_log_manager_list(manager);
    KL_EACH(log, logs) {
        kl_log_sync_if_due(*log, monotonic_ms);
    }
    kl_log_list_fini(&logs);
}

static void run_task(struct kl_job *job)
{
    struct kl_dir_task *task = KL_CONTAINER_OF(job, struct kl_dir_task, job);
    struct kl_log_manager *manager = kl_log_dir_manager(task->tasks->dir);
    task->again_ms = kl_log_manager_is_stopping(manager)
                         ? INT64_MAX
                         : kl_dir_task_run(task->tasks, task->kind, kl_wall_ms());
    task->ended_ms = kl_monotonic_ms();
    atomic_store(&task->is_running, false);
    kl_log_manager_wake(manager);
}

/* Returns when to look at the task again. A task that is running wakes the scheduler at its end. */
static int64_t submit_if_due(struct kl_dir_task *task, const struct kl_log_manager_config *config,
                             int64_t now_ms)
{
    const struct kl_log_dir *dir = task->tasks->dir;
    if (atomic_load(&task->is_running) ||
        (task->kind != KL_TASK_SPACE && !kl_log_dir_holds_partitions(dir)) ||
        (task->kind == KL_TASK_COMPACTION && !config->cleaner_enabled)) {
        return INT64_MAX;
    }
    const int64_t interval_ms = kl_dir_task_interval_ms(dir, task->kind, config);
    const int64_t due_ms = KL_MIN(task->again_ms, kl_deadline_ms(task->ended_ms, interval_ms));
    if (!atomic_exchange(&task->is_requested, false) && now_ms < due_ms) {
        return due_ms;
    }
    atomic_store(&task->is_running, true);
    kl_executor_submit(kl_log_dir_executor(dir, KL_DISK_PERIODIC), &task->job, NULL);
    return INT64_MAX;
}

static void *run_scheduler(void *arg)
{
    struct kl_log_manager *manager = arg;
    pthread_setname_np(pthread_self(), "log-scheduler");
    int64_t flushed_ms = kl_monotonic_ms();
    int64_t next_ms;
    uint64_t wakeups = 0;
    do {
        const struct kl_log_manager_config config = kl_log_manager_current_config(manager);
        const int64_t now_ms = kl_monotonic_ms();
        const int64_t flush_ms = atomic_load(&manager->shortest_flush_ms);
        const int64_t flush_every_ms =
            flush_ms == INT64_MAX ? INT64_MAX : KL_MAX(flush_ms / 4, MIN_FLUSH_INTERVAL_MS);
        if (now_ms >= kl_deadline_ms(flushed_ms, flush_every_ms)) {
            kl_log_manager_start_due_syncs(manager, now_ms);
            flushed_ms = kl_monotonic_ms();
        }
        next_ms = KL_MIN(kl_deadline_ms(flushed_ms, flush_every_ms),
                         now_ms + config.stall_timeout_ms / STALL_CHECKS_PER_TIMEOUT);
        for (size_t i = 0; i < manager->dir_count; i++) {
            kl_log_dir_check_stall(manager->dirs[i], config.stall_timeout_ms, now_ms);
            for (size_t kind = 0; kind < KL_TASK_COUNT; kind++) {
                const int64_t due_ms = submit_if_due(&manager->tasks[i].of[kind], &config, now_ms);
                next_ms = KL_MIN(next_ms, due_ms);
            }
        }
    } while (kl_log_manager_sleep(manager, next_ms, &wakeups));
    return NULL;
}

void kl_log_manager_init_tasks(struct kl_log_manager *manager, size_t dir_index)
{
    struct kl_dir_tasks *tasks = &manager->tasks[dir_index];
    tasks->dir = tasks->scrubber.dir = manager->dirs[dir_index];
    for (enum kl_dir_task_kind kind = 0; kind < KL_TASK_COUNT; kind++) {
        tasks->of[kind] = (struct kl_dir_task){
            .tasks = tasks,
            .kind = kind,
            .job.work = run_task,
            .is_requested = kind == KL_TASK_SCRUB,
            .again_ms = INT64_MAX,
        };
    }
}

void kl_log_manager_start(struct kl_log_manager *manager)
{
    KL_ASSERT(!manager->is_started);
    manager->is_started = true;
    const int64_t now_ms = kl_monotonic_ms();
    for (size_t i = 0; i < manager->dir_count; i++) {
        manager->tasks[i].scrubber.ran_ms = now_ms;
        for (size_t kind = 0; kind < KL_TASK_COUNT; kind++) {
            manager->tasks[i].of[kind].ended_ms = now_ms;
        }
    }
    const bool has_thread = pthread_create(&manager->scheduler, NULL, run_scheduler, manager) == 0;
    KL_ASSERT(has_thread);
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

void kl_log_manager_stop_tasks(struct kl_log_manager *manager)
{
    atomic_store(&manager->is_stopping, true);
    kl_log_manager_wake(manager);
    if (!manager->is_started) {
        return;
    }
    pthread_join(manager->scheduler, NULL);
    for (size_t i = 0; i < manager->dir_count; i++) {
        kl_executor_drain(kl_log_dir_executor(manager->dirs[i], KL_DISK_PERIODIC));
        kl_scrubber_fini(&manager->tasks[i].scrubber);
    }
    manager->is_started = false;
}

bool kl_log_manager_is_stopping(const struct kl_log_manager *manager)
{
    return atomic_load(&manager->is_stopping);
}

void kl_log_manager_on_log_configured(struct kl_log_manager *manager,
                                      const struct kl_log_config *config)
{
    if (config->cleanup_compact && !atomic_exchange(&manager->has_compacted_logs, true)) {
        kl_log_manager_wake(manager);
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

void kl_log_manager_request_task(struct kl_log_manager *manager, enum kl_dir_task_kind kind)
{
    for (size_t i = 0; i < manager->dir_count; i++) {
        atomic_store(&manager->tasks[i].of[kind].is_requested, true);
    }
    kl_log_manager_wake(manager);
}

void kl_log_manager_schedule_moves(struct kl_log_manager *manager)
{
    kl_log_manager_request_task(manager, KL_TASK_MOVES);
}

void kl_log_manager_schedule_scrub(struct kl_log_manager *manager)
{
    for (size_t i = 0; i < manager->dir_count; i++) {
        atomic_store(&manager->tasks[i].scrubber.has_requests, true);
    }
    kl_log_manager_request_task(manager, KL_TASK_SCRUB);
}

static struct kl_dir_task *compaction_task(const struct kl_log_dir *dir)
{
    return &kl_log_dir_manager(dir)->tasks[kl_log_dir_index(dir)].of[KL_TASK_COMPACTION];
}

void kl_log_dir_schedule_compaction(const struct kl_log_dir *dir)
{
    atomic_store(&compaction_task(dir)->is_requested, true);
    kl_log_manager_wake(kl_log_dir_manager(dir));
}

bool kl_log_dir_is_compaction_scheduled(const struct kl_log_dir *dir)
{
    return atomic_load(&compaction_task(dir)->is_requested);
}

double kl_log_manager_share_of_rate(const struct kl_log_manager *manager,
                                    enum kl_dir_task_kind kind, double rate)
{
    size_t running_count = 0;
    for (size_t i = 0; i < manager->dir_count; i++) {
        running_count += atomic_load(&manager->tasks[i].of[kind].is_running);
    }
    return rate / (double)KL_MAX(running_count, 1);
}
